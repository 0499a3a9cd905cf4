"""Random histories with queues, reservations and standby jobs, and reloads in the midst of them."""

import functools

import histories
import pytest
import victims_oracle
from histories import FOUR, PLAIN, SEEDS, SITE, TWO, History, decisions
from rig import Rig, machine
from site_history import SiteHistory

from fluxsched_py.engine import Preempt
from fluxsched_py.engine.model.work import SLICE

play = functools.partial(histories.play, kind=SiteHistory)


@pytest.mark.parametrize("seed", range(max(1, SEEDS // 2)))
def test_invariants_hold_throughout(seed):
    assert play(seed).rig.started


@pytest.mark.parametrize("seed", range(max(1, SEEDS // 4)))
def test_invariants_hold_when_events_cut_passes_short(seed):
    assert play(seed, inquires=seed % 3 == 0, work=25, turn=10).interrupted


@pytest.mark.parametrize("seed", range(max(1, SEEDS // 16)))
def test_any_slice_size_gives_the_same_decisions(seed):
    assert decisions(play(seed, work=1)) == decisions(play(seed, work=SLICE))


def test_histories_reach_all_kinds_of_preemption():
    rigs = [play(seed).rig for seed in range(4)]
    found = [it for rig in rigs for it in rig.decisions if isinstance(it, Preempt)]
    assert sum(bool(it.for_job) for it in found) > 10 and any(it.reservation for it in found)
    assert any(start.ask.options.reservation for rig in rigs for start in rig.started.values())


SMALL = [{"c": 1}, {"c": 2, "g": 1}, {"c": 3}, {"g": 1}, {"nodes": 2, "c": 2}, {"n": 2, "g": 1}]
SMALL += [{"gres": "license:2"}, {"gres": "fpga"}, {"mem": "5G"}, {"gpu_share": "1/2"}]


@pytest.mark.parametrize("seed", range(3 * SEEDS))
def test_the_victims_are_the_cheapest_of_all_sets(seed):
    history = History(2 + 4 * seed if seed % 2 else 4 * seed)
    rng, nodes = history.rng, (TWO, FOUR, TWO, PLAIN, machine([4, 4], gpus=[0, 0, 1, 1]))
    rig = Rig(*nodes, network=history.rig.network, properties={"x": "1-2"}, preempt=True, **SITE)
    choices = victims_oracle.watch(rig, most=11)
    while len(rig.ledger.jobs) < 11 and rig.last < 30:
        shape = {**rng.choice(SMALL), "c": rng.randint(1, 5)}
        job = rig.submit(**shape, **({"after": 0} if rng.random() < 0.9 else {}))
        rig.cancel(job)
        rig.run(rng.randint(0, 100))
    for shape in history.menu[:4]:
        rig.submit(**shape)
    rig.check()
    assert rig.victims == sorted({job.id for choice in choices for job in choice})
