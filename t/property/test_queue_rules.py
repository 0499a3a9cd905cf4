"""Random histories with jobs in queues that have rules of their own."""

import functools

import histories
import pytest
from histories import FOUR, SEEDS, TWO, History

from fluxsched_py.engine import Start
from fluxsched_py.engine.model.load import MEMORY
from rlite.idset import count

OWN_CORES = {TWO: 4, FOUR: 1}
QUEUES = {
    "whole": {"exclusive": True},
    "tight": {"exclusive": True, "node-order": "pack"},
    "fair": {"min-cores-per-gpu": "fair"},
    "charged": {"min-cores-per-gpu": "fair", "mem-per-core": "1G", "node-order": "pack"},
    "bounded": {"min-cores-per-gpu": 2, "max-cores-per-gpu": 3, "mem-per-gpu": "3G"},
}


class HistoryWithRules(History):
    def __init__(self, seed, **sizes):
        super().__init__(2 * seed, **sizes)
        self.rig.configure(queues=QUEUES)
        self.menu = [{**job, "queue": self.rng.choice([None, *QUEUES])} for job in self.menu]
        self.menu += [{"n": 11, "queue": "whole"}, {"n": 3, "g": 1, "queue": "tight"}]
        for queue in ("fair", "charged"):
            self.menu += [{"g": 1, "queue": queue, **job} for job in ({}, {"n": 2}, {"nodes": 2})]
        self.seen = set()  # (queue, the cores of a slot) of the jobs with a GPU

    def check_new_starts(self):
        for decision in self.rig.decisions[self.checked :]:
            if isinstance(decision, Start):
                self.check_rules(decision)
        super().check_new_starts()

    def check_rules(self, start):
        asked, queue, parts = start.ask.resources, start.ask.queue, start.placement.parts
        rules, options = QUEUES.get(queue, {}), start.ask.options
        nodes = asked.nodes.least if asked.nodes else 1
        assert start.placement.nslots == nodes * asked.slots.least
        if asked.exclusive or rules.get("exclusive"):
            assert all(part.allocation.grant.exclusive for part in parts)
            return
        slots = [slot for part in parts for slot in part.allocation.slots]
        [cores] = {count(slot.cores) for slot in slots}
        least = rules.get("min-cores-per-gpu", 0) if asked.gpus else 0
        if least == "fair":
            least = min(OWN_CORES[self.rig.graphs[rank]] for part in parts for rank in part.ranks)
        if not (self.rig.cluster.config.reserve_cores or options.gpu_share):
            assert cores == max(asked.cores, least)
            self.seen |= {(queue, cores)} if asked.gpus else set()
        if not (options.mem or options.gpu_share):
            gib = max(cores * ("mem-per-core" in rules), 3 * asked.gpus * ("mem-per-gpu" in rules))
            charged = {sum(n for key, n in slot.extras if key.kind == MEMORY) for slot in slots}
            assert charged == {gib << 10}


play = functools.partial(histories.play, kind=HistoryWithRules)


@pytest.mark.parametrize("seed", range(max(1, SEEDS // 5)))
def test_every_job_gets_what_its_queue_says(seed):
    assert play(seed, **({"work": 25, "turn": 10} if seed % 3 == 0 else {})).rig.started


def test_histories_reach_both_fair_sizes():
    seen = set().union(*(play(seed).seen for seed in range(3)))
    assert {("fair", 1), ("fair", 4)} <= seen
