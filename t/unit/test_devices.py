"""Nodes that are short of a GPU, the NICs of a GPU, and segments in blocks."""

import pytest
from rig import Rig, machine, network

from fluxsched_py.cli.inputs import node
from fluxsched_py.engine import report
from fluxsched_py.network.levels import Group, Network
from fluxsched_py.topology import hwloc, models

TWO_GPUS = machine([2, 2], gpus=[0, 1])
WHOLE = {"nodes": 1, "exclusive": True}


def with_one_short(**table):
    """Rank 0 is sound and busy for ten minutes, and rank 1 has a drained GPU."""
    rig = Rig(TWO_GPUS, TWO_GPUS, **table)
    rig.drain(1, ("gpu", "1"))
    return rig, rig.submit(time=600, **WHOLE)


@pytest.mark.parametrize("table", [{}, {"network": network([2])}, {"node_order": "pack"}])
def test_a_job_for_a_whole_node_waits_for_a_sound_one(table):
    rig, _ = with_one_short(**table)
    whole = rig.submit(time=60, **WHOLE)
    assert rig.start_time(whole) == rig.now + 600
    assert rig.reason(whole) == "too few resources: nodes with no drained GPU"
    assert rig.pending(rig.submit(time=60, gpu_model="*", **WHOLE))
    named = rig.submit(g=1, time=60, **WHOLE)
    assert rig.where(named) == "rank1/core[0-3],gpu0"
    rig.reload()
    rig.live(590)
    assert rig.pending(whole)
    rig.live(10)
    assert rig.where(whole) == "rank0/core[0-3],gpu[0-1]"
    rig.check()


def test_it_starts_when_the_gpu_is_back():
    rig, first = with_one_short()
    rig.free(first)
    both = rig.submit(nodes=2, exclusive=True)
    assert rig.reason(both).startswith("down nodes")
    assert rig.ask(report.why, both)[1]["drained"] == "gpu:1 on n1"
    rig.drain(1)
    assert rig.where(both) == "rank[0-1]/core[0-3],gpu[0-1]"
    rig.check()


def test_its_promise_moves_off_a_node_that_loses_a_gpu():
    rig = Rig(TWO_GPUS, TWO_GPUS)
    rig.submit(time=100, **WHOLE), rig.submit(time=600, **WHOLE)
    whole, began = rig.submit(time=60, **WHOLE), rig.now
    assert rig.start_time(whole) == began + 100
    rig.drain(0, ("gpu", "0"))
    rig.run(3)
    assert rig.start_time(whole) == began + 600
    rig.check()


def test_it_preempts_only_on_a_sound_node():
    rig = Rig(TWO_GPUS, TWO_GPUS, preempt=True)
    rig.drain(1, ("gpu", "1"))
    sound, _ = rig.submit(after=0, **WHOLE), rig.submit(after=0)
    whole = rig.submit(**WHOLE)
    rig.live(60)
    assert (rig.victims, rig.where(whole)) == ([sound], "rank0/core[0-3],gpu[0-1]")
    rig.check()


@pytest.mark.parametrize(
    ("gpus", "nics", "expected"),
    [
        ([0, 1], [0, 0, 1, 1], ["mlx5_0,mlx5_1", "mlx5_2,mlx5_3"]),
        ([0, 0], [0, 0, 0], ["mlx5_0", "mlx5_1,mlx5_2"]),
        ([0, 0, 0], [0, 0], ["mlx5_0", "mlx5_0", "mlx5_1"]),
        ([0, 1], [0, 0], ["mlx5_0,mlx5_1"] * 2),
    ],
)
def test_gpus_divide_all_their_nearest_nics(gpus, nics, expected):
    rig = Rig(machine([4, 4], gpus=gpus, nics=nics))
    assert [
        nic for _, nic in sorted(rig.slots(rig.submit(len(gpus), g=1), "gpus", "nic"))
    ] == expected


def test_a_nic_whose_port_is_down_is_said_to_be():
    xml = models.xml(models.MODELS["gpu4"]).replace(
        'name="mlx5_0" osdev_type="3"/>',
        'name="mlx5_0" osdev_type="3"><info name="Port1State" value="1"/></object>',
    )
    nics = node.describe("n", hwloc.read(xml), {})["nics"]
    assert [node.nic_role(nic).strip() for nic in nics] == ["port down", ""]


def test_a_job_in_segments_is_promised_a_block_as_its_leaves_come_free():
    rig = Rig(*[machine([1])] * 8, network=network([[2, 2], [2, 2]], ("block", "leaf")))
    for rank, time in {0: 100, 1: 900, 2: 200, 4: 900, 5: 900}.items():
        rig.hold(rank, "0", time=time)
    job = rig.submit(nodes=3, exclusive=True, segment=3, time=60)
    assert rig.start_time(job) == rig.now + 200
    rig.live(201)
    assert rig.where(job) == "rank[0,2-3]/core0"
    rig.check()


def test_a_segment_needs_a_block_or_a_leaf_but_not_both():
    paths = {("b", "one"): 0b1, ("b", ""): 0b10, ("", "two"): 0b1100, ("", "three"): 0b10000}
    net = Network(("block", "leaf"), tuple(Group(*entry) for entry in paths.items()))
    rig = Rig(*[machine([1])] * 7, network=net)
    assert rig.where(rig.submit(nodes=4, segment=2)) == "rank[0-3]/core0"
    assert "room for 4 that way" in rig.denied[rig.submit(nodes=6, segment=2)]
