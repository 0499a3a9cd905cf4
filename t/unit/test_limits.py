"""What our options and keys add to a job counts against Flux's policy.limits."""

import itertools

import pytest
from rig import jobspec, machine, network

from fluxsched_py import config
from rlite import idset, rset

WIDE = machine([8, 8], gpus=[0, 1])  # 8 cores for each GPU
DENSE = machine([8, 8], gpus=[0, 0, 1, 1])  # 4
SMALL = machine([4], gpus=[0])


def policy(**most):
    return {"policy": {"limits": {"job-size": {"max": most}}}}


def limit(site, queues=None, others=None, **most):
    tables = {"sched-topo": site.table, "queues": queues or {}, **policy(**most), **(others or {})}
    site.inventory.configure(config.read(tables))
    site.run()
    return site


def tree(*resources):
    return {**jobspec(), "resources": list(resources)}


def entry(kind, count, *inside, **more):
    return {"type": kind, "count": count, **({"with": list(inside)} if inside else {}), **more}


def size(site, job):
    groups = rset.decode(site.R[job]).groups
    return [
        sum(idset.count(group.ranks) * each(group) for group in groups)
        for each in (lambda _: 1, lambda g: idset.count(g.cores), lambda g: idset.count(g.gpus))
    ]


CORE, GPU = entry("core", 1), entry("gpu", 1)
# The site's keys, the job, the limit's key, what the job gets of that, and the cause.
ADDED = [
    ({}, jobspec(4, gpu_model="*"), "ngpus", 4, "topo.gpu-model"),
    ({}, jobspec(2, nodes=2, gpu_share=1), "ngpus", 4, "gpu-share"),
    ({}, jobspec(5, gpu_share="1/4"), "ngpus", 2, "gpu-share"),
    ({}, jobspec(gpu_share="1/8"), "ngpus", 1, "gpu-share"),
    ({"min_cores_per_gpu": 3}, jobspec(2, g=1), "ncores", 6, "min-cores-per-gpu = 3"),
    ({"min_cores_per_gpu": "fair"}, jobspec(3, gpu_model="*"), "ncores", 12, "min-cores-per-gpu"),
    ({"exclusive": True}, jobspec(), "ncores", 16, "exclusive = true"),
    ({"exclusive": True}, jobspec(nodes=2), "ngpus", 8, "exclusive = true"),
    ({"exclusive": True}, jobspec(17), "nnodes", 2, "exclusive = true"),
    ({}, jobspec(3, mem="10G"), "nnodes", 3, "fewer slots on a node"),
    ({}, tree(entry("slot", 2, CORE, exclusive=True)), "nnodes", 2, "slot is exclusive"),
    ({}, tree(entry("slot", 1, entry("numa", 1, CORE, exclusive=True))), "ngpus", 2, "numa"),
    ({}, tree(entry("slot", 1, entry("numa", 2, CORE))), "ncores", 2, "resource tree"),
    ({}, tree(entry("slot", 1, CORE, entry("gpu", 3), GPU)), "ngpus", 4, "resource tree"),
]


@pytest.mark.parametrize(("keys", "spec", "key", "amount", "cause"), ADDED)
def test_what_is_added_may_reach_a_limit_but_not_pass_it(rig, keys, spec, key, amount, cause):
    site = limit(rig(DENSE, DENSE, DENSE, **keys), **{key: amount - 1})
    refusal = site.denied[site.submit(spec=spec)]
    assert f"would get {amount} " in refusal and cause in refusal
    assert f"policy.limits.job-size.max.{key} = {amount - 1}" in refusal
    assert limit(site, **{key: amount}).submit(spec=spec) in site.started


def test_a_queue_s_limits_lie_over_its_parent_s_and_the_site_s(rig):
    queues = {
        "more": policy(ngpus=2),
        "any": policy(ngpus=-1),
        "cores": policy(ncores=8),
        "virtual": {"parent": "more"},
    }
    site = limit(rig(DENSE, DENSE), queues, ngpus=1)
    for queue, most in (("more", 2), ("virtual", 2), ("cores", 1), ("other", 1)):
        refusal = site.denied[site.submit(most + 1, gpu_model="*", queue=queue)]
        assert f"ngpus = {most} for queue '{queue}'" in refusal
    assert site.submit(8, gpu_model="*", queue="any") in site.started


@pytest.mark.parametrize(
    "spec", [jobspec(4, g=1), jobspec(4, g=1, gpu_model="*"), jobspec(40), jobspec(nodes=2)]
)
def test_what_flux_has_counted_and_let_pass_stands(rig, spec):
    site = limit(rig(DENSE, DENSE, DENSE), nnodes=1, ncores=1, ngpus=1)
    assert site.submit(spec=spec) in site.started


def test_whole_nodes_that_flux_or_fluxion_would_give_do_not_count(rig):
    site = limit(rig(DENSE, DENSE, exclusive=True), ncores=2, ngpus=1)
    assert size(site, site.submit(nodes=1, exclusive=True)) == [1, 16, 4]
    limit(site, others={"sched-fluxion-resource": {"match-policy": "lonodex"}}, ncores=2, ngpus=1)
    assert "ngpus = 1" in site.denied[site.submit(2, gpu_model="*")]
    assert size(site, site.submit()) == [1, 16, 4]


def test_a_job_waits_for_the_nodes_on_which_it_is_within_the_limit(rig):
    site = limit(rig(WIDE, DENSE, min_cores_per_gpu="fair"), ncores=4)
    jobs = [site.submit(g=1) for _ in range(5)]
    assert [site.where(job)[:5] for job in jobs[:4]] == ["rank1"] * 4
    assert site.pending(jobs[4])
    assert size(limit(site), jobs[4]) == [1, 8, 1]


def test_a_count_range_is_cut_to_the_limit(rig):
    site = limit(rig(DENSE, DENSE), ngpus=3)
    assert size(site, site.submit({"min": 1}, gpu_model="*")) == [1, 3, 3]


@pytest.mark.parametrize("wiring", [None, network([2, 3, 2])])
def test_no_mix_of_whole_nodes_is_over_a_limit(rig, wiring):
    started = 0
    for slots, cores, nodes in itertools.product((1, 5, 9, 17, 20), (8, 16, 24, 36), (1, 3)):
        site = rig(SMALL, DENSE, SMALL, WIDE, SMALL, SMALL, SMALL, network=wiring, exclusive=True)
        limit(site, ncores=max(cores, slots), nnodes=nodes)
        for job in [site.submit(slots, time=10) for _ in range(3)]:
            if job in site.denied:
                assert "policy.limits" in site.denied[job]
                continue
            site.live(10)
            got = size(site, job)
            assert got[0] <= nodes and got[1] <= max(cores, slots)
            started += 1
    assert started > 50
