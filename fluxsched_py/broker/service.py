"""Take requests and answer them, at once or later. No request ends the module."""

from __future__ import annotations

import contextlib
import errno
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from flux.constants import FLUX_MSGTYPE_REQUEST, FLUX_ROLE_OWNER, FLUX_ROLE_USER

from fluxsched_py.broker import access, privacy, wire
from fluxsched_py.broker.screens import Guest
from fluxsched_py.broker.tasks import Outcome, Tasks, Work, result_of
from fluxsched_py.engine import Answer, Engine, Question
from fluxsched_py.steps import Steps
from rlite.errors import InputError

_ITEMS_A_STEP = 256  # an answer with a longer list is encoded in steps

T = TypeVar("T")
Listener = Callable[[Any], None]  # takes a message that gets no answer from the service
Answerer = Callable[[dict[str, Any], Any], Any]  # takes a request and its message


class Inquiry(NamedTuple):
    """A question for the engine. `then` makes the answer from its result."""

    question: Question[Any]
    arguments: tuple[Any, ...] = ()
    then: Callable[[Any], Any] = lambda result: result
    urgent: bool = False  # a submission or a change waits for it, so it goes before the others
    user: int | None = None  # in whose turn it is served, if not that of the request's sender


class Service:
    """Routes requests to answerers, and sends their answers.

    An answerer returns its answer, an `Inquiry`, or a future to answer after.
    """

    def __init__(
        self, handle: Any, engine: Engine, log: Any, handled: Callable[[float], None]
    ) -> None:
        self._handle, self._engine, self._log = handle, engine, log
        self.handled = handled  # is told when the work on each message began
        self._long_answers = Tasks(handle, handled)
        self.private = False  # guests may not learn of others' jobs

    def listen(self, topic: str, listener: Listener) -> None:
        """Take a topic's messages. Guests may send them only if `privacy` lists the topic."""
        roles = FLUX_ROLE_OWNER | FLUX_ROLE_USER if privacy.is_open(topic) else None
        self._handle.msg_watcher_create(
            self._dispatch, FLUX_MSGTYPE_REQUEST, topic, (topic, listener), rolemask=roles
        ).start()

    def answer(self, topic: str, answerer: Answerer) -> None:
        """Answer a topic's requests."""

        def listener(message: Any) -> None:
            self._reply(message, lambda: answerer(wire.decode(wire.payload(message)), message))

        self.listen(topic, listener)

    def confined_to(self, message: Any) -> int | None:
        """The sender of a request, if private mode lets them know only of their own jobs."""
        return access.guest(message) if self.private else None

    def ask(self, question: Question[T], *arguments: Any) -> Work[T]:
        """Put a question from a task, and wait for its answer."""
        outcome = Outcome()
        self._engine.inquire(outcome, question, *arguments, urgent=True)
        answer: T = yield from result_of(outcome)
        return answer

    def log_failure(self, outcome: Outcome) -> None:
        """Log the error of a task that no request waits for."""
        self._reply(None, outcome.get)

    def answered(self, answer: Answer) -> None:
        """Go on with a request or a task that waited for the engine."""
        if isinstance(answer.ticket, Outcome):
            answer.ticket.settle(answer.value, answer.error)
            return
        message, then = answer.ticket
        if answer.error:
            self._refuse(message, answer.error)
        else:
            self._reply(message, lambda: then(answer.value))

    def log_bug(self, error: Exception) -> None:
        """Log an error that should not have happened."""
        for part in traceback.format_exception(type(error), error, error.__traceback__):
            for line in part.splitlines():
                self._log.error(wire.printable(line))

    def _dispatch(
        self, _handle: Any, _watcher: Any, message: Any, route: tuple[str, Listener]
    ) -> None:
        began, (topic, listener) = time.perf_counter(), route
        try:
            listener(message)
        except (ValueError, KeyError, TypeError) as error:
            self._log.error(wire.printable(f"{topic}: malformed request: {error!r}"))
        self.handled(began)

    def _reply(self, message: Any, work: Callable[[], Any]) -> None:
        try:
            found = work()
            if isinstance(found, Inquiry):
                self._inquire(message, found)
            elif hasattr(found, "then"):
                found.then(lambda future: self._reply(message, future.get))
            elif message:
                self._respond(message, found)
        except Exception as error:
            self._refuse(message, error)

    def _inquire(self, message: Any, inquiry: Inquiry) -> None:
        user = int(message.userid) if inquiry.user is None else inquiry.user
        ticket, arguments = (message, inquiry.then), inquiry.arguments
        self._engine.inquire(ticket, inquiry.question, *arguments, user=user, urgent=inquiry.urgent)

    def _respond(self, message: Any, answer: dict[str, Any] | None) -> None:
        def refuse_if_failed(task: Outcome) -> None:
            try:
                task.get()
            except Exception as error:
                self._refuse(message, error)

        steps = self._respond_in_steps(message, answer)
        with contextlib.suppress(StopIteration):  # a short answer is sent in the first step
            next(steps)
            self._long_answers.start(steps).then(refuse_if_failed)

    def _respond_in_steps(self, message: Any, answer: dict[str, Any] | None) -> Steps[None]:
        if answer and (user := access.guest(message)) is not None:
            answer = yield from privacy.screened(message.topic, answer, Guest(user, self.private))
        if not answer or not any(map(_is_long, answer.values())):
            self._handle.respond(message, answer)
            return
        members = []
        for key, value in answer.items():
            if _is_long(value):
                items, pieces = list(value), []  # its owner may change the list meanwhile
                for first in range(0, len(items), _ITEMS_A_STEP):
                    pieces.append(wire.dumps(items[first : first + _ITEMS_A_STEP])[1:-1])
                    yield
                members.append(f"{wire.dumps(key)}:[{','.join(pieces)}]")
            else:
                members.append(f"{wire.dumps(key)}:{wire.dumps(value)}")
        self._handle.respond(message, f"{{{','.join(members)}}}")

    def _refuse(self, message: Any, error: Exception) -> None:
        number, text = errno.EINVAL, str(error)
        if isinstance(error, OSError):
            number, text = error.errno or errno.EIO, str(error.strerror)
        elif not isinstance(error, InputError):
            self.log_bug(error)
            number, text = errno.EIO, f"internal error: {error!r}"
        if message:
            self._handle.respond_error(message, number, wire.printable(text))
        else:
            self._log.error(wire.printable(text))


def _is_long(value: object) -> bool:
    return isinstance(value, list) and len(value) > _ITEMS_A_STEP
