"""A job that was accepted waits, and does not fail, while the site's set-up rules it out."""

import pytest
from rig import machine, network

from fluxsched_py.network.levels import Network

NODE = machine([4, 4], gpus=[0, 1])
LICENCES = [{"type": "license", "count": 2}]
SLIPS = {
    "a limit": ({"c": 4, "g": 1}, {"max_cores_per_gpu": 2}, {"max_cores_per_gpu": 0}),
    "a pool": ({"gres": "license"}, {"pools": []}, {"pools": LICENCES}),
    "reserved cores": ({"c": 8}, {"reserve_cores": 1}, {"reserve_cores": 0}),
}


@pytest.mark.parametrize("meanwhile", ["nothing", "reload", "hold"])
@pytest.mark.parametrize("slip", SLIPS)
def test_it_outlasts_a_slip_in_the_config(rig, slip, meanwhile):
    shape, wrong, right = SLIPS[slip]
    r = rig(NODE, pools=LICENCES)
    running, job = r.submit(c=8), r.submit(**shape)
    r.run(5)
    if meanwhile == "hold":
        r.prioritize(job, 0)
    r.configure(**wrong)
    if meanwhile == "reload":
        r.reload()
    r.prioritize(job, 16)
    assert r.reason(job).startswith("config: ")
    assert r.submit(**shape) in r.denied
    r.free(running)
    assert r.submit() in r.started
    r.free(r.last)
    r.configure(**right)
    assert job in r.started


def test_it_outlasts_a_network_without_its_level(rig):
    r = rig(NODE, NODE, network=network([[1, 1]]))
    running, job = r.submit(nodes=2, c=8), r.submit(nodes=2, within="spine")
    r.run(5)
    r.inventory.set_network(Network())
    r.free(running)
    assert "need a network" in r.reason(job)
    r.inventory.set_network(r.network)
    r.run()
    assert job in r.started


@pytest.mark.parametrize("shape", [{"nodes": 3}, {"c": 9}, {"n": 17}, {"g": 3}, {"n": 5, "g": 1}])
def test_an_older_job_that_is_larger_than_the_cluster_still_fails(rig, shape):
    r = rig(NODE, NODE)
    job = r.enqueue(**shape)
    r.now += 5
    r.run()
    assert job in r.denied
