"""The order `short-first`: small and short jobs go first, and nobody waits for ever."""

import pytest
from rig import Rig, jobspec, machine, on, whole

from fluxsched_py import config
from fluxsched_py.engine import JobspecReader, report
from fluxsched_py.engine.pending.order import band
from rlite.errors import InputError

NODE = machine([2, 2], gpus=[0, 1])


def full(nodes=4, **table):
    rig = Rig(*[NODE] * nodes, **{"queue_order": "short-first", **table})
    return rig, rig.submit(**whole(nodes), time=100)


def order_of_starts(rig, jobs):
    rig.live(1e6)
    rig.check()
    return sorted(jobs, key=list(rig.started).index)


def test_the_least_size_times_limit_goes_first():
    rig, _ = full()
    sizes = [(4, 0), (4, 500), (3, 500), (4, 100), (3, 100)]
    jobs = [rig.submit(**whole(nodes), time=time) for nodes, time in sizes]
    assert order_of_starts(rig, jobs) == jobs[::-1]


def test_gpus_count_as_size():
    rig, _ = full(1)
    jobs = [rig.submit(c=1, g=2, time=100), rig.submit(c=3, time=100)]
    assert order_of_starts(rig, jobs) == jobs[::-1]


@pytest.mark.parametrize(
    ("priorities", "is_like"),
    [((17, 16), False), ((50_100, 49_200), True), ((50_000, 45_000), False)],
)
def test_only_like_priorities_are_reordered(priorities, is_like):
    rig, _ = full()
    large = rig.submit(**whole(4), time=1000, priority=priorities[0])
    small = rig.submit(**whole(3), time=1, priority=priorities[1])
    assert [promise.job.id for promise in rig.book.in_order] == [small if is_like else large]


def test_urgencies_are_all_unlike_and_a_band_is_at_most_a_sixteenth():
    assert [band(it) for it in range(32)] == list(range(32))
    assert all(it - band(it) <= it / 16 for it in range(1, 1 << 32, 9_999_991))


def test_splitting_a_job_or_understating_its_limit_passes_no_higher_promise():
    rig = Rig(*[NODE] * 4, queue_order="short-first")
    rig.submit(**whole(2), time=100)
    promised, time = rig.submit(**whole(4), time=5000, priority=17), rig.now + 100
    for _ in range(40):
        rig.submit(**whole(1), time=30), rig.submit(**whole(1), time=500, min_time=10)
    rig.live(100)
    assert rig.started[promised].time == time


@pytest.mark.parametrize("limit", [0, 40])
@pytest.mark.parametrize("reload", [False, True])
def test_a_stream_of_small_jobs_holds_a_large_one_back_only_until_it_is_overdue(limit, reload):
    rig = Rig(*[NODE] * 4, queue_order="short-first", overdue_after=900)
    rig.submit(**whole(1), time=30)
    large, submitted = rig.submit(**whole(4), time=25 * limit), rig.now
    while large not in rig.started and rig.now < submitted + 1000:
        rig.submit(**whole(1), time=limit)
        rig.live(10)
        for job in [it.id for it in rig.ledger.jobs.values() if it.terms.started <= rig.now - 30]:
            rig.free(job)
        if reload:
            rig.reload()
    assert 300 <= rig.started[large].time - submitted <= 340


def test_overdue_jobs_go_in_the_order_of_their_waits_and_before_all_short_ones():
    rig, _ = full(overdue_after=60)
    old = [rig.submit(**whole(4), time=time) for time in (9, 8, 7)]
    rig.live(99)
    rig.configure(overdue_after=90)
    new = rig.submit(**whole(3), time=1)
    assert order_of_starts(rig, [*old, new]) == [*old, new]


def test_an_overdue_job_that_blocks_nobody_does_not_hide_the_next():
    rig, _ = full(overdue_after=60)
    rig.up("3", False)
    rig.submit(**whole(4), time=900)
    rig.run(1)
    second = rig.submit(**whole(3), time=900)
    rig.live(99)
    new = rig.submit(**whole(3), time=1)
    assert order_of_starts(rig, [second, new]) == [second, new]


def test_each_queue_has_its_own_order_and_its_own_overdue_job():
    queues = {"short": {"queue-order": "short-first"}}
    rig, _ = full(2, queue_order="priority", queues=queues)
    jobs = {
        queue: [rig.submit(**whole(1), **on(rank), queue=queue, time=time) for time in (90, 10)]
        for rank, queue in enumerate(("short", "plain"))
    }
    assert order_of_starts(rig, jobs["short"]) == jobs["short"][::-1]
    assert order_of_starts(rig, jobs["plain"]) == jobs["plain"]


def test_the_order_can_be_changed_while_jobs_wait():
    rig, _ = full(queue_order="priority")
    long, short = rig.submit(**whole(4), time=900), rig.submit(**whole(4), time=10)
    for order, first in (("short-first", short), ("priority", long)):
        rig.configure(queue_order=order)
        assert rig.book.in_order[0].job.id == first
        rig.check()


def test_why_and_explain_follow_the_order():
    rig, _ = full()
    long, short = rig.submit(**whole(4), time=900), rig.submit(**whole(4), time=10)
    assert [it["id"] for it in rig.ask(report.why, long)[1]["ahead"]] == [short]
    middling = JobspecReader().read(jobspec(**whole(4), time=100))
    assert rig.ask(report.dry_run, *middling, 16)["jobs_ahead"] == 1


def test_an_unknown_order_is_refused():
    with pytest.raises(InputError, match=r"queue-order.*short-first"):
        config.parse({"queue-order": "shortest"})
