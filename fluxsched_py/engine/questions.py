"""The questions that wait for the engine. Each user's are served in turn, the urgent ones first."""

from __future__ import annotations

import contextlib
import errno
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from fluxsched_py.engine.decisions import Answer, Decision
from fluxsched_py.engine.model.work import TooDear
from fluxsched_py.engine.pending.turns import PATIENCE
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps

T = TypeVar("T")
Question = Callable[..., Steps[T]]  # takes the situation first, and changes nothing

# How long a question may keep events waiting at each try. The caches make each try quicker.
_PATIENCES = [PATIENCE * times for times in (1, 2, 3, 3, 3, 3, 3, 3)]


class _Asked:
    """One question, and all who have put it."""

    def __init__(
        self, question: Question[Any], arguments: tuple[Any, ...], user: int | None
    ) -> None:
        self.question, self.arguments = question, arguments
        self.tickets: list[Any] = []
        self.tries = 0
        self.key: Hashable = self  # equal for questions that can share an answer
        with contextlib.suppress(TypeError):
            hash(arguments)
            self.key = (question, arguments, user)


class _Lines:
    """A line of questions for each user. The first line is the one whose turn it is."""

    def __init__(self) -> None:
        self.by_user: dict[int | None, deque[_Asked]] = {}
        self._by_key: dict[Hashable, _Asked] = {}

    def add(self, user: int | None, asked: _Asked, ticket: Any) -> None:
        if self._by_key.setdefault(asked.key, asked) is asked:
            self.by_user.setdefault(user, deque()).append(asked)
        self._by_key[asked.key].tickets.append(ticket)

    def first(self) -> _Asked:
        return next(iter(self.by_user.values()))[0]

    def end_turn(self, is_answered: bool) -> None:
        user = next(iter(self.by_user))
        line = self.by_user.pop(user)
        if is_answered:
            del self._by_key[line.popleft().key]
        if line:
            self.by_user[user] = line


class Questions:
    """Equal questions of one user share an answer, so nobody may change the value in it."""

    def __init__(self, situation: Situation, emit: Callable[[Decision], None]) -> None:
        self._situation, self._emit = situation, emit
        self._urgent, self._others = _Lines(), _Lines()
        # These may follow events that have not been applied, so they wait for the next round.
        self._new: list[tuple[_Lines, int | None, _Asked, Any]] = []
        self._has_new_urgent = False

    def __bool__(self) -> bool:
        return bool(self._new or self._urgent.by_user or self._others.by_user)

    @property
    def has_urgent(self) -> bool:
        """Whether an urgent question is waiting."""
        return self._has_new_urgent or bool(self._urgent.by_user)

    def add(
        self,
        ticket: Any,
        question: Question[Any],
        arguments: tuple[Any, ...],
        user: int | None,
        is_urgent: bool,
    ) -> None:
        """Take a question."""
        lines = self._urgent if is_urgent else self._others
        self._new.append((lines, user, _Asked(question, arguments, user), ticket))
        self._has_new_urgent |= is_urgent

    def admit(self) -> None:
        """Put the new questions in line. The events so far must be applied before `answer`."""
        for lines, user, asked, ticket in self._new:
            lines.add(user, asked, ticket)
        self._situation.meter.spend(len(self._new))
        self._new, self._has_new_urgent = [], False

    def answer(self, turn: int) -> Steps[None]:
        """Answer urgent questions for about so much work, and then the others for as much."""
        meter = self._situation.meter
        for lines in (self._urgent, self._others):
            turn_ends = meter.done + turn
            while lines.by_user and meter.done < turn_ends:
                lines.end_turn((yield from self._try(lines.first(), lines is self._urgent)))
                self._situation.matcher.cache.trim()
                if meter.spend(20):
                    yield

    def _try(self, asked: _Asked, is_urgent: bool) -> Steps[bool]:
        """Work on a question, and return whether it has had its answer."""
        value = None
        error: Exception | None = None
        try:
            steps = asked.question(self._situation, *asked.arguments)
            if not is_urgent:
                steps = self._situation.turns.patiently(steps, _PATIENCES[asked.tries])
            value = yield from steps
        except TooDear:
            asked.tries += 1
            if asked.tries < len(_PATIENCES):
                return False
            error = OSError(errno.EBUSY, "the answer would hold up other jobs; ask again later")
        except Exception as raised:
            error = raised
        for ticket in asked.tickets:
            self._emit(Answer(ticket, value, error))
            if self._situation.meter.spend(20):
                yield
        return True
