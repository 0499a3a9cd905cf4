"""Jobs under switches: the peers' own cases, what a job can insist on, and its wait for it."""

import pytest
from rig import machine, network

from fluxsched_py.network.levels import Group, Network
from rlite import idset

NODE = machine([2])


@pytest.fixture
def cluster(rig):
    def build(tree, **table):
        net = network(tree)
        size = sum(idset.count(group.ranks) for group in net.groups)
        return rig(*[NODE] * size, network=net, **table)

    return build


def whole(r, nodes, **options):
    return r.submit(nodes=nodes, exclusive=True, **options)


def taken(r, job):
    """From each leaf."""
    assert job in r.started, r.denied.get(job, "still pending")
    ranks = idset.of(rank for part in r.started[job].placement.parts for rank in part.ranks)
    return [idset.count(ranks & group.ranks) for group in r.network.groups]


CASES = {
    "Kueue's best fit": ([3, 3, 2, 1], 7, {}, [3, 3, 0, 1]),
    "Kueue's slices": ([6, 5, 4, 3, 2], 12, {"segment": 2}, [6, 0, 4, 0, 2]),
    "two leaves, the tighter last": ([15, 13, 10], 23, {}, [0, 13, 10]),
    "the tighter rack": ([[20, 10], [15, 15]], 22, {}, [20, 2, 0, 0]),
    "Kueue 10574": ([19, 10, 10], 20, {}, [0, 10, 10]),
    "Volcano 5205": ([2, 1, 1], 2, {}, [2, 0, 0]),
    "the spine with fewer leaves": ([[2, 2, 2, 2], [5, 5]], 8, {}, [0, 0, 0, 0, 5, 3]),
    "a limit steers": ([[2, 2, 2, 2], [4], [4]], 8, {"switches": 2}, [0, 0, 0, 0, 4, 4]),
    "spines come before leaves": ([[2, 2, 2, 2], [4], [4]], 8, {}, [2, 2, 2, 2, 0, 0]),
    "a segment over the job is ignored": ([2, 2], 3, {"segment": 4}, [2, 1]),
    "a count range in a spine": ([[3, 3], [5, 4]], "2-20", {"within": "spine"}, [0, 0, 5, 4]),
    "a count range in segments": ([5, 3], "3-20", {"segment": 2}, [4, 2]),
}  # fmt: skip


@pytest.mark.parametrize(("tree", "nodes", "options", "expected"), CASES.values(), ids=CASES)
def test_cases(cluster, tree, nodes, options, expected):
    r = cluster(tree)
    assert taken(r, whole(r, nodes, **options)) == expected


def test_a_job_spans_blocks_rather_than_wait_unless_it_insists(cluster):
    r = cluster([4, 4])
    assert [taken(r, whole(r, nodes)) for nodes in (2, 3)] == [[2, 0], [0, 3]]
    assert (
        r.reason(whole(r, 3, within="leaf")) == "network: enough is free, but not within one leaf"
    )
    assert taken(r, whole(r, 3, time=10)) == [2, 1]


def test_a_job_over_one_block_joins_a_smaller_one(cluster):
    r = cluster([4, 4])
    assert [taken(r, whole(r, nodes)) for nodes in (3, 5)] == [[3, 0], [1, 4]]


def test_the_record_has_the_ranks_in_network_order(rig):
    r = rig(*[NODE] * 8, network=network([4, 4], ranks=[0, 2, 4, 6, 1, 3, 5, 7]))
    assert r.R[whole(r, 8, segment=4)]["scheduling"]["topo"]["network"] == {
        "levels": ["leaf"],
        "groups": [{"path": ["s0"], "ranks": "0,2,4,6"}, {"path": ["s1"], "ranks": "1,3,5,7"}],
        "used": [2],
        "ideal": [2],
        "segment": 4,
    }


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"nodes": 4, "switches": 1}, "4 nodes under at most 1 leaf, but there is room for 3 that"),
        ({"nodes": 6, "within": "spine"}, "the largest spine is 's1', with room for 5"),
        ({"n": 7, "within": "leaf"}, "the largest leaf is 's11', with room for 6"),
        ({"nodes": 4, "segment": 4}, "in segments of 4, but there is room for 0 that way"),
        ({"nodes": 4, "segment": 4}, "the largest leaf is 's11', with room for 3"),
        ({"nodes": 5, "segment": 2}, "topo.segment=2 does not divide the number of nodes"),
        ({"n": 4, "segment": 2}, "topo.segment needs a number of nodes"),
        ({"nodes": 2, "within": "spin"}, "did you mean 'spine'"),
        ({"nodes": 9, "within": "leaf"}, "need 9 nodes with 1 core, but only 7 exist"),
    ],
)
def test_what_can_never_be_met_is_refused(cluster, job, words):
    r = cluster([[1, 1], [2, 3]])
    assert words in r.denied[r.submit(**job)]


