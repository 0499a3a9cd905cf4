"""Nodes with one load are kept as one set, and a promise is mended rather than made anew."""

import random

import pytest
from rig import Rig, machine, whole

from fluxsched_py.engine.backfill.forecast import Forecast
from fluxsched_py.engine.model.load import Load
from fluxsched_py.engine.model.node_loads import NodeLoads
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.steps import finish

NODE = machine([2, 2], gpus=[0, 1])


@pytest.mark.parametrize("seed", range(5))
def test_loads_by_set_agree_with_loads_by_rank(seed):
    rng, loads, plain = random.Random(seed), NodeLoads(), {}
    for _ in range(200):
        ranks, load = rng.sample(range(2030, 2070), rng.choice([1, 1, 9])), Load(rng.randrange(9))
        for block, nodes in RankSet.of(ranks).blocks.items():
            loads.put(block, nodes, load)
        plain.update(dict.fromkeys(ranks, load))
        assert {rank: it.grant for it in loads.holdings for rank in it.ranks} == plain
        assert loads.get(rank := rng.randrange(2030, 2070)) == plain.get(rank)
    assert dict(loads) == plain


def test_a_wide_job_takes_hardly_more_work_than_a_narrow_one():
    def work(nodes):
        rig = Rig(*[NODE] * (2 * nodes))
        rig.engine._dispatcher._encode = None
        first = rig.enqueue(**whole(nodes), time=100)
        rig.enqueue(**whole(2 * nodes), time=100)
        rig.engine.schedule(rig.now, float("inf"))
        before = rig.work_done
        rig.engine.free(first)
        rig.engine.schedule(rig.now, float("inf"))
        assert not rig.queue.jobs
        return rig.work_done - before

    assert work(1000) < 1.5 * work(2)


@pytest.mark.parametrize("seed", range(12))
def test_a_mended_promise_is_as_early_as_a_new_one(seed, monkeypatch):
    rng, rig, made = random.Random(seed), Rig(*[NODE] * 12), []
    for name in "abcd":
        first = rng.randrange(12)
        ranks = f"{first}-{rng.randrange(first, 12)}"
        rig.reserve(name, ranks, rng.randrange(300, 3000), rng.randrange(50, 500))
    promise, checked = Forecast.promise, 0
    monkeypatch.setattr(Forecast, "promise", lambda *args: made.append(1) or promise(*args))
    shapes = [{"c": 1}, {"c": 2, "g": 1}, {"n": 7}, whole(1), whole(5), {"nodes": 3, "c": 3}]
    for _ in range(150):
        while len(rig.queue.jobs) < 10:
            rig.submit(**rng.choice(shapes), time=rng.randrange(20, 900))
        rig.live(rng.randrange(1, 20))
        if rig.ledger.jobs:
            rig.free(rng.choice(sorted(rig.ledger.jobs)))
        for kept in [it for it in rig.book.in_order if not it.waits_for_calendar][:1]:
            assert kept.start == finish(rig.book.forecast(kept.job, rig.now)).start
            checked += 1
    assert checked > 50 and len(made) - checked < 300
