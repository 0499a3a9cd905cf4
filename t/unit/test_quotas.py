"""Each group holds at most its quota, borrows what is idle, and gives it back."""

import dataclasses

import pytest
from rig import Rig, jobspec, machine, on, whole

from fluxsched_py.engine import JobspecReader, Member, report
from fluxsched_py.engine.pending.terms import REGULAR

A, B, C, OUTSIDER = 1, 2, 3, 9
NODE, PLAIN = machine([4, 4], gpus=[0, 0, 1, 1]), machine([4, 4])


def of_model(model):
    return dataclasses.replace(NODE, gpus=tuple(gpu._replace(model=model) for gpu in NODE.gpus))


def site(*nodes, a=4, b=4, c=4, **table):
    quotas = {
        name: quota if isinstance(quota, dict) else {"gpus": quota}
        for name, quota in {"a": a, "b": b, "c": c}.items()
    }
    rig = Rig(*(nodes or [NODE] * 3), quotas=quotas, **{"preempt_grace": 10, **table})
    rig.enrol(a=[A, A + 10], b=[B], c=[C])
    rig.inventory.set_members({Member(OUTSIDER): ""})
    return rig


def figures(rig, name, *keys):
    entry = next(it for it in rig.ask(report.quotas) if it["name"] == name)
    return tuple(entry[key] for key in keys)


@pytest.mark.parametrize(
    ("job", "fit"),
    [({"g": 1}, 4), ({"n": 2, "g": 1}, 2), (whole(1), 1), ({"gpu_share": "1/2"}, 8)],
)
@pytest.mark.parametrize("policy", ["easy", "fcfs", "conservative"])
def test_a_group_holds_at_most_its_quota_and_blocks_nobody(job, fit, policy):
    rig = site(queue_policy=policy)
    jobs = [rig.submit(**job, user=A, time=100) for _ in range(fit + 2)]
    assert [it in rig.started for it in jobs] == [True] * fit + [False] * 2
    assert rig.reason(jobs[-2]) == "quota: too little is left of quota 'a' of 4 GPUs"
    assert not rig.book.in_order
    assert rig.submit(**whole(1), user=B) in rig.started
    assert rig.submit(user=A) in rig.started  # it takes no GPU
    assert figures(rig, "a", "used", "waiting", "over_quota") == (4, 2, 2)
    rig.free(jobs[0])
    assert jobs[-2] in rig.started and rig.pending(jobs[-1])
    rig.check()


def test_a_user_over_their_part_does_not_hold_up_their_group():
    rig = site(a={"gpus": 8, "gpus-per-user": 4})
    first, second = rig.submit(g=3, user=A), rig.submit(g=4, user=A)
    assert "gpus-per-user = 4" in rig.reason(second)
    assert rig.submit(g=4, user=A + 10) in rig.started
    rig.free(first)
    assert second in rig.started


@pytest.mark.parametrize("limit", [0, 100])
def test_a_stream_of_small_jobs_does_not_starve_a_large_one(limit):
    rig = site()
    running = [rig.submit(g=1, user=A, time=limit) for _ in range(4)]
    large = rig.submit(g=4, user=A)
    for job in running:
        rig.run(10)
        small = rig.submit(g=1, user=A, time=limit)
        rig.free(job)
        assert rig.pending(small)
    assert large in rig.started


def test_a_short_job_may_use_what_is_kept_for_a_large_one():
    rig = site()
    rig.submit(g=2, user=A, time=100), rig.submit(g=4, user=A)
    long, short = rig.submit(g=1, user=A, time=200), rig.submit(g=1, user=A, time=50)
    assert short in rig.started and "kept for an earlier job" in rig.reason(long)


def test_room_is_no_longer_kept_for_a_job_that_has_gone():
    for leave in (Rig.cancel, lambda rig, job: rig.prioritize(job, 0)):
        rig = site()
        rig.submit(g=2, user=A)
        large, small = rig.submit(g=4, user=A), rig.submit(g=1, user=A)
        assert rig.pending(small)
        leave(rig, large)
        assert small in rig.started


