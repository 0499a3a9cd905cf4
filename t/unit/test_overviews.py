"""What `flux topo status` and `metrics` make of an engine's answers."""

import json
import random
from xml.etree import ElementTree

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families
from rig import machine, network
from views import HOSTILE, census_of, texts

from fluxsched_py.cli.commands.metrics import command as metrics
from fluxsched_py.cli.commands.metrics import families as metric_families
from fluxsched_py.cli.drawing import cluster as cluster_drawing
from fluxsched_py.cli.instance import census
from fluxsched_py.engine import report
from fluxsched_py.engine.model.ranks import BLOCK
from rlite.errors import InputError

NODE = machine([4, 4], gpus=[0, 1])


def busy(r, seed, jobs):
    rng = random.Random(seed)
    shapes = [{"c": 4}, {"c": 3, "g": 1}, {"gpu_share": "1/4"}, {"mem": "3G"}, {"n": 5, "c": 2}]
    for _ in range(jobs):
        r.submit(**rng.choice(shapes))


@pytest.mark.parametrize("seed", range(5))
def test_the_nodes_add_up_to_what_jobs_were_given_and_the_index_counts(rig, seed):
    r = rig(*[NODE] * 6, *[machine([2, 2])] * 2)
    r.drain(1, ("gpu", "0"))
    busy(r, seed, 16)
    r.up("2", False)
    nodes = census_of(r)
    sums, totals = nodes.sums(nodes.hosts), r.ask(report.totals)
    usages = [start.placement.usage for start in r.started.values()]
    assert sums["cores"]["used"] == sum(usage.cores for usage in usages)
    assert sums["gpus"]["used"] == sum(usage.gpus for usage in usages)
    assert (sums["cores"]["total"], sums["gpus"]["total"]) == (56, 12)
    assert sums["stranded_gpus"] == totals.stranded_gpus
    assert sums["unusable_gpus"] == pytest.approx(totals.unusable_gpus, abs=0.01)
    groups = r.ask(report.cluster_status)["groups"]
    assert sums["cores"]["free"] == sum(group["cores"]["free"] for group in groups)


def test_no_memory_is_free_on_a_node_that_is_held_whole(rig):
    r = rig(*[NODE] * 5, resources=[{"type": "fpga", "count": 2}])
    r.hold(0, "0-7", "0-1")
    r.hold(1, "0-3", "0")
    r.hold(1, "4-7", "1")
    r.submit(nodes=1, exclusive=True, requires={"ranks": ["2"]})
    r.submit(nodes=1, exclusive=True, mem="1G", requires={"ranks": ["3"]})
    r.submit(mem="1G", requires={"ranks": ["4"]})
    for _ in ("as started", "as recovered"):
        nodes = census_of(r)
        each, states = nodes.states[0].memory, [nodes.states[rank] for rank in range(5)]
        assert [state.free_memory for state in states] == [0, each, 0, 0, each - 1024]
        assert [state.equipment[0][1] for state in states] == [0, 2, 0, 0, 2]
        [group] = r.ask(report.cluster_status)["groups"]
        used = 3 * each + 1024
        assert group["memory_mib"] == {"free": 5 * each - used, "used": used, "total": 5 * each}
        r.reload()


def test_the_nodes_with_stranded_gpus_are_named(rig):
    r = rig(*[NODE] * 5)
    for rank, cores, gpus in ((1, "0-3", ""), (2, "0-7", ""), (3, "0-3", "0"), (4, "1-4", "")):
        r.hold(rank, cores, gpus)
    [group] = r.ask(report.cluster_status)["groups"]
    assert (group["stranded_gpus"], group["stranded_hosts"]) == (3, "n[1-2]")


def test_a_queue_has_the_nodes_that_flux_gives_it(rig):
    r = rig(*[NODE] * 6, properties={"big": "0-3", "old": "2-4"})
    queues = {
        "new": {"requires": ["big", "^old"]},
        "quick": {"parent": "new"},
        "old": {"requires": ["old"]},
        "none": {"requires": ["missing"]},
    }
    found = {group.name: group.ranks for group in census_of(r, queues).by("queue")}
    assert found == {
        "new": [0, 1], "quick": [0, 1], "old": [2, 3, 4], "none": [], "(no queue)": [5]
    }  # fmt: skip


def test_switches_and_properties_are_joined_across_pages(rig):
    size = BLOCK + 8
    wiring = network([[BLOCK - 2, 4], [4]], ranks=range(size - 1, -1, -1))
    r = rig(*[NODE] * size, network=wiring, properties={"p": f"{BLOCK - 1}-{BLOCK}"})
    nodes = census_of(r, {"q": {"requires": ["p"]}})
    assert nodes.by("queue")[0].ranks == [BLOCK - 1, BLOCK]
    assert [(g.name, nodes.hostlist(g.ranks)) for g in nodes.by("switch")] == [
        ("s00", f"n[10-{size - 1}]"), ("s01", "n[6-9]"), ("s10", "n[2-5]"), ("(no leaf)", "n[0-1]")
    ]  # fmt: skip
    assert [len(group.ranks) for group in nodes.by("spine")] == [BLOCK + 2, 4, 2]
    with pytest.raises(InputError, match="did you mean 'spine'"):
        nodes.by("spin")


