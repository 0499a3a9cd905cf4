"""Work comes in slices and does not grow with what is unchanged. It is counted, never timed."""

import random

import pytest
from rig import jobspec, machine

from fluxsched_py.engine import JobspecReader, report
from fluxsched_py.engine.model.memo import Memo
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.pending.line import Line
from fluxsched_py.steps import finish
from rlite.errors import InputError

NODE = machine([4, 4], gpus=[0, 1])
SMALL_SLICE = 200


def fragment(r):
    rng = random.Random(1)
    for rank in range(len(r.graphs)):
        for core in rng.sample(range(8), 3):
            r.hold(rank, cores=str(core), time=rng.randint(100, 900))
    r.run()


def queue_up(r, jobs=1500, **options):
    ids = [r.enqueue(c=8, **options) for _ in range(jobs)]
    r.run()
    return ids


def wide_match(r):
    r.enqueue(n=700, mem="1G")


def wide_forecast(r):
    r.enqueue(n=400, c=4, g=1, locality="ideal", time=10)


def dry_run(r):
    r.engine.inquire("ticket", report.dry_run, *JobspecReader().read(jobspec(n=400, c=4)), 16)


def new_priorities(r):
    r.engine.prioritize([(job, job) for job in queue_up(r)])


def waits_end(r):
    queue_up(r, wait="10s")
    r.now += 11


def drains(r):
    r.inventory.set_drained({rank: frozenset([("gpu", "0")]) for rank in range(len(r.graphs))})


@pytest.mark.parametrize(
    "event", [wide_match, wide_forecast, dry_run, new_priorities, waits_end, drains]
)
def test_long_work_comes_in_slices(rig, event):
    r = rig(*[NODE] * 256, work=SMALL_SLICE)
    fragment(r)
    event(r)
    slices = []
    while r.engine.next_time() <= r.now:
        slices.append(r.slice())
    assert sum(slices) > 10 * SMALL_SLICE
    assert max(slices) < 5 * SMALL_SLICE
    r.check()


SHAPES = {
    "memory": lambda n: {"c": 2, "mem": f"{9000 + n}M"},
    "tasks": lambda n: {"n": 100 + n % 150, "c": 1, "mem": f"{1 + n // 150}M"},
    "licences": lambda n: {"gres": f"licence:{2000 + n}"},
}


def work_with_shapes(rig, kind, shapes, event):
    r = rig(*[NODE] * 32, pools=[{"type": "licence", "count": 5000}])
    r.submit(gres="licence:4000", mem="8G", time=5000)
    running = [r.submit(c=3, mem="8G", time=5000 + n) for n in range(63)]
    for n in range(shapes):
        r.enqueue(time=9000, **SHAPES[kind](n))
    r.run(5)
    before = r.work_done
    for n in range(8):
        event(r, running, n)
    return r.work_done - before


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize(
    "event",
    [lambda r, running, n: r.free(running[1 + 2 * n]), lambda r, _, n: r.up(str(20 + n), False)],
    ids=["end", "node down"],
)
def test_an_event_does_not_look_at_each_shape(rig, kind, event):
    few, many = (work_with_shapes(rig, kind, shapes, event) for shapes in (50, 1000))
    assert many < 5 * few


def test_a_plain_job_does_not_look_at_each_node_type(rig):
    def work(resources):
        r = rig(*[NODE] * 200, resources=resources)
        r.run()
        before = r.work_done
        assert r.submit(g=1) in r.started
        return r.work_done - before

    serials = [{"type": "fpga", "hosts": f"n{n}", "items": [f"sn{n}"]} for n in range(200)]
    assert work(serials) < 2 * work([])


def test_a_memo_is_bounded_in_bytes():
    memo = Memo(8000)
    for key in range(100):
        memo.put(key, "value", 1000)
    memo.put("large", "value", 2000)
    assert (memo.bytes, len(memo), memo.get(91), memo.get(92)) == (8000, 8, None, "value")


def test_a_long_queue_name_is_refused():
    with pytest.raises(InputError, match="longer than 1024"):
        JobspecReader().read(jobspec(queue="q" * 1025))


@pytest.mark.parametrize("seed", range(5))
def test_a_line_finds_what_a_scan_would(seed):
    rng, line, marks = random.Random(seed), Line(min, chunk_size=4), {}
    for _ in range(1000):
        place = rng.randrange(80)
        if marks.pop(place, None) is None:
            marks[place] = rng.randrange(1, 100)
            line.add(place, place, marks[place])
        else:
            line.remove(place)
        most, (start, stop) = rng.randrange(30), sorted(rng.sample(range(80), 2))
        hits = [p for p in range(start, stop) if p in marks and marks[p] <= most]
        assert finish(line.find(most.__ge__, start, stop, WorkMeter())) == min(hits, default=None)
        assert line.count_before(stop) == sum(p < stop for p in marks)
        assert line.entries() == [(p, p, marks[p]) for p in sorted(marks)]
