"""Tell which of a record's cells belong to which field.

sacct quotes nothing, so a job's name, constraint or command line may hold the delimiter and line
breaks. Most other fields have a known form. Each way to give the surplus cells to the fields of
free text is therefore scored by the cells that then have their field's form, and a way that leaves
a cell in the wrong form is out. The best is found one field at a time.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

MOST_SURPLUS = 500  # cells
FREE_TEXT = {
    "admincomment", "comment", "constraints", "container", "extra", "jobname", "licenses",
    "stderr", "stdin", "stdout", "submitline", "systemcomment", "wckey", "workdir",
}  # fmt: skip
MISSING = ("", "unknown", "none", "n/a", "nan", "nat", "null", "invalid")
# Any word may be such a name, so only the other records show which is likely.
NAMED = ("user", "partition")

TIME = r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}[T ][0-9][0-9:.,Z+ -]*|[0-9]{9,11}(?:\.[0-9]+)?"
_FIELDS_OF_FORM = {
    TIME: "submit eligible start end",
    r"[0-9][0-9:.-]*:[0-9.]+|(?i:unlimited|partition_limit)": (
        "elapsed timelimit suspended cputime systemcpu totalcpu usercpu planned reserved"
    ),
    r"[0-9][0-9.]*[KMGTP]?|(?i:unlimited|partition_limit)": (
        "elapsedraw timelimitraw cputimeraw alloccpus allocnodes ncpus nnodes reqcpus uid gid"
    ),
    r"[^=\s]+=[^\n]*": "alloctres reqtres",
    r"[0-9]\S*": "jobid jobidraw",
    r"[A-Za-z_+]+(?: [^\n]*)?": "state",
    r"[0-9]+:[0-9]+": "exitcode derivedexitcode",
}
_FORMS = {
    name: re.compile(form) for form, names in _FIELDS_OF_FORM.items() for name in names.split()
}

Known = Mapping[str, Collection[str]]  # the values that other records have, by field
_Way = tuple[int, tuple[int, ...]]  # its score, and the surplus used up after each free text


class Fields:
    """The fields of one table, in order."""

    def __init__(self, names: Sequence[str], delimiter: str) -> None:
        self.names, self._delimiter = names, delimiter
        self.free = [place for place, name in enumerate(names) if name in FREE_TEXT]
        self._formed = [
            (n, _FORMS[name].fullmatch) for n, name in enumerate(names) if name in _FORMS
        ]

    def fit(self, cells: Sequence[str]) -> bool:
        """Whether there is a cell for each field, and each has its form."""
        return len(cells) == len(self.names) and all(
            matches(cells[n]) or cells[n].lower() in MISSING for n, matches in self._formed
        )

    def readings(self, cells: Sequence[str], known: Known) -> list[list[str]]:
        """The best ways to have a cell for each field: none, one, or the two that differ most."""
        if not 0 <= len(cells) - len(self.names) <= MOST_SURPLUS:
            return []
        early = self._best(cells, known, early=True)
        if early is None:
            return []
        late = self._best(cells, known, early=False)
        assert late is not None
        found = [self._joined(cells, used) for used in dict.fromkeys((early, late))]
        return [reading for reading in found if self._has_alternatives(reading)] or found

    def _has_alternatives(self, reading: list[str]) -> bool:
        """Whether a reading's constraint is like `v100|a100`.

        That is the usual cause of surplus cells.
        """
        parts = dict(zip(self.names, reading)).get("constraints", "").split("|")
        return len(parts) > 1 and all(parts)

    def _best(self, cells: Sequence[str], known: Known, early: bool) -> tuple[int, ...] | None:
        """The best way to fit cells to fields.

        Of ways that score alike, it is the one that uses the surplus cells earliest, or with
        `early` false latest.
        """
        surplus = len(cells) - len(self.names)
        ways: dict[int, _Way] = {0: (0, ())}  # by the surplus that they have used
        for place, name in enumerate(self.names):
            following: dict[int, _Way] = {}
            if name in FREE_TEXT:
                best = ways[min(ways)]
                for used in range(min(ways), surplus + 1):
                    if used in ways and ways[used][0] + early > best[0]:
                        best = ways[used]
                    following[used] = (best[0], (*best[1], used))
            else:
                for used, (score, so_far) in ways.items():
                    points = _points(name, cells[place + used], known)
                    if points is not None:
                        following[used] = (score + points, so_far)
            ways = following
            if not ways:
                return None
        return ways[surplus][1] if surplus in ways else None

    def _joined(self, cells: Sequence[str], used: tuple[int, ...]) -> list[str]:
        after, before, found = dict(zip(self.free, used)), 0, []
        for place in range(len(self.names)):
            now = after.get(place, before)
            found.append(self._delimiter.join(cells[place + before : place + now + 1]))
            before = now
        return found


def _points(name: str, cell: str, known: Known) -> int | None:
    """How well a cell suits a field that is not free text; None if it cannot be that field."""
    if "\n" in cell:
        return None
    if cell.lower() in MISSING:
        return 0
    if name in _FORMS:
        return 2 if _FORMS[name].fullmatch(cell) else None
    return 1 + (cell in known[name]) if name in NAMED else 0
