"""The one error that bad input raises, and help in wording it."""

from __future__ import annotations

from collections.abc import Iterable

_LONGEST_QUOTE = 60


class InputError(ValueError):
    """Input is malformed or past a limit. The message names the cause."""


def quote(value: object) -> str:
    """A value as it should appear in a message: short, and on one line."""
    if isinstance(value, (list, dict)):
        return "a list" if isinstance(value, list) else "a table"
    text = repr(value)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` does not exist, what is nearest to it, and what does exist."""
    import difflib  # only refusals pay for this import

    names = sorted(set(known))
    close = difflib.get_close_matches(str(name)[:_LONGEST_QUOTE], names[:200], n=1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(names[:24]) + (", ..." if len(names) > 24 else "")
    return f"unknown {what} {quote(name)}{hint} (known: {listed or 'none'})"
