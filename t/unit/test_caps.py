"""A job's own options win over a default, but not over a cap."""

import pytest
from rig import machine, network

from fluxsched_py import config
from rlite.errors import InputError

NODE = machine([4, 4], gpus=[0, 1])
CEILINGS = {"max_mem_per_core": "1G", "max_mem_per_gpu": "6G"}


def mib(r, job):
    return r.started[job].request.shape.memory


@pytest.mark.parametrize(
    ("job", "table", "key"),
    [
        ({"n": 4, "mem": "4G"}, CEILINGS, "max-mem-per-core = 1G, which allows it 1G"),
        ({"c": 4, "mem": "4G"}, CEILINGS, None),
        ({"g": 1, "mem": "6G"}, CEILINGS, None),
        ({"g": 1, "mem": "7G"}, CEILINGS, "max-mem-per-gpu = 6G"),
        ({"gpu_share": "1/2", "mem": "3G"}, CEILINGS, None),
        ({"gpu_share": "1/2", "mem": "4G"}, CEILINGS, "max-mem-per-gpu = 6G, which allows it 3G"),
        ({"gpu_share": "1/1000", "mem": "2G"}, CEILINGS, "max-mem-per-core"),
        ({"nodes": 1, "exclusive": True, "mem": "16G"}, CEILINGS, None),
        ({"g": 1, "mem": "4G"}, {"max_mem_per_core": "1G", "min_cores_per_gpu": "fair"}, None),
        ({"g": 1, "mem": "5G"}, {"max_mem_per_core": "1G", "min_cores_per_gpu": "fair"}, "it 4G"),
        ({"g": 1, "mem": "1G"}, {"max_mem_per_core": "1G", "min_mem_per_gpu": "4G"}, None),
        (
            {"mem": "2G", "queue": "big"},
            {**CEILINGS, "queues": {"big": {"max-mem-per-core": 0}}},
            None,
        ),
        ({"c": 8, "mem": "1M"}, {"min_mem_per_core": "3G"}, "min-mem-per-core = 3G is charged"),
        ({"wait": "1000d"}, {"max_wait": "1m"}, "topo.wait = 1000d is over max-wait = 1m"),
        ({"wait": "inf"}, {"max_wait": "1m"}, "topo.wait = inf is over max-wait = 1m"),
        ({"wait": "1m"}, {"max_wait": "1m"}, None),
        ({"wait": "2m", "queue": "q"}, {"queues": {"q": {"max-wait": "1m"}}}, "max-wait = 1m"),
    ],
)
def test_a_refusal_names_its_key(rig, job, table, key):
    r = rig(NODE, **table)
    job = r.submit(**job)
    assert key in r.denied[job] if key else job in r.started


@pytest.mark.parametrize(
    ("job", "charged"),
    [
        ({"c": 2, "mem": "1M"}, 1024),
        ({"c": 2, "mem": "1500M"}, 1500),
        ({"c": 2}, 2048),
        ({"g": 1, "mem": "1M"}, 4096),
        ({"g": 1}, 4096),
        ({"gpu_share": "1/4", "mem": "1M"}, 1024),
    ],
)
def test_no_job_is_charged_less_than_the_floor(rig, job, charged):
    r = rig(NODE, mem_per_core="1G", min_mem_per_core="512M", min_mem_per_gpu="4G")
    assert mib(r, r.submit(**job)) == charged


@pytest.mark.parametrize("default", [{}, {"wait": "inf"}, {"wait": "1h"}])
@pytest.mark.parametrize("job", [{"locality": "numa"}, {"locality": "ideal"}, {"max_distance": 10}])
def test_no_job_insists_for_longer_than_the_ceiling(rig, job, default):
    r = rig(NODE, max_wait="1m", **default)
    r.hold(cores="0-1,4-5")
    job = r.submit(c=4, **job)
    r.run(59)
    assert r.pending(job)
    r.run(2)
    assert job in r.started


def test_the_ceiling_ends_a_network_rule_too(rig):
    r = rig(*[NODE] * 4, network=network([2, 2]), max_wait="1m")
    r.hold(0, cores="0-7"), r.hold(2, cores="0-7")
    job = r.submit(nodes=2, switches=1)
    assert r.pending(job)
    r.run(61)
    assert job in r.started


@pytest.mark.parametrize("reload", [False, True])
def test_a_new_cap_fails_no_waiting_job_but_holds_for_new_ones(rig, reload):
    r = rig(NODE)
    running, patient, large = r.submit(c=8), r.submit(wait="1000d"), r.submit(mem="4G")
    r.run(5)
    r.configure(max_wait="1m", max_mem_per_core="1G")
    if reload:
        r.reload()
    r.run(1)
    assert r.submit(wait="1000d") in r.denied
    assert r.submit(mem="4G") in r.denied
    r.free(running)
    r.run(60)
    assert patient in r.started
    assert "max-mem-per-core" in r.reason(large)


@pytest.mark.parametrize("key", ["mem-per-core", "min-mem-per-core"])
def test_a_charge_over_the_ceiling_is_an_error_in_the_config(key):
    with pytest.raises(InputError, match=f"queues.q: {key} = 4G is over max-mem-per-core = 2G"):
        config.parse({key: "4G", "queues": {"q": {"max-mem-per-core": "2G"}}})
