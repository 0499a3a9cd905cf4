"""What any user can hand to the scheduler: limits in bytes, and no control characters."""

import json
import random
import subprocess
import tracemalloc

import pytest
from support import ROOT, needs_flux

from fluxsched_py import config, options
from rlite import constraint, hostlist, idset, jobspec, rset
from rlite.errors import InputError, printable, quote, unknown

NODES = 16384
ALL = (1 << NODES) - 1
RANKS_OF_HOST = {f"n{rank}": [rank] for rank in range(NODES)}
ESCAPE = "\x1b[2J\x9b\x07\n\u202e\udc80"


def select(document, ranks_of_host=RANKS_OF_HOST):
    return constraint.evaluate(constraint.parse(document), ALL, {}, ranks_of_host)


def slot_with(**vertex):
    inside = [{"type": "core", "count": 1}, {"type": "fpga", "count": 1, **vertex}]
    return [{"type": "slot", "count": 1, "with": inside}]


def fpgas(*entries):
    return {"resources": [{"type": "fpga", **entry} for entry in entries]}


def r_with(**execution):
    r_lite = [{"rank": "0", "children": {"core": "0"}}]
    return {"version": 1, "execution": {"R_lite": r_lite, **execution}}


TOO_MUCH = {
    "prefix": (select, {"hostlist": ["a" * 16000 + "[0-65535]"]}, "255 characters"),
    "suffix": (select, {"hostlist": ["[0-65535]" + "a" * 16000]}, "255 characters"),
    "both": (hostlist.expand, "a" * 200 + "[0-65535]" + "a" * 200, "255 characters"),
    "plain name": (hostlist.expand, "a" * 256, "255 characters"),
    "all names": (hostlist.expand, "a" * 200 + "[0-999999]", "32 MiB"),
    "plain names": (lambda text: hostlist.expand(text, 2), "a,b,c", "more than 2 hosts"),
    "hostlist text": (hostlist.expand, "a," * (3 << 20), "limit of 4194304 characters"),
    "idset text": (idset.decode, "1," * (3 << 20), "limit of 4194304 characters"),
    "constraint text": (constraint.parse, {"properties": ["a" * 600_000] * 2}, "1048576 char"),
    "ranges of ranks": (constraint.parse, {"ranks": ["1," * 20_000 + "1"]}, "20000 terms"),
    "brackets": (constraint.parse, {"hostlist": ["n[1]"] * 3000}, "20000 terms"),
    "hosts": (select, {"or": [{"hostlist": ["x[0-999]"]}] * 66}, "65536 hosts"),
    "ranks of one host": (
        lambda document: select(document, {"h": list(range(NODES))}),
        {"hostlist": ["h"] * 10_000},
        "65536 hosts",
    ),
    "type": (jobspec.resources, slot_with(type="x" * 256), "at most 255"),
    "unit": (jobspec.resources, slot_with(unit="x" * 256), "at most 255"),
    "count": (jobspec.resources, slot_with(count="1," * 3000 + "1"), "limit of 4096"),
    "nodelist": (rset.decode, r_with(nodelist=["n[0-9999]"] * 10_000), "more hosts"),
    "option list": (options.parse, {"near": ["a"] * 100_000}, "at most 16"),
    "glob": (options.parse, {"gpu-model": "[" * 256}, "limit of 255"),
    "glob range": (options.parse, {"near": "[a-\uffdc]"}, "ASCII"),
    "huge number": (options.parse, {"mem": 1 << 100_000}, "1 to 1024"),
    "huge flag": (options.parse, {"bind": 1 << 100_000}, "more than 60 digits"),
    "attributes": (
        config.parse,
        fpgas({"count": 1, "attributes": {f"k{n}": 1 for n in range(65)}}),
        "more than 64 keys",
    ),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_too_much_is_refused_in_little_memory_and_the_limit_is_named(case):
    read, value, message = TOO_MUCH[case]
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message) as refusal:
            read(value)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
    assert len(str(refusal.value)) < 200


def test_a_config_has_one_limit_for_all_its_hosts_and_items():
    with pytest.raises(InputError, match=r"resources\[1\].hosts: .* 1048576 hosts"):
        config.parse(fpgas(*[{"count": 1, "hosts": f"{rack}[1-600000]"} for rack in "ab"]))
    with pytest.raises(InputError, match="more than 1048576 items"):
        config.parse(fpgas(*[{"count": 4096, "numa": 0}] * 257))


def test_entries_with_equal_hostlists_share_one_set():
    entries = [{"items": [f"f{n}"], "hosts": "n[0-9999]"} for n in range(4096)]
    assert len({id(entry.hosts) for entry in config.parse(fpgas(*entries)).resources}) == 1


@pytest.mark.parametrize("hosts", [{"hosts": "n[1-2]"}, {"hosts": "n[0-1]"}, {}])
def test_an_item_may_recur_only_on_other_hosts(hosts):
    first = {"items": ["a"], "hosts": "n[0-1]"}
    assert len(config.parse(fpgas(first, {"items": ["a"], "hosts": "n2"})).resources) == 2
    with pytest.raises(InputError, match="on one node twice"):
        config.parse(fpgas(first, {"items": ["a"], **hosts}))


