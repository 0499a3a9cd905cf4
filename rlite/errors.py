"""The one error that bad input raises, and help in wording it."""

from __future__ import annotations

from collections.abc import Iterable

from rlite.words import shorten

_LONGEST_QUOTE = 60


class InputError(ValueError):
    """Input is malformed or past a limit. The message names the cause, on one printable line."""

    def __str__(self) -> str:
        return printable(super().__str__())


def printable(value: object) -> str:
    """Text that is safe on a terminal: control characters are spelled out, as in ``\\x1b``."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join([c if c.isprintable() else ascii(c)[1:-1] for c in text])


def quote(value: object) -> str:
    """A user's value as it should appear in a message: short, printable and on one line."""
    if isinstance(value, (list, dict)):
        return "a list" if isinstance(value, list) else "a table"
    if isinstance(value, int) and abs(value) >= 10**_LONGEST_QUOTE:
        return f"a number of more than {_LONGEST_QUOTE} digits"
    text = repr(value[:_LONGEST_QUOTE] if isinstance(value, str) else value)
    return shorten(text, _LONGEST_QUOTE)


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` does not exist, what is nearest to it, and what does exist."""
    import difflib  # only refusals pay for this import

    names = sorted(set(known))
    typed = name[:_LONGEST_QUOTE] if isinstance(name, str) else quote(name)
    close = difflib.get_close_matches(typed, names[:200], n=1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    listed = printable(", ".join(names[:24])) + (", ..." if len(names) > 24 else "")
    return f"unknown {what} {quote(name)}{hint} (known: {listed or 'none'})"


def check_length(what: str, text: str, limit: int) -> None:
    """Refuse text that is too long to be worth parsing."""
    if len(text) > limit:
        raise InputError(f"{what} {quote(text)} is longer than the limit of {limit} characters")
