"""Flux's data formats: examples, refusals, and Flux's own code as an oracle."""

import json
import random
import subprocess

import pytest
from rig import jobspec as make_jobspec
from support import needs_flux

from rlite import constraint, count, hostlist, idset, jobid, jobspec, rset
from rlite.errors import InputError


def flux_python(code, data):
    script = f"import json, sys\ndata = json.load(sys.stdin)\n{code}\nprint(json.dumps(result))"
    done = subprocess.run(
        ["flux", "python", "-c", script],
        input=json.dumps(data), capture_output=True, text=True, check=True,
    )  # fmt: skip
    return json.loads(done.stdout)


def random_sets(rng, number=200):
    for _ in range(number):
        size, density = rng.choice((5, 70, 700)), rng.random()
        yield [n for n in range(size) if rng.random() < density]


def random_hosts(rng):
    forms = ("n{}", "n{:03}", "r1n{}", "n{}-ib", "login")
    return [rng.choice(forms).format(rng.choice((rng.randrange(7, 13), 99, 100))) for _ in range(9)]


def test_idset_operations_agree_with_lists():
    rng = random.Random(1)
    for ids in random_sets(rng):
        bits, some = idset.of(ids), rng.randrange(len(ids) + 2)
        assert idset.members(idset.decode(idset.encode(bits))) == ids
        assert (idset.count(bits), idset.first(bits)) == (len(ids), min(ids, default=-1))
        assert idset.members(idset.lowest(bits, some)) == ids[:some]


@needs_flux
def test_idsets_and_job_ids_are_written_as_flux_writes_them():
    rng = random.Random(2)
    sets, ids = list(random_sets(rng)), [0, 57, 58, 2**64 - 1, rng.getrandbits(60)]
    code = """from flux.idset import IDset
from flux.job import JobID
result = [str(IDset(s)) for s in data[0]], [JobID(n).f58plain for n in data[1]]"""
    assert flux_python(code, [sets, ids]) == [
        [idset.encode(idset.of(s)) for s in sets],
        [jobid.f58(n, "f") for n in ids],
    ]


@needs_flux
def test_flux_reads_our_hostlists_and_we_read_its():
    rng = random.Random(3)
    lists = [random_hosts(rng) for _ in range(300)]
    code = """from flux.hostlist import Hostlist
result = [[list(Hostlist(ours)), str(Hostlist(hosts))] for hosts, ours in data]"""
    answers = flux_python(code, [[hosts, hostlist.compress(hosts)] for hosts in lists])
    assert [read for read, _ in answers] == lists
    assert [hostlist.expand(theirs) for _, theirs in answers] == lists


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("", []),
        ("a,b,a", ["a", "b", "a"]),
        ("n[08-10]x", ["n08x", "n09x", "n10x"]),
        ("n[1,1,0]", ["n1", "n1", "n0"]),
        ("n[099,12,011]", ["n099", "n12", "n011"]),
    ],
)
def test_hostlists(text, hosts):
    assert hostlist.expand(text) == hosts


def test_the_by_rank_update():
    node = {"NUMANode": 2, "Package": 2, "Core": 16, "PU": 32, "GPU": 2}
    node.update(coreids="0-15", cpuset="0-31")
    found = rset.decode({"resources": {"0": node}, "up": "0"})
    assert (found.nnodes, found.ncores, found.ngpus) == (1, 16, 2)


@needs_flux
def test_r_round_trips_through_flux():
    command = "flux R encode -r 0-2,7 -c 0-3,9 -g 1 -H a[0-2],b -p fast:1-2"
    theirs = json.loads(subprocess.check_output(command.split()))
    ours = rset.encode(rset.decode(theirs))
    assert ours == theirs
    short = subprocess.check_output(
        ["flux", "R", "decode", "--short"], input=json.dumps(ours), text=True
    )
    assert rset.summary(ours["execution"]["R_lite"]) == short.strip()


def random_constraint(rng, depth=0):
    if depth < 3 and rng.random() < 0.6:
        operator = rng.choice(("and", "or", "not"))
        # Flux's Python reads only the first operand of `not`.
        operands = 1 if operator == "not" else rng.randint(1, 3)
        return {operator: [random_constraint(rng, depth + 1) for _ in range(operands)]}
    return rng.choice(
        (
            {"properties": rng.sample(["a", "b", "^a", "^b"], rng.randint(1, 2))},
            {"hostlist": [f"n[{rng.randrange(4)}-{rng.randrange(4, 9)}]"]},
            {"ranks": [f"{rng.randrange(4)}-{rng.randrange(4, 9)}"]},
        )
    )


