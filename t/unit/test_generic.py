"""Site-defined resources, GPUs by attribute, shares, memory and drained devices."""

from dataclasses import replace

import pytest
from rig import jobspec, machine

from fluxsched_py.values import WHOLE_GPU

NODE = machine([4, 4], gpus=[1, 0], nics=[1])
FPGAS = {
    "type": "fpga",
    "items": [
        {"name": "left", "numa": 0, "attributes": {"model": "U250", "memory": "8G"}},
        {"name": "right", "pci": "80:00.0", "attributes": {"model": "U280", "memory": "32G"}},
    ],
}
SITE = {
    "resources": [FPGAS, {"type": "scratch", "count": 10}],
    "pools": [{"type": "license", "count": 10}],
}


def test_each_slot_gets_an_item_and_cores_beside_it(rig):
    r = rig(NODE, **SITE)
    assert r.slots(r.submit(n=2, c=3, gres="fpga"), "numa", "items") == [
        ("0", {"fpga": ["left"]}),
        ("1", {"fpga": ["right"]}),
    ]


@pytest.mark.parametrize("test", ["model=u28*", "memory>=16GB", "model!=U250", "name=right"])
def test_filters(rig, test):
    r = rig(NODE, **SITE)
    assert r.slots(r.submit(gres=f"fpga[{test}]"), "numa", "items") == [("1", {"fpga": ["right"]})]


def test_counters_are_for_each_slot_and_pools_for_the_job(rig):
    r = rig(NODE, **SITE)
    job = r.submit(n=3, gres="scratch:3,license:2")
    assert r.groups(job)[0]["held"] == {"counts": {"scratch": 9}}
    assert r.R[job]["scheduling"]["topo"]["pools"] == {"license": 2}
    assert r.reason(r.submit(gres="scratch:2")) == "too few resources: scratch"


def test_a_type_in_the_shape(rig):
    r, spec = rig(NODE, **SITE), jobspec()
    spec["resources"][0]["with"].append({"type": "fpga", "count": 2})
    assert r.slots(r.submit(spec=spec), "items") == [{"fpga": ["left", "right"]}]


def test_hosts_narrow_a_declaration(rig):
    r = rig(NODE, NODE, resources=[{**FPGAS, "hosts": "n1"}])
    assert r.where(r.submit(gres="fpga")).startswith("rank1")


@pytest.mark.parametrize("glob", ["mlx5_*", "0000:80:*"])
def test_discovered_items(rig, glob):
    r = rig(NODE, resources=[{"type": "hca", "discover": glob}])
    assert r.slots(r.submit(gres="hca"), "numa", "items") == [("1", {"hca": ["mlx5_0"]})]


def test_near_a_granted_kind_means_the_jobs_own(rig):
    r = rig(NODE, **SITE)
    r.hold(cores="4-7")
    job = r.submit(gres="fpga[name=right]", near="fpga")
    assert set(r.cost(job)["nearness"]) == {20}


REFUSALS = {
    "fgpa": "did you mean 'fpga'",
    "asic": "fpga, gpu, license",
    "fpga:3": "2",
    "license:11": "10",
    "scratch:11": "10",
    "fpga[model=Z*]": "model=Z*",
    "license[a=b]": "is a pool",
    "gpu:1": "-g",
}


@pytest.mark.parametrize(("gres", "named"), REFUSALS.items())
def test_refusals(rig, gres, named):
    r = rig(NODE, **SITE)
    assert named in r.denied[r.submit(gres=gres)]


def with_gpus(model, gib):
    gpus = tuple(gpu._replace(model=model, memory=int(gib * 2**30)) for gpu in NODE.gpus)
    return replace(NODE, gpus=gpus)


@pytest.mark.parametrize(
    "wish", [{"gpu_mem": "80G"}, {"gpu_mem": "41gib"}, {"gpu_model": "h1*"}, {"gpu_model": "H100"}]
)
def test_gpus_by_attribute(rig, wish):
    r = rig(with_gpus("NVIDIA A100", 39.4), with_gpus("NVIDIA H100 HBM3", 79.1))
    assert r.where(r.submit(g=1, **wish)).startswith("rank1")


def test_a_refusal_names_the_largest_gpu_and_the_models(rig):
    r = rig(with_gpus("A100", 40), with_gpus("MI250", 64))
    assert "64G" in r.denied[r.submit(g=1, gpu_mem="80G")]
    assert "MI250" in r.denied[r.submit(g=1, gpu_model="H100")]


def test_shares_fill_one_gpu_first_and_have_local_cores(rig):
    r = rig(NODE)
    slots = [r.slots(r.submit(gpu_share="1/4"), "gpus", "numa")[0] for _ in range(8)]
    assert len(set(slots[:4])) == 1
    assert sorted(slots) == [("0", "1")] * 4 + [("1", "0")] * 4
    assert "gpu" not in r.where(1)


def test_a_share_comes_from_one_gpu(rig):
    r = rig(NODE)
    r.submit(n=2, gpu_share="3/4")
    assert r.reason(r.submit(gpu_share="1/2")) == "too few resources: GPU shares"


def test_thirds_add_up(rig):
    r = rig(machine([4], gpus=[0]))
    assert r.groups(r.submit(n=3, gpu_share="1/3"))[0]["held"] == {"shares": {"0": WHOLE_GPU}}


def test_a_gpu_is_never_both_whole_and_shared(rig):
    r = rig(machine([4], gpus=[0]))
    share = r.submit(gpu_share=0.25)
    r.reload()
    whole = r.submit(g=1)
    assert r.pending(whole)
    r.free(share)
    assert whole in r.started
    assert r.pending(r.submit(gpu_share="1%"))


def test_memory_is_counted_for_each_numa_node(rig):
    r = rig(NODE)
    slots = [r.slots(r.submit(mem="6G"), "numa", "memory")[0] for _ in range(2)]
    assert sorted(slots) == [("0", {"0": 6144}), ("1", {"1": 6144})]
    split = r.submit(mem="3G")
    assert r.cost(split)["span"] == 2
    assert r.reason(r.submit(mem="2G")) == "too few resources: memory"
    assert "16G" in r.denied[r.submit(mem="17G")]


@pytest.mark.parametrize(
    ("device", "job"), [(("gpu", "0"), {"g": 1}), (("fpga", "left"), {"gres": "fpga"})]
)
def test_a_drained_device_leaves_the_rest_of_its_node_working(rig, device, job):
    r = rig(NODE, **SITE)
    r.drain(0, device)
    assert r.slots(r.submit(**job), "gpus", "items") in (
        [("1", None)],
        [(None, {"fpga": ["right"]})],
    )
    both = r.submit(n=2, **job)
    assert r.reason(both).startswith("down nodes")
    r.free(1)
    r.drain(0)
    r.run()
    assert both in r.started


def test_removing_what_is_in_use_harms_no_job(rig):
    r = rig(NODE, **SITE)
    job = r.submit(gres="fpga:2,license:10,scratch:10")
    r.configure(resources=[], pools=[])
    assert r.submit() in r.started
    r.free(job)
    r.configure(**SITE)
    assert r.submit(gres="fpga:2,license:10,scratch:10") in r.started