def test_an_item_overrides_the_place_and_attributes_of_its_entry():
    own = {"name": "b", "pci": "3B:00.0", "attributes": {"model": "new", "fast": True}}
    entry = {"numa": 1, "attributes": {"model": "old", "memory": "8G"}, "items": ["a", own]}
    assert config.parse(fpgas(entry)).resources[0].items == (
        ("a", 1, "", (("memory", "8G"), ("model", "old"))),
        ("b", None, "0000:3b:00.0", (("fast", "true"), ("memory", "8G"), ("model", "new"))),
    )


def test_every_other_node_can_be_named_in_each_usual_way():
    odd = range(1, NODES, 2)
    hosts = [f"n{rank}" for rank in odd]
    for document in (
        {"hostlist": hosts},
        {"hostlist": [",".join(hosts)]},
        {"hostlist": [hostlist.compress(hosts)]},
        {"ranks": [str(rank) for rank in odd]},
        {"ranks": [",".join(map(str, odd))]},
    ):
        assert idset.members(select(document)) == list(odd)


def test_operands_are_each_read_on_their_own():
    assert select({"ranks": ["[0-1]", "", "5", "7-8"]}) == 0b110100011
    assert select({"hostlist": ["n[0-1]", "", "n5 n7", "n8"]}) == 0b110100011
    with pytest.raises(InputError, match="bad hostlist"):
        select({"hostlist": ["n[1", "2]"]})


def test_one_host_is_looked_up_without_a_walk_over_the_cluster():
    class NoWalk(dict):
        __iter__ = keys = values = items = None

    assert select({"hostlist": ["n9000"]}, NoWalk(RANKS_OF_HOST)) == 1 << 9000


def test_ranges_that_overlap_in_any_order():
    rng = random.Random(1)
    for _ in range(200):
        pairs = [(a := rng.randrange(90), a + rng.randrange(5)) for _ in range(rng.randint(1, 30))]
        found = idset.decode(",".join(f"{a}-{b}" for a, b in pairs))
        assert idset.members(found) == sorted({n for a, b in pairs for n in range(a, b + 1)})


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("a, [1-2]", ["a", "1", "2"]),
        ("a,,b c[0-1]x\td[ 7 ,09]", ["a", "b", "c0x", "c1x", "d7", "d09"]),
        ("a[1],[2]b", ["a1", "2b"]),
    ],
)
def test_names_between_brackets(text, hosts):
    assert hostlist.expand(text, len(hosts)) == hosts


@pytest.mark.parametrize("text", ["a[1][2]", "a[1]b[2]", "a[]", "a]", "a[[1]]", "a[2-1]", "a[x]"])
def test_bad_brackets(text):
    with pytest.raises(InputError, match="bad hostlist"):
        hostlist.expand(text)


WITH_ESCAPES = {
    "type": (jobspec.resources, slot_with(type=ESCAPE)),
    "type with a bad count": (jobspec.resources, slot_with(type=ESCAPE, count=0)),
    "unit": (jobspec.resources, slot_with(unit=ESCAPE)),
    "count": (jobspec.resources, slot_with(count=ESCAPE)),
    "operator": (constraint.parse, {ESCAPE: []}),
    "ranks": (select, {"ranks": ["\x1c3-1\x85"]}),
    "hostlist": (select, {"hostlist": [ESCAPE]}),
    "option": (options.parse, {ESCAPE: 1}),
    "value": (options.parse, {"gres": ESCAPE}),
    "queue": (config.parse, {"queues": {ESCAPE: {"wait": "x"}}}),
    "attribute": (config.parse, fpgas({"count": 1, "attributes": {ESCAPE: 1}})),
    "swarm": (lambda term: config.parse({}, [term]), f"generic-resources={ESCAPE}=1"),
}


@pytest.mark.parametrize("case", WITH_ESCAPES)
def test_a_refusal_has_no_control_characters(case):
    read, value = WITH_ESCAPES[case]
    with pytest.raises(InputError) as refusal:
        read(value)
    assert str(refusal.value).isprintable()


def test_control_characters_are_spelled_out_and_letters_are_kept():
    spelled = r"\x1b[2J\x9b\x07\n\u202e\udc80"
    assert printable("é" + ESCAPE) == str(InputError("é" + ESCAPE)) == "é" + spelled
    assert quote(ESCAPE) == f"'{spelled}'"
    assert f"(known: {spelled})" in unknown("property", "a", [ESCAPE])


@needs_flux
def test_requests_are_measured_before_they_are_parsed():
    script = """
import json, sys
from fluxsched_py.broker import wire
def answer(value):
    try:
        return list(wire.decode(json.dumps(value).encode()))
    except ValueError as error:
        return str(error)
values = [{"a": '\\\\",[' * 400_000}, {"a": [[]] * 200_000}, {"a": [""] * 600_000}]
values += [{"a": "x" * 5_000_000}, []]
print(json.dumps([*map(answer, values), wire.printable("\\x1b\\0" + "x" * 2000)]))
"""
    found = subprocess.check_output(["flux", "python", "-c", script], cwd=ROOT)
    assert json.loads(found) == [
        ["a"],
        "the request has more than 250000 values",
        "the request has more than 250000 values",
        "the request is larger than the limit of 4 MiB",
        "the request is not a JSON object",
        r"\x1b\x00".ljust(1021, "x") + "...",
    ]
