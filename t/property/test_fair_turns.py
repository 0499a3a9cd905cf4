"""Random histories in which a blocked job could starve, or dear jobs hold up the others."""

import pytest
from histories import SEEDS, History, play

from fluxsched_py.engine.pending import turns
from fluxsched_py.engine.serving import wakeups

WIDE = [
    {"nodes": 1, "exclusive": True},
    {"nodes": 2, "exclusive": True},
    {"c": 6},
    {"n": 3, "c": 5},
    {"c": 3, "locality": "numa"},
    {"g": 2, "c": 2},
    {"g": 3},
    {"gpu_share": "9/10"},
    {"mem": "12G"},
    {"gres": "fpga:2"},
    {"gres": "scratch:4"},
    {"gres": "license:4"},
]
SMALL = [{}, {"c": 2}, {"g": 1}, {"gpu_share": "1/3"}, {"mem": "3G"}]
SMALL += [{"gres": kind} for kind in ("fpga", "scratch", "license")]
CORES = 38  # of the whole cluster, so no more jobs than this run at once


class Stream(History):
    """Services never end. Each other job ends within two turns of all that run."""

    def __init__(self, seed, limits):
        super().__init__(4 * seed)
        self.rig.configure(queue_policy=self.rng.choice(["easy", "conservative"]), reserve_cores=0)
        self.limits, self.services = limits, set()

    def refill(self, shapes):
        while len(self.rig.queue.jobs) < 12:
            self.rig.enqueue(**self.rng.choice(shapes), time=self.rng.choice(self.limits))
            self.rig.run()

    def end_one(self):
        """One of the oldest few ends, or else the job whose limit has come."""
        rig = self.rig
        running = [job for job in rig.ledger.jobs.values() if job.id not in self.services]
        late = [job for job in running if job.due <= rig.now + 1]
        rig.now = min([rig.now + 1, *[job.due for job in late]])
        overdue = [job for job in late if job.due <= rig.now]
        for job in overdue or self.rng.sample(running[:3], min(1, len(running))):
            rig.release(job.id)
        rig.run()


@pytest.mark.parametrize("limits", [[0], [0, 0, 40], [40, 90]], ids=["none", "some", "all"])
@pytest.mark.parametrize("seed", range(max(len(WIDE), SEEDS // 4)))
def test_the_first_blocked_job_is_passed_a_bounded_number_of_times(seed, limits):
    history = Stream(seed, limits)
    rig, wide = history.rig, WIDE[seed % len(WIDE)]
    # The services take the very nodes, and the licence, that the job would be promised first.
    history.services.add(rig.submit(gres="license"))
    for _ in range(2):
        probe = rig.submit(**{**wide, "gres": wide.get("gres", "").replace(":4", "") or "license"})
        rig.free(probe)
        ranks = rig.R[probe]["execution"]["R_lite"][0]["rank"]
        history.services.add(rig.submit(requires={"ranks": [ranks]}))
    rig.free(alone := rig.submit(**wide))
    assert alone in rig.started
    rivals = [
        shape
        for shape in SMALL
        if shape.keys() & wide.keys() & {"g", "gpu_share", "mem"}
        or shape.get("gres", "-") in wide.get("gres", "")
    ]
    shapes = rivals or SMALL[:2]
    history.refill(shapes)
    for job in list(rig.queue.jobs):
        rig.cancel(job)
    first, before = rig.submit(**wide, time=history.rng.choice(limits)), len(rig.started)
    while rig.pending(first):
        history.refill(shapes)
        history.check()
        history.end_one()
        assert len(rig.started) - before <= 3 * CORES and rig.now < 2000
    assert first in rig.started


@pytest.fixture
def impatient(monkeypatch):
    """Even the small jobs of a history count as wide and dear. Gives a list of the deferrals."""
    for name in ("_ALLOWANCE", "_FOR_A_USER", "_FOR_A_CLASS", "PATIENCE"):
        monkeypatch.setattr(turns, name, 80)
    monkeypatch.setattr(wakeups, "_WIDE", 2)
    deferred, defer = [], turns.Turns._defer
    monkeypatch.setattr(turns.Turns, "_defer", lambda *it: deferred.append(defer(*it)))
    return deferred


@pytest.mark.parametrize("seed", range(max(1, SEEDS // 5)))
def test_invariants_hold_while_jobs_are_deferred(seed, impatient):
    play(seed, **({"work": 25, "turn": 10} if seed % 2 else {}))
    assert impatient