def test_a_promise_counts_against_the_quota():
    rig = site()
    rig.submit(**whole(1), **on(0), user=OUTSIDER, time=100)
    promised, later = rig.submit(g=4, **on(0), user=A), rig.submit(g=1, user=A)
    assert rig.start_time(promised) == rig.now + 100 and rig.pending(later)
    rig.cancel(promised)
    assert later in rig.started


def test_a_job_that_needs_down_nodes_keeps_no_room():
    rig = site()
    rig.submit(g=1, user=A, **on(1))
    rig.up("0", False)
    large, small = rig.submit(g=4, **on(0), user=A), rig.submit(g=1, user=A)
    assert small in rig.started and rig.reason(large).startswith("down nodes")


def test_a_quota_by_model_steers_jobs_to_the_models_that_are_left():
    nodes = [of_model("NVIDIA H100"), of_model("NVIDIA A100"), of_model("NVIDIA L4")]
    rig = site(*nodes, a={"gpus": {"h100": 2, "a100": 4}})
    jobs = [rig.submit(g=2, user=A) for _ in range(4)]
    assert sorted(map(rig.ranks, jobs[:3])) == ["0", "1", "1"]
    assert rig.reason(jobs[3]).startswith("quota")
    rig.free(next(job for job in jobs if rig.ranks(job) == "0"))
    assert rig.ranks(jobs[3]) == "0"
    assert "does not fit" in rig.denied[rig.submit(g=1, gpu_model="L4", user=A)]


def test_whole_nodes_without_gpus_make_up_what_the_quota_does_not_allow():
    rig = site(NODE, NODE, NODE, PLAIN, PLAIN)
    assert rig.ranks(rig.submit(**whole(3), user=A)) == "0,3-4"
    assert "with its whole nodes" in rig.denied[rig.submit(**whole(4), user=B)]


def test_a_count_range_gets_what_the_quota_allows():
    rig = site(a=5)
    job = rig.submit(n={"min": 2, "max": 10}, g=1, user=A)
    assert rig.started[job].placement.usage.gpus == 5


def test_a_job_larger_than_its_quota_is_refused_with_the_cause():
    rig = site(a={"gpus": 8, "gpus-per-user": 2})
    assert "at least 12 GPUs" in rig.denied[rig.submit(n=12, g=1, user=A)]
    assert "gpus-per-user = 2 of quota 'a'" in rig.denied[rig.submit(g=3, user=A)]
    ask, _ = JobspecReader().read(jobspec(g=1, borrow=True))
    assert "preempt = true" in rig.ask(report.quota_refusal, ask, Member(A))


@pytest.mark.parametrize("reload", [False, True])
def test_lowering_a_quota_ends_and_fails_no_job(reload):
    rig = site(preempt=True)
    running, waiting = rig.submit(g=4, user=A), rig.submit(g=4, user=A)
    rig.run(1)
    rig.configure(quotas={"a": {"gpus": 2}})
    if reload:
        rig.reload()
    rig.free(running)
    assert not rig.preempts and rig.reason(waiting).startswith("quota: it would get at least 4")
    rig.configure(quotas={"a": {"gpus": 4}})
    assert waiting in rig.started


def test_quotas_that_are_turned_on_count_the_jobs_that_there_are():
    rig = Rig(NODE, NODE)
    first, second = rig.submit(g=4, user=A), rig.submit(g=4, user=OUTSIDER)
    waiting = rig.submit(g=4, user=A)
    rig.configure(quotas={"a": {"gpus": 4}})
    rig.free(second)
    assert "not yet known" in rig.reason(waiting)
    rig.enrol(a=[A])
    assert "too little is left" in rig.reason(waiting) and first in rig.ledger.jobs
    rig.configure(quotas={})
    assert waiting in rig.started


