"""The config table, the module's options and a job's topo attributes."""

import re

import pytest

from fluxsched_py import config, options, values
from rlite.errors import InputError


@pytest.mark.parametrize("text", ["80G", "80GB", "80GiB", "80g", "80 gib", "81920M", "0.078125T"])
def test_sizes_as_people_type_them(text):
    assert options.parse({"mem": text}).mem == 80 << 30


@pytest.mark.parametrize("value", ["1/4", "0.25", 0.25, "25%", ".25", "2 / 8"])
def test_shares(value):
    assert options.parse({"gpu-share": value}).gpu_share * 4 == values.WHOLE_GPU


def test_gres():
    fpga, licence = options.parse({"gres": "fpga[model=U2*, memory>=8G]:2, license"}).gres
    assert (fpga.amount, [str(f) for f in fpga.filters]) == (2, ["model=U2*", "memory>=8G"])
    assert licence == options.Want("license", 1)


BAD_OPTIONS = {
    "mem": [0, "0G", "-1G", 16, "16", "16Q", True, "9" * 19 + "P"],
    "gpu-share": [0, "0/4", "1/0", "5/4", -0.5, "half"],
    "gres": ["fpga:0", "fpga:-1", "fpga:1.5", "fpga=2", "fpga[", "fpga[x]", "f[a>b]", "a," * 17],
    "near": ["", "a,,b", {"a": 1}, "a\nb"],
    "wait": ["soon", -1],
    "max-distance": [9, "far"],
    "locality": ["nuam", 1],
    "bind": ["maybe"],
}


@pytest.mark.parametrize(("key", "value"), [(k, v) for k, bad in BAD_OPTIONS.items() for v in bad])
def test_a_bad_option_is_named(key, value):
    with pytest.raises(InputError, match=f"topo.{key}"):
        options.parse({key: value})


def resources(*entries):
    return {"resources": [{"type": "fpga", **entry} for entry in entries]}


BAD_TABLES = {
    "did you mean 'queue-policy'": {"queue_policy": "easy"},
    "sched-topo.queue-policy": {"queue-policy": "hard"},
    "sched-topo.reservation-depth": {"reservation-depth": 0},
    "sched-topo.reserve-cores": {"reserve-cores": "3-1"},
    "sched-topo.queues.a.locality": {"queues": {"a": {"locality": "near"}}},
    "sched-topo.topology[0].path": {"topology": [{"hosts": "a"}]},
    "sched-topo.resources[0].hosts": resources({"count": 1, "hosts": "a["}),
    "sched-topo.resources[0].count": resources({"count": -1}),
    "exactly one of": resources({"count": 2, "items": ["a"]}),
    "on one node twice": resources({"items": ["a", "a"]}),
    "both a plain count": resources({"items": ["a"]}, {"count": 2}),
    "may not hold a comma": resources({"items": ["a,b"]}),
    "is built in": resources({"type": "GPUS", "count": 1}),
    "both set FLUX_TOPO_A_B": resources({"type": "a-b", "count": 1}, {"type": "A_b", "count": 1}),
    "declared twice": {**resources({"count": 1}), "pools": [{"type": "fpga", "count": 1}]},
    "must be an array": {"pools": {"type": "a", "count": 1}},
}


@pytest.mark.parametrize(("message", "table"), BAD_TABLES.items())
def test_a_bad_table_names_the_key(message, table):
    with pytest.raises(InputError, match=re.escape(message)):
        config.parse(table)


def test_module_options_win_over_the_table():
    found = config.parse({"queue-policy": "fcfs"}, ["queue-policy=conservative", "mode=limited=8"])
    assert (found.queue_policy, found.queue_depth) == ("conservative", 8)


def test_digits_in_items_are_names():
    [declared] = config.parse(resources({"items": ["0", "1"]})).resources
    assert (declared.amount, [item.name for item in declared.items]) == (0, ["0", "1"])


def test_swarm_lists():
    apple, card = config.parse({}, ["generic-resources=apple=8, card=A,card=B"]).resources
    assert (apple.amount, [item.name for item in card.items]) == (8, ["A", "B"])


@pytest.mark.parametrize("terms", ["card=0,card=1", "card=1,card=A", "card=-1", "a=b=c", "card"])
def test_what_swarm_refuses(terms):
    with pytest.raises(InputError, match="generic-resources"):
        config.parse({}, [f"generic-resources={terms}"])


RESOURCE, QMANAGER = "sched-fluxion-resource", "sched-fluxion-qmanager"


@pytest.mark.parametrize(
    ("tables", "whole"),
    [
        *[({RESOURCE: {"match-policy": p}}, True) for p in ("lonodex", "hinodex", "firstnodex")],
        ({RESOURCE: {"policy": "policy=low node_exclusive=true"}}, True),
        ({RESOURCE: {"match-policy": "policy=low node_exclusive=false"}}, False),
        ({RESOURCE: {"match-policy": "lonode"}}, False),
        ({"modules": {RESOURCE: {"args": ["policy=lonodex"]}}}, True),
        ({RESOURCE: {"policy": "lonodex"}, "modules": {RESOURCE: {"args": ["policy=low"]}}}, False),
        ({RESOURCE: {"match-policy": "lonodex"}, "sched-topo": {"exclusive": False}}, False),
        ({RESOURCE: "junk", QMANAGER: {"queue-policy": ["junk"], "policy-params": 3}}, False),
    ],
)
def test_whole_nodes_under_fluxion_stay_whole(tables, whole):
    assert config.read(tables).rules_of("any").exclusive is whole


def test_our_options_and_queues_win_over_fluxion_s_table():
    tables = {RESOURCE: {"match-policy": "lonodex"}, QMANAGER: {"queue-policy": "fcfs"}}
    found = config.read(tables, ["exclusive=false", "queue-policy=easy"])
    assert (found.exclusive, found.queue_policy) == (False, "easy")
    found = config.read({**tables, "sched-topo": {"queues": {"debug": {"exclusive": False}}}})
    assert found.in_use("exclusive") == {"": True, "debug": False}


@pytest.mark.parametrize(
    ("theirs", "ours", "policies", "depth"),
    [
        ({}, {}, {"": "easy"}, 8),
        ({"queue-policy": "fcfs"}, {}, {"": "fcfs"}, 8),
        ({"queue-policy": "hybrid"}, {}, {"": "conservative"}, 64),
        ({"queue-policy": "hybrid"}, {"reservation-depth": 2}, {"": "conservative"}, 2),
        (
            {"queue-policy": "hybrid", "policy-params": {"reservation-depth": 9999}},
            {},
            {"": "conservative"},
            256,
        ),
        (
            {"queue-policy": "conservative", "queue-params": "queue-depth=5"},
            {},
            {"": "conservative"},
            5,
        ),
        ({"queue-policy-per-queue": "a:easy b:junk"}, {}, {"": "fcfs", "a": "easy"}, 8),
        (
            {"queue-policy": "easy", "queue-policy-per-queue": "a:fcfs b:fcfs"},
            {"queues": {"a": {"exclusive": True}, "b": {"queue-policy": "easy"}}},
            {"": "easy", "a": "fcfs"},
            8,
        ),
        ({"queue-policy-per-queue": "a:fcfs"}, {"queue-policy": "easy"}, {"": "easy"}, 8),
    ],
)
def test_fluxion_s_queue_policies_hold_where_we_are_silent(theirs, ours, policies, depth):
    found = config.read({QMANAGER: theirs, "sched-topo": ours})
    assert (found.in_use("queue_policy"), found.reservation_depth) == (policies, depth)