@needs_flux
def test_constraints_select_what_flux_selects():
    rng, hosts = random.Random(4), {n: f"n{n}" for n in range(8)}
    resources = rset.ResourceSet([rset.Group(255, 1)], hosts, {"a": 0b1111, "b": 0b1010101})
    cases = [random_constraint(rng) for _ in range(300)]
    code = """from flux.resource import ResourceSet
result = [str(ResourceSet(data[0]).copy_constraint(c).ranks) for c in data[1]]"""
    by_host = {host: [rank] for rank, host in hosts.items()}
    assert flux_python(code, [rset.encode(resources), cases]) == [
        idset.encode(constraint.evaluate(constraint.parse(c), 255, resources.properties, by_host))
        for c in cases
    ]


def test_not_negates_the_and_of_its_operands():
    both = constraint.parse({"not": [{"ranks": ["0-1"]}, {"ranks": ["1-2"]}]})
    assert constraint.evaluate(both, 0b1111, {}, {}) == 0b1101


@pytest.mark.parametrize(
    ("value", "amounts"),
    [
        (3, [3]),
        ({"min": 2, "max": 9, "operator": "+", "operand": 3}, [2, 5, 8]),
        ("2-20:2:^", [2, 4, 16]),
        ("18+", [18, 19, 20]),
        ("1,4-5", [1, 4, 5]),
    ],
)
def test_counts(value, amounts):
    parsed = count.parse(value, "node")
    assert sorted({parsed.up_to(n) for n in range(21)} - {0}) == amounts


def vertex(kind, amount=1, *inside, **more):
    return {"type": kind, "count": amount, **({"with": list(inside)} if inside else {}), **more}


def test_a_slot_around_a_node_is_that_many_nodes():
    found = jobspec.resources([vertex("slot", 3, vertex("node", 1, vertex("core", 2)))])
    assert (found.nodes.least, found.slots.least, found.cores) == (3, 1, 2)


def test_version_1():
    spec = make_jobspec(n=2, c=3, g=4, nodes=5, exclusive=True, time=60)
    found = jobspec.resources(spec["resources"])
    assert (found.nodes.least, found.slots.least, *found[2:5]) == (5, 2, 3, 4, True)
    assert jobspec.duration(spec) == 60


def nested(levels, wrap, value):
    for _ in range(levels):
        value = wrap(value)
    return value


REFUSALS = [
    (idset.decode, "3-1", "backwards"),
    (idset.decode, "1,,2", "bad idset"),
    (idset.decode, "0-99999999999", "largest id"),
    (idset.decode, 7, "must be a string"),
    (hostlist.expand, "n[1-", "bad hostlist"),
    (hostlist.expand, "n[0-99999999999]", "more than"),
    (rset.decode, {"version": 2}, "version"),
    (rset.decode, {"version": 1}, "execution"),
    (rset.decode, {"version": 1, "execution": {"R_lite": [7]}}, "wrong type"),
    (constraint.parse, {"propertys": []}, "did you mean 'properties'"),
    (constraint.parse, nested(5000, lambda c: {"not": [c]}, {}), "nested"),
    (constraint.parse, {"ranks": ["0"] * 30000}, "terms"),
    (jobspec.resources, [], "list of resources"),
    (jobspec.resources, [vertex("core")], "no slot"),
    (jobspec.resources, [vertex("slot", 1, vertex("gpu"))], "no core"),
    (jobspec.resources, [vertex("slot", True, vertex("core"))], "slot count"),
    (jobspec.resources, [vertex("slot", {"min": 3, "max": 2})], "below min"),
    (jobspec.resources, [vertex("slot", "1-9:1:*")], "never grows"),
    (jobspec.resources, [nested(5000, lambda v: vertex("x", 1, v), vertex("core"))], "nested"),
    (jobspec.duration, make_jobspec(time=-1), "duration"),
    (jobspec.duration, make_jobspec(time=float("nan")), "duration"),
]


@pytest.mark.parametrize("case", range(len(REFUSALS)))
def test_refusals(case):
    read, value, message = REFUSALS[case]
    with pytest.raises(InputError, match=message):
        read(value)