def test_a_job_that_cannot_be_preempted_for_a_while_counts_for_so_long():
    rig = site(preempt=True)
    assert rig.submit(n=8, g=1, user=A, after=0) in rig.started
    dodger, second = rig.submit(g=4, user=B, after=500), rig.submit(g=4, user=B)
    assert dodger in rig.started
    rig.run(490)
    assert not rig.preempts and rig.reason(second).startswith("quota")
    rig.live(20)
    assert second in rig.started


def test_a_borrower_makes_way_for_a_job_within_its_quota():
    rig = site(preempt=True)
    jobs = [rig.submit(g=4, user=A, borrow=True) for _ in range(4)]
    assert [rig.started[job].borrowed for job in jobs[:3]] == [False, True, True]
    assert rig.reason(jobs[3]).endswith("and it can borrow nothing now")
    assert not any(book.in_order for book in rig.situation.books)
    owner, asked = rig.submit(g=4, user=B), rig.now
    rig.live(10)
    assert rig.started[owner].time == asked + 10
    assert len(rig.victims) == 1 and rig.victims[0] in jobs[1:3]
    assert figures(rig, "a", "used", "borrowed") == (4, 4)


@pytest.mark.parametrize("reload", [False, True])
def test_a_borrower_becomes_regular_as_soon_as_there_is_room(reload):
    rig = site(NODE, NODE, preempt=True, b=8)
    regular, borrower, waiting = (rig.submit(g=4, user=A, borrow=it) for it in (False, True, False))
    if reload:
        rig.reload()
    rig.free(regular)
    assert rig.promoted == [borrower] and rig.pending(waiting)
    if reload:
        rig.reload()
    rig.submit(n=8, g=1, user=B)
    rig.live(100)
    assert not rig.preempts
    rig.check()


def test_a_waiting_borrower_returns_to_its_lane_and_preempts():
    rig = site(NODE, NODE, preempt=True, b=0, c=2, a=2)
    regular = rig.submit(g=2, user=A, **on(0))
    rig.submit(g=2, user=C, **on(0))
    other = rig.submit(g=4, user=B, borrow=True)
    waiting = rig.submit(g=2, user=A, borrow=True, **on(1))
    assert rig.queue.jobs[waiting].job_class.terms.lane is not REGULAR
    rig.free(regular)
    rig.live(10)
    assert rig.victims == [other] and not rig.started[waiting].borrowed


def test_the_group_that_has_borrowed_most_for_its_size_gives_back_first():
    rig = site(*[NODE] * 6, preempt=True, a=0.5, b=3, c=16)
    first = [rig.submit(g=4, user=A, borrow=True) for _ in range(2)]
    rig.run(1000)
    second = [rig.submit(g=4, user=B, borrow=True) for _ in range(4)]
    rig.run(1)
    rig.submit(g=4, user=C)
    assert rig.victims[0] in first
    rig.submit(n=2, g=4, user=C)
    assert len(set(first) & {*rig.victims}) == 2 and len(set(second) & {*rig.victims}) == 1


def test_idle_gpus_are_lent_by_the_sizes_of_the_quotas():
    rig = site(*[NODE] * 6, preempt=True, a=4, b=2)
    outsider = rig.submit(**whole(6), user=OUTSIDER)
    for user in (A, B):
        for _ in range(30):
            rig.enqueue(g=1, user=user, borrow=True)
    rig.free(outsider)
    assert figures(rig, "a", "used", "borrowed") == (4, 12)
    assert figures(rig, "b", "used", "borrowed") == (2, 6)
    rig.check()


def test_a_job_that_takes_over_stays_regular_while_its_like_borrow():
    rig = site(preempt=True)
    rig.submit(n=3, g=4, user=A, borrow=True)
    first, second = (rig.submit(g=4, user=B, borrow=True) for _ in range(2))
    rig.live(10)
    assert [rig.started[job].borrowed for job in (first, second)] == [False, True]
    assert figures(rig, "b", "used", "borrowed") == (4, 4)
    rig.check()