@pytest.mark.parametrize(
    ("question", "arguments"),
    [
        (report.node_page, [0]),
        (report.cluster_status, []),
        (report.activity, []),
        (report.running_page, [None, None]),
        (report.promises, [0, None]),
    ],
)
def test_answers_come_in_slices(rig, question, arguments):
    r = rig(*[machine([16, 16], gpus=[0, 1])] * 600, work=200)
    for rank in range(600):
        r.hold(rank, cores=f"{rank % 16},{16 + rank // 40}", time=100 + rank)
    r.enqueue(nodes=600, exclusive=True, time=10)
    for number in range(3000):
        r.enqueue(c=32, time=9000, mem=f"{1 + number % 300}M")
    r.run()
    r.engine.inquire("ticket", question, *arguments)
    slices = []
    while "ticket" not in r.answers:
        slices.append(r.slice())
    assert len(slices) > 4
    assert max(slices) < 1000


def test_a_long_hostlist_is_cut_and_counted():
    hosts = "n[" + ",".join(str(n) for n in range(0, 2000, 2)) + "]"
    shown, rest = census.some_of(hosts, 30).removesuffix(" more").split(" and ")
    assert len(shown) <= 30
    assert hosts.startswith(shown[:-1])
    assert shown.count(",") + 1 + int(rest) == 1000


@pytest.mark.parametrize("size", [1, 16, 128, 129, 4096])
def test_the_picture_has_every_node_on_the_page_and_none_under_another(rig, size):
    wiring = network([[32] * 8] * 16) if size > 16 else None
    nodes = census_of(rig(*[NODE] * size, network=wiring))
    root = ElementTree.fromstring(cluster_drawing.draw(nodes, nodes.domains() or nodes.by("queue")))
    tiles = [it for it in root if "cores and 2/2 GPUs free" in it.findtext("{*}title", "")]
    boxes = [it if it.get("x") else it[0] for it in tiles]
    [(width, height)] = {(int(it.get("width")), int(it.get("height"))) for it in boxes}
    corners = [(int(it.get("x")), int(it.get("y"))) for it in boxes]
    pixels = {(x + a, y + b) for x, y in corners for a in range(width) for b in range(height)}
    assert len(pixels) == size * width * height
    assert width >= 9
    assert max(x for x, _ in pixels) < int(root.get("width")) <= 2000
    assert max(y for _, y in pixels) < int(root.get("height")) <= 1400


def test_the_picture_counts_nodes_by_what_is_amiss(rig):
    r = rig(*[NODE] * 200)
    for rank, cores, gpus in ((0, "0", ""), (1, "0-3", ""), (2, "0-7", "0-1"), (3, "1-6", "")):
        r.hold(rank, cores, gpus)
    r.drain(4, ("gpu", "1"))
    r.up("5-6", False)
    nodes = census_of(r)
    assert set(texts(cluster_drawing.draw(nodes, nodes.by("queue")))) >= {
        "200 nodes: 4 in use, 194 idle, 2 down or drained",
        "idle (193)", "up to half in use (1)", "over half in use (1)", "stranded GPUs (1)",
        "all cores or all GPUs in use (1)", "drained device (1)", "down or drained (2)",
    }  # fmt: skip


def samples(r, nodes):
    activity = {**json.loads(json.dumps(r.ask(report.activity))), "stats": None}
    text = generate_latest(metrics.Reading(metric_families.read(nodes, activity))).decode()
    families = text_string_to_metric_families(text)
    return {(s.name, *sorted(s.labels.values())): s.value for it in families for s in it.samples}


def test_names_stay_text(rig):
    r = rig(NODE)
    r.inventory.hosts[0] = HOSTILE
    r.drain(0, ("gpu", "0"))
    nodes, shown = census_of(r, {HOSTILE: {}}), HOSTILE.replace("\x1b", "\\x1b")
    assert shown in texts(cluster_drawing.draw(nodes, nodes.by("queue")))
    found = samples(r, nodes)
    assert found["flux_topo_drained_devices", shown, "gpu:0"] == 1
    assert found["flux_topo_queue_nodes", shown, "idle"] == 1


def test_every_gpu_is_free_used_or_unavailable(rig):
    r = rig(*[NODE] * 3)
    r.hold(0, "0", "0")
    r.up("0", False)
    r.drain(1, ("gpu", "0"))
    r.submit(gpu_share="1/4")
    found = samples(r, census_of(r))
    states = [found["flux_topo_gpus", state] for state in ("free", "used", "unavailable")]
    assert states == [2.75, 1.25, 2]


def test_waits_are_counted_by_queue_and_by_the_reason_of_the_first_of_their_kind(rig):
    r = rig(NODE, pools=[{"type": "licence", "count": 1}])
    r.submit(g=2, gres="licence")
    r.submit(g=1, queue="a")
    r.run(50)
    for _ in range(2000):
        r.enqueue(g=1, queue="a")
    r.enqueue(gres="licence", queue="b")
    r.enqueue(priority=0)
    r.run(10)
    assert r.ask(report.activity)["waits"] == [
        {"queue": "a", "reason": "too few GPUs", "jobs": 2001, "longest": 60},
        {"queue": "b", "reason": "too few licence", "jobs": 1, "longest": 10},
    ]


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("9000", ("127.0.0.1", 9000)),
        (":9000", ("127.0.0.1", 9000)),
        ("0.0.0.0:80", ("0.0.0.0", 80)),
        ("[::1]:0", ("::1", 0)),
        ("head.example:65535", ("head.example", 65535)),
    ],
)
def test_addresses(text, address):
    assert metrics.address(text) == address


@pytest.mark.parametrize(
    "text", ["", "head", "head:", "65536", "-1", "::1", "[::1", "http://a:1", "a:1/b", "a..b:1"]
)
def test_bad_addresses(text):
    with pytest.raises(InputError, match="--listen takes PORT"):
        metrics.address(text)
