"""The order `short-first`. A queue has one only while the site or some queue has set it.

Priorities that agree in their five leading binary digits are *like*, and make a *band*. Within a
band, the job with the least size times limit goes first. A job that has waited too long is
*overdue*. Overdue jobs come to the front of their band one at a time, since only one can have the
promise; the others keep their places, so that they do not take the gaps from short jobs.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING

from fluxsched_py.config import Config
from fluxsched_py.engine.model.request import Ask
from fluxsched_py.engine.pending.line import Line
from fluxsched_py.values import WHOLE_GPU
from rlite import idset
from rlite.rset import ResourceSet

if TYPE_CHECKING:
    from fluxsched_py.engine.pending.jobs import PendingJob

SHORT_FIRST = "short-first"
_LIKE_DIGITS = 5
_NO_LIMIT = 7 * 86400.0  # what a job without a limit counts as
_USUAL_PART, _USUAL_LIMIT = 1 / 16, 3600.0  # and any job of a queue that keeps the order `priority`
_HEAD_START = 2 / 3  # of the patience, for a job as large as the cluster, the slowest to gather


def band(priority: int) -> int:
    """The lowest priority that is like one."""
    low_digits = max(0, priority.bit_length() - _LIKE_DIGITS)
    return priority >> low_digits << low_digits


class Cohort:
    """The queued jobs of one band, queue and constraint, which compete for one promise."""

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.jobs: Line[PendingJob, float] = Line(min)  # by when each is overdue; not the front
        self.front: PendingJob | None = None  # that keeps the next overdue job from coming forward
        self.filed_at: tuple[float, int] | None = None


class ShortFirst:
    """Gives jobs their sizes, and says which is next to come to the front."""

    def __init__(self, config: Config, resources: ResourceSet) -> None:
        self._config, groups = config, resources.groups
        self._nodes = max(1, idset.count(resources.ranks))
        self._cores = max(1, sum([idset.count(it.ranks) * idset.count(it.cores) for it in groups]))
        self._gpus = max(1, sum([idset.count(it.ranks) * idset.count(it.gpus) for it in groups]))
        self._cohorts: dict[Hashable, Cohort] = {}
        self._open: Line[Cohort, float] = Line(min)  # that have no front, by their first jobs
        self.led: dict[Cohort, None] = {}  # that have one

    @classmethod
    def of(cls, config: Config, resources: ResourceSet) -> ShortFirst | None:
        """The order of a site, or None if all its queues go by priority."""
        is_used = SHORT_FIRST in config.in_use("queue_order").values()
        return cls(config, resources) if is_used else None

    def measure(self, job: PendingJob, ask: Ask) -> tuple[int, float]:
        """A number that is lower for a shorter job, and the seconds until the job is overdue."""
        rules, part, limit = self._config.rules_of(ask.queue), _USUAL_PART, _USUAL_LIMIT
        if rules.queue_order == SHORT_FIRST:
            part, limit = self._part(ask, rules.exclusive), min(max(1, job.limit), _NO_LIMIT)
        size = int((64 + math.log2(part * limit)) * (1 << 16))
        return size, self._config.overdue_after * (1 - _HEAD_START * min(1, part))

    def _part(self, ask: Ask, exclusive: bool) -> float:
        """The greatest part that a job asks for of the cluster's nodes, cores and GPUs."""
        tree, options = ask.resources, ask.options
        nodes = tree.nodes.least if tree.nodes else 1
        slots = nodes * tree.slots.least
        gpus = (
            options.gpu_share / WHOLE_GPU or tree.gpus or bool(options.gpu_model or options.gpu_mem)
        )
        whole_nodes = nodes if tree.exclusive or exclusive else 0
        return max(
            whole_nodes / self._nodes, slots * tree.cores / self._cores, slots * gpus / self._gpus
        )

    def add(self, job: PendingJob) -> None:
        """Watch a queued job."""
        ask = job.job_class.ask
        key = (band(job.priority), ask.queue, ask.constraint, job.job_class.terms.home)
        job.cohort = cohort = self._cohorts.get(key) or self._cohorts.setdefault(key, Cohort(key))
        cohort.jobs.add((job.overdue_at, job.id), job, job.overdue_at)
        self._file(cohort)

    def remove(self, job: PendingJob) -> None:
        """Watch a job no longer."""
        cohort, job.cohort = job.cohort, None
        if cohort and cohort.front is job:
            self.open(cohort)
        elif cohort:
            cohort.jobs.remove((job.overdue_at, job.id))
            self._file(cohort)

    @property
    def next_overdue(self) -> PendingJob | None:
        """The job that comes to the front next."""
        cohort = self._open.first()
        return cohort.jobs.first() if cohort else None

    def lead(self, job: PendingJob) -> None:
        """Make a watched job the front of its cohort."""
        cohort = job.cohort
        assert cohort
        if cohort.front:  # the job has come from another cohort, as its class has changed lanes
            self.open(cohort)
        cohort.jobs.remove((job.overdue_at, job.id))
        cohort.front, self.led[cohort] = job, None
        self._file(cohort)

    def open(self, cohort: Cohort) -> None:
        """Let the next overdue job of a cohort come forward."""
        if cohort.front:
            cohort.front.cohort, cohort.front = None, None
        del self.led[cohort]
        self._file(cohort)

    def _file(self, cohort: Cohort) -> None:
        first = None if cohort.front else cohort.jobs.first()
        place = (first.overdue_at, first.id) if first else None
        if place != cohort.filed_at:
            if cohort.filed_at:
                self._open.remove(cohort.filed_at)
            if place:
                self._open.add(place, cohort, place[0])
            cohort.filed_at = place
        if not (cohort.front or cohort.jobs):
            del self._cohorts[cohort.key]
