"""Random histories of the engine."""

import math

import pytest
from histories import SEEDS, decisions, play


@pytest.mark.parametrize("seed", range(SEEDS))
def test_invariants_hold_throughout(seed):
    assert play(seed).rig.started


@pytest.mark.parametrize("seed", range(SEEDS))
def test_invariants_hold_when_events_cut_passes_short(seed):
    history = play(seed, inquires=seed % 3 == 0, work=25, turn=10)
    assert history.rig.started and history.interrupted


@pytest.mark.parametrize("seed", range(max(1, SEEDS // 8)))
def test_any_slice_size_gives_the_same_decisions(seed):
    usual = decisions(play(seed))
    assert decisions(play(seed, work=1)) == usual
    assert decisions(play(seed, work=math.inf)) == usual


@pytest.mark.parametrize("seed", range(max(1, SEEDS // 8)))
def test_a_report_changes_no_decision(seed):
    plain, inquiring = play(seed).rig, play(seed, inquires=True).rig
    assert inquiring.answers.keys() == {"dry", "why"}
    assert (plain.R, plain.denied) == (inquiring.R, inquiring.denied)


def test_histories_reach_backfill_and_waiting():
    starts = [start for seed in range(5) for start in play(seed).rig.started.values()]
    assert sum(start.backfilled_past is not None for start in starts) > 20
    assert any(1000 < start.time < math.inf for start in starts)