def test_without_a_network_only_the_jobs_own_wish_is_refused(rig):
    r = rig(NODE, NODE, within="leaf")
    assert "need a network" in r.denied[whole(r, 2, switches=1)]
    assert "network" not in r.R[whole(r, 2)]["scheduling"]["topo"]


def test_one_node_jobs_fill_broken_leaves(cluster):
    r = cluster([4, 4, 4])
    r.hold(9, "0-1")
    jobs = [whole(r, 1) for _ in range(3)]
    assert [taken(r, job) for job in jobs] == [[0, 0, 1]] * 3
    assert taken(r, whole(r, 8)) == [4, 4, 0]


@pytest.fixture
def broken(cluster):
    """Two leaves of 4. The first is whole at 1300, and the second at 1100."""

    def build(**table):
        r = cluster([4, 4], **table)
        r.hold(0, "0", time=300)
        r.hold(4, "0", time=100)
        return r

    return build


@pytest.mark.parametrize(
    "wish", [{"switches": 1}, {"within": "leaf"}, {"segment": 4}, {"locality": "ideal"}]
)
def test_a_job_that_insists_is_promised_its_leaf(broken, wish):
    r = broken()
    job = whole(r, 4, time=50, **wish)
    assert (r.reason(job).split(":")[0], r.start_time(job)) == ("network", 1100)
    short, long, late = whole(r, 3, time=60), whole(r, 3, time=900), whole(r, 1, time=900)
    r.free(short)
    assert (taken(r, long), r.pending(late)) == ([3, 0], True)
    r.reload()
    r.free(2)
    assert taken(r, job) == [0, 4]


def test_a_wait_ends_the_insisting(broken):
    r = broken()
    job = whole(r, 4, switches=1, wait="30s")
    r.run(29)
    assert r.pending(job)
    r.run(2)
    assert taken(r, job) == [3, 1]


def test_a_queue_sets_defaults_that_a_job_can_decline(broken):
    r = broken(queues={"train": {"within": "leaf"}})
    assert r.pending(whole(r, 4, queue="train", time=10))
    assert taken(r, whole(r, 4, queue="train", within="any", time=10)) == [3, 1]


def test_a_new_network_is_used_at_once(broken):
    r = broken()
    job, doomed = whole(r, 4, within="leaf"), whole(r, 8, switches=2)
    r.network = network([1, 6, 1], ranks=[0, 1, 2, 3, 5, 6, 7, 4])
    r.inventory.set_network(r.network)
    r.run()
    assert (taken(r, job), doomed in r.denied) == ([0, 4, 0], True)


def test_nodes_in_no_domain_run_jobs_but_meet_no_insisting(rig):
    net = Network(("leaf",), (Group(("a",), 0b01), Group(("b",), 0b10)))
    r = rig(*[NODE] * 6, network=net)
    assert "room for 1 that way" in r.denied[whole(r, 2, switches=1)]
    assert [taken(r, whole(r, nodes)) for nodes in (1, 2, 3)] == [[0, 0], [1, 1], [0, 0]]


def test_a_healthy_node_comes_before_fewer_leaves(rig):
    r = rig(*[machine([2], gpus=[0, 0])] * 3, network=network([2, 1]))
    r.drain(0, ("gpu", "1"))
    assert taken(r, whole(r, 2)) == [1, 1]
