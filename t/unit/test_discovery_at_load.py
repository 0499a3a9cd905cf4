"""A load learns topologies one by one. Meanwhile no job takes what is kept for another."""

import pytest
from rig import machine, on, whole

from fluxsched_py.engine import Machine

NODE = machine([4])


@pytest.fixture
def loading(rig):
    """A wide job waits for the busy rank 0 and all others. Only rank 1 has answered."""
    r = rig(*[NODE] * 10)
    r.submit(**whole(time=100), **on(0))
    r.enqueue(**whole(10, time=100))
    r.long = r.submit(**whole(time=5000))
    r.reload()
    r.inventory.doubt_machine(r.inventory.ranks & ~0b10)
    r.run()
    return r


def test_a_later_job_does_not_pass_a_wide_one_whose_nodes_have_yet_to_answer(loading):
    short = loading.submit(**whole(time=10))
    assert short not in loading.started
    loading.inventory.set_machine(loading.inventory.ranks, Machine(NODE))
    loading.run()
    assert short in loading.started
    loading.run(20)
    assert loading.long not in loading.started


def test_silent_nodes_hold_the_queue_for_two_seconds(loading):
    loading.run(1.9)
    assert loading.long not in loading.started
    loading.run(0.2)
    assert loading.long in loading.started


def test_slow_nodes_hold_the_queue_for_ten_seconds(loading):
    for rank in range(2, 8):
        loading.run(1.5)
        loading.inventory.set_machine(1 << rank, Machine(NODE))
        loading.run()
    assert loading.long not in loading.started
    loading.run(1.1)
    assert loading.long in loading.started
