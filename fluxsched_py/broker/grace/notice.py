"""The notice that tells a running job to leave, and the keys in the job's KVS namespace."""

from __future__ import annotations

from typing import NamedTuple

# sched-topo-grace.lua and the relay's modprobe tasks name these keys too.
KEY = "sched-topo.notice"
PLUGIN_KEY = "sched-topo.plugin"  # the tasks have started, under a shell that heeds a notice
RELAY_KEY = "sched-topo.relay"  # the job is an instance, which will hand a notice on by itself

# A scheduler that has not ended a job so many seconds after its grace time is taken to be gone.
LAPSE = 60.0
# This key marks a fatal exception that leaves the job's tasks running until the time that it gives.
RUNS_UNTIL = "runs_until"
# This ends the note of a job that leaves because its whole instance does, and so is not restarted.
HANDED_ON = ", with its enclosing job"


class Notice(NamedTuple):
    """What a job is told. It is stored as a JSON object with these keys."""

    note: str  # for the job's exceptions
    signal: int
    ends_at: float  # the end of the grace time
    lapses_at: float  # a job that exits before this time was cut short, and fails
    withdrawn: bool = False  # whatever has not had the signal yet is not to get it

    @classmethod
    def of(cls, note: str, signal: int, ends_at: float) -> Notice:
        """Make the notice of a scheduler that will end the job when its grace time is over."""
        return cls(note, signal, ends_at, ends_at + LAPSE)

    def handed_on(self) -> Notice:
        """Return the notice for the jobs inside an instance that has got this one."""
        return self._replace(note=self.note.removesuffix(HANDED_ON) + HANDED_ON)

    def unenforced(self) -> Notice:
        """Return this notice as it stands once nobody is going to end the job."""
        return self._replace(lapses_at=self.ends_at)
