"""flux topo network, its import, and the other commands that read a network, with no Flux."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import ROOT

from fluxsched_py.cli.main import main
from fluxsched_py.config import Config
from fluxsched_py.network.formats import ibnetdiscover
from fluxsched_py.sim import cluster
from fluxsched_py.topology import models
from rlite import hostlist

FABRICS = ROOT.parent / "shared" / "fabrics"
needs_fabrics = pytest.mark.skipif(not FABRICS.is_dir(), reason="../shared/fabrics IS MISSING")

TREE = (
    "SwitchName=a Nodes=g[1,3,5,7]\nSwitchName=b Nodes=g[2,4,6,10]\nSwitchName=top Switches=a,b\n"
)
YAML = """---
- topology: racks
  block:
    block_sizes: [2, 4]
    blocks:
      - {block: b1, nodes: "g[1,3]"}
      - {block: b2, nodes: "g[5,7]"}
- topology: switches
  cluster_default: true
  tree:
    switches:
      - switch: a
        nodes: g[1,3,5,7]
      - switch: b
        nodes: g[2,4,6,10]
        children: a
      - switch: top
        children: a,b
- topology: none
  flat: true
"""


@pytest.fixture
def topo(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    monkeypatch.chdir(tmp_path)
    Path("tree.conf").write_text(TREE)
    Path("site.toml").write_text('[[sched-topo.network]]\npath = "tree.conf"\n')

    def run(*words, status=0):
        assert main([str(word) for word in words]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in words and out else out + err

    return run


def imported(topo, path, *options):
    """The hosts by path, and the notes."""
    answer = topo("network", "import", path, "--json", *options)
    Path("imported.conf").write_text(answer["conf"])
    groups = topo("network", "imported.conf", "--json")["groups"]
    return {"/".join(group["path"]): group["hosts"] for group in groups}, answer["notes"]


def counts(status):
    """How many domains each level has, and then how many nodes."""
    depths = range(1, len(status["levels"]) + 1)
    domains = [len({tuple(group["path"][:n]) for group in status["groups"]}) for n in depths]
    return [*domains, sum(group["nodes"] for group in status["groups"])]


def ports(*cables):
    """`ibnetdiscover -p` for pairs of descriptions. Those of switches begin with a capital S."""
    guids, lines = {}, []
    for number, cable in enumerate(cables):
        ends = [
            f"SW 1 {number} 0x{guids.setdefault(end, len(guids)):016x}"
            if end.startswith("S")
            else f"CA 1 1 0x{number + 1000:016x}"
            for end in cable
        ]
        lines.append(f"{ends[0]} 4x EDR - {ends[1]} ( '{cable[0]}' - '{cable[1]}' )\n")
    Path("ports").write_text("".join(lines))
    return "ports"


CONFS = {
    "tara.conf": ("spine leaf", [1, 4, 10]),
    "azure-tree.conf": ("spine leaf", [1, 5, 16]),
    "azure-nvl72-block.conf": ("block", [4, 72]),
    "topograph-tree.conf": ("level3 spine leaf", [1, 6, 12, 96]),
    "topograph-block.conf": ("block32 block16 block", [3, 6, 12, 96]),
    "slurm-unbalanced-10000.conf": ("level4 level3 spine leaf", [1, 14, 26, 500, 10000]),
}
# Switches and adapter ports; then the domains of each level, and the hosts.
CABLES = {
    "dgx-rails.ibnetdiscover": (40, 582, [1, 8, 121]),
    "avakas.ibnetdiscover-ports": (25, 281, [1, 16, 281]),
    "plafrim.ibnetdiscover-ports": (9, 125, [1, 4, 7, 125]),
    "exporter.ibnetdiscover-ports": (4, 3, [2, 2, 3]),
}


@needs_fabrics
def test_no_real_file_is_left_out():
    assert {path.name for path in FABRICS.iterdir()} == {*CONFS, *CABLES, "SOURCES.md"}


@needs_fabrics
@pytest.mark.parametrize("name", CONFS)
def test_real_confs(topo, name):
    status = topo("network", FABRICS / name, "--json")
    assert (" ".join(status["levels"]), counts(status), status["notes"]) == (*CONFS[name], [])


@needs_fabrics
def test_real_blocks_and_switches_together(topo):
    status = topo("network", *FABRICS.glob("topograph-*.conf"), "--json")
    assert " ".join(status["levels"]) == "level3 block32 spine block16 leaf block"
    assert (counts(status), status["notes"]) == ([1, 3, 6, 6, 12, 12, 96], [])


@needs_fabrics
@pytest.mark.parametrize("name", CABLES)
def test_real_cables(topo, name):
    cables = ibnetdiscover.read((FABRICS / name).read_text())
    imported(topo, FABRICS / name)
    found = counts(topo("network", "imported.conf", "--json"))
    assert (len(cables.switches), len(cables.adapters), found) == CABLES[name]
    assert cables.damaged == []


@needs_fabrics
def test_each_rack_of_the_real_rail_fabric_is_one_leaf(topo):
    groups, notes = imported(topo, FABRICS / "dgx-rails.ibnetdiscover")
    hosts = [[h for h in hostlist.expand(some) if "dgx" in h] for some in groups.values()]
    assert sum(map(len, hosts)) == 119
    assert [len({host[:3] for host in some}) for some in hosts] == [1] * 8
    assert notes[1].endswith(f"{40 + 69 + 3} adapter ports")  # the last three are localhost


def test_the_usual_form_with_its_traps(topo):
    Path("fabric").write_text(
        "src/query_smp.c:197; umad (DR path slid 0; dlid 0; 0,1,9 Attr 0x11:0) bad status 110\n"
        'Switch\t36 "S-01"\t\t# "leaf #1 \x1b[2J" enhanced port 0 lid 1 lmc 0\n'
        '[1]\t"H-11"[1](11) \t\t# "n1 mlx5_0" lid 5 4xEDR\n'
        '[2][ext 2]\t"H-12"[1](12) \t\t# "n2 HCA-1" lid 6 4xEDR\n'
        '[3]\t"H-13"[1](13) \t\t# "MT4119 ConnectX5   Mellanox Technologies" lid 7 4xEDR\n'
        '[4]\t"H-14"[1](14) \t\t# "localhost HCA-1" lid 8 4xEDR\n'
        '[5]\t"S-01"[6]\t\t# "leaf #1" lid 1 4xEDR\n'
        '[7]\t"S-0\n'
        'Ca\t1 "H-15"\t\t# "n3 hfi1_0"\n'
        '[1](15) \t"S-01"[8]\t\t# lid 9 lmc 0 "leaf #1" lid 1 4xEDR\n'
    )
    groups, notes = imported(topo, "fabric")
    assert groups == {"leaf0": "n[1-3]"}
    assert "2 adapter ports" in notes[1] and notes[2].endswith("from line 8")
    assert "\x1b" not in topo("network", "import", "fabric")


def test_rails_with_a_missing_one_and_a_stray_cable(topo):
    cables = [(f"n{n} HCA-{r}", f"S{n // 4}{r}") for n in range(8) for r in range(3)]
    cables.remove(("n1 HCA-0", "S00"))
    cables[-1] = ("n7 HCA-2", "S02")
    cables += [(f"S{unit}{r}", f"Spine{r}") for unit in range(2) for r in range(3)]
    assert imported(topo, ports(*cables))[0] == {"spine0/leaf0": "n[0-3]", "spine0/leaf1": "n[4-7]"}


def test_a_host_on_two_leaves_does_not_join_them(topo):
    cables = [(f"n{n} HCA-1", f"S{n // 2}") for n in range(4)]
    groups, _ = imported(topo, ports(*cables, ("x HCA-1", "S0"), ("x HCA-2", "S1"), ("S0", "S1")))
    assert groups == {"spine0/leaf0": "n[0-1],x", "spine0/leaf1": "n[2-3]"}


def test_storage_on_a_spine_can_be_left_out(topo):
    cables = [(f"n{n} HCA-1", f"S{n}") for n in range(4)] + [("disk HCA-1", "Sa")]
    cables += [("S0", "Sa"), ("S1", "Sa"), ("S2", "Sb"), ("S3", "Sb"), ("Sa", "Sc"), ("Sb", "Sc")]
    groups, notes = imported(topo, ports(*cables), "--hosts", "n[0-4]")
    assert list(groups) == [f"level3-0/spine{n // 2}/leaf{n}" for n in range(4)]
    assert notes[-1] == "not on the fabric: 1 host: n4"


def test_topology_yaml(topo):
    Path("topology.yaml").write_text(YAML)
    groups, notes = imported(topo, "topology.yaml")
    assert groups == {"top/a": "g[1,3,5,7]", "top/b": "g[2,4,6,10]"}
    assert "racks (block), none (flat)" in notes[0] and "children are dropped" in notes[1]
    groups, _ = imported(topo, "topology.yaml", "--topology", "racks", "--topology", "switches")
    assert list(groups) == ["top/a/block4-0/b1", "top/a/block4-0/b2", "top/b//"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (YAML, ["--topology", "none"], "is flat, not a tree or blocks"),
        (YAML, ["--topology", "rack"], "did you mean 'racks'"),
        (YAML.replace("a,b", "a,c"), [], "switches.tree.switches[2]: switch 'top' has an unknown"),
        (YAML.replace("children: a,b", "childs: a,b"), [], "did you mean 'children'"),
        (YAML.replace("switch: a", "switch: a Nodes=x"), [], "without"),
        (YAML.replace("switch: a", "switch: [a]"), [], "must be text"),
        ("topology: one", [], "a list of topologies"),
        (TREE, [], "neither ibnetdiscover's output nor topology.yaml"),
        ('Switch 36 "S-01" # "alone"', [], "none of its 0 adapters"),
    ],
)
def test_what_cannot_be_imported(topo, text, options, message):
    Path("input").write_text(text)
    said = topo("network", "import", "input", *options, status=1)
    assert said.startswith("flux-topo: input: ") and message in said


@pytest.mark.parametrize(
    ("described", "hosts", "expected"),
    [
        ("g1.lab g2", "g[1-2]", "g[1-2]"),
        ("g1.lab g2", "g[1-2].lab", "g[1-2].lab"),
        ("g1.lab g1 g2", None, "g[1-2]"),
        ("g1.lab g2.lab", None, "g[1-2].lab"),
        ("g1.lab g1.store g2", "g[1-2]", "g2"),
        ("g1.store g2.lab", "g[1-2].lab", "g2.lab"),
    ],
)
def test_a_host_may_name_itself_with_or_without_its_domain(topo, described, hosts, expected):
    cables = [f'[{n}] "H-{n}"[1] # "{host} HCA-1"' for n, host in enumerate(described.split(), 1)]
    Path("input").write_text("\n".join(['Switch 40 "S-9" # "leaf"', *cables]))
    said = topo("network", "import", "input", "--json", *(["--hosts", hosts] if hosts else []))
    assert hostlist.expand(said["conf"].split("Nodes=")[1].strip()) == hostlist.expand(expected)


def test_the_tree_of_a_file(topo):
    assert topo("network", "--config", "site.toml").splitlines() == [
        "DOMAIN  LEVEL  NODES  HOSTS",
        "top     spine      8  -",
        "  a     leaf       4  g[1,3,5,7]",
        "  b     leaf       4  g[2,4,6,10]",
    ]
    assert topo("network", "tree.conf", "--level", "spine", "-no", "{hosts}") == "g[1-7,10]\n"


def test_names_stay_text(topo):
    name = "<script>&[red]x"
    Path("odd.conf").write_text(f"SwitchName={name} Nodes=<b>")
    assert name in topo("network", "odd.conf", "--svg", "odd.svg")
    assert name in [element.text for element in ElementTree.parse("odd.svg").iter()]


def test_the_picture_of_1024_leaves_has_room_for_each(topo):
    lines = [f"SwitchName=leaf{n} Nodes=r{n}n[0-15]" for n in range(1024)]
    lines += [f"SwitchName=s{n} Switches=leaf[{32 * n}-{32 * n + 31}]" for n in range(32)]
    Path("big.conf").write_text("\n".join(lines))
    topo("network", "big.conf", "--svg", "big.svg", "--json")
    page = ElementTree.parse("big.svg").getroot()
    tiles = [tile.find("{*}rect").attrib for tile in page.iterfind("{*}g")]
    assert len({(tile["x"], tile["y"]) for tile in tiles}) == 1024
    assert max(int(t["x"]) + int(t["width"]) for t in tiles) <= int(page.get("width")) <= 1500


@pytest.mark.parametrize(
    ("nodes", "hosts", "ranks"),
    [(8, "g[1-7,10]", [0x55, 0xAA]), (3, "g[1,3,5]", [7]), (9, "g[1-7,10],node8", [0x55, 0xAA])],
)
def test_imagined_nodes_take_the_names_in_the_file(topo, nodes, hosts, ranks):
    inventory = cluster.inventory_of(
        [(models.graph("cpu8"), nodes)], Config(network=("tree.conf",))
    )
    assert inventory.hostlist == hosts
    assert [group.ranks for group in inventory.network.groups] == ranks


def test_simulate_counts_the_leaves_of_jobs_of_several_nodes(topo):
    Path("jobs.yaml").write_text("jobs: [{runtime: 9, nodes: 8}, {runtime: 9, nodes: 1}]")
    answer = topo("simulate", "jobs.yaml", "--config", "site.toml", "--json")
    [figures] = answer["policies"]
    assert (answer["nodes"], figures["mean_leaves"], figures["mean_least_leaves"]) == (8, 2, 2)
    assert figures["mean_domains"]["spine"] == {"used": 1, "least": 1}
    assert "LEAVES" in topo("simulate", "jobs.yaml", "--config", "site.toml", "--plot", "it.png")
    assert "LEAVES" not in topo("simulate", "jobs.yaml")


def test_doctor_reads_the_files_of_a_config(topo):
    Path("tree.conf").write_text(TREE.partition("SwitchName=top")[0])
    assert "no switch is above all others" in topo("doctor", "--config", "site.toml")
    Path("tree.conf").write_text(TREE + TREE)
    assert "tree.conf:4" in topo("doctor", "--config", "site.toml", status=1)
