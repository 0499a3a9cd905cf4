"""Slurm's topology.conf and levels of properties, as networks."""

import codecs
import gzip
import re

import pytest

from fluxsched_py import config
from fluxsched_py.network import assembly
from fluxsched_py.network.formats import lines, names, slurm_conf
from fluxsched_py.steps import finish
from rlite import hostlist, idset
from rlite.errors import InputError

TREE = "SwitchName=a Nodes=n[0-3]\nSwitchName=b Nodes=n[4-7]\nSwitchName=top Switches=a,b\n"
AS_READ = {"top/a": "0-3", "top/b": "4-7"}


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The levels, the ranks by path and the notes of some entries, for hosts n0 to n7."""
    monkeypatch.chdir(tmp_path)

    def run(*entries, hosts="n[0-7]", properties=None):
        listed = []
        for number, entry in enumerate(entries):
            if isinstance(entry, dict):
                listed.append(entry)
            else:
                listed.append(f"{number}.conf")
                data = entry if isinstance(entry, bytes) else entry.encode()
                (tmp_path / listed[-1]).write_bytes(data)
        by_rank = dict(enumerate(hostlist.expand(hosts)))
        ranks = {host: [r for r in by_rank if by_rank[r] == host] for host in by_rank.values()}
        held = {name: idset.decode(some) for name, some in (properties or {}).items()}
        nodes = assembly.Nodes(by_rank, ranks, held)
        network, notes = finish(assembly.network(finish(assembly.read(listed)), nodes))
        groups = {"/".join(path): idset.encode(some) for path, some in network.groups}
        return " ".join(network.levels), groups, notes

    return run


def blocks(*members, sizes=""):
    listed = "".join(f"BlockName=b{n} Nodes=n[{some}]\n" for n, some in enumerate(members))
    return listed + (f"BlockSizes={sizes}" if sizes else "")


@pytest.mark.parametrize(
    "text",
    [
        TREE,
        TREE.rstrip(),
        TREE.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + TREE.encode(),
        TREE.encode("utf-16"),
        gzip.compress(TREE.encode(), mtime=0),
        b"# Z\xfcrich\n" + TREE.encode(),
        TREE.lower(),
        TREE.replace("=", "\t= "),
        TREE.replace("\n", " LinkSpeed=100 # a comment \\\n"),
        TREE.replace("a,b", '"a, b"'),
        TREE.replace("a,b", "a,\\\n    b \\"),
        TREE.replace("n[0-3]", "n0,n1,n[2,3],n0"),
        "SwitchName=top Switches=a,b,empty\nSwitchName=empty\n"
        + TREE.partition("SwitchName=top")[0],
        "SwitchName=a Level=0 LinkSpeed=1 Nodes=n[0-3]\nSwitchName=b Level=0 Nodes=n[4-7]\n"
        "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[0-7] Switches=a,b\n",
    ],
)
def test_spellings_of_one_tree(read, text):
    assert read(text) == ("spine leaf", AS_READ, [])


def test_several_ranges_in_a_name():
    found = names.Lists().expand("r[0-1]_b[08-09,11]x, login")
    assert " ".join(found) == "r0_b08x r0_b09x r0_b11x r1_b08x r1_b09x r1_b11x login"


def test_an_escaped_hash_is_part_of_a_name(read):
    assert read("SwitchName=a\\#1 Nodes=n[0-7] # no more")[1] == {"a#1": "0-7"}


def test_all_ranks_of_a_host_are_in_its_domain(read):
    assert read(TREE, hosts="n0,n4,n0")[1] == {"top/a": "0,2", "top/b": "1"}


def test_includes_are_found_beside_the_file_that_names_them(read, tmp_path):
    first, second, third = TREE.splitlines()
    (tmp_path / "more").mkdir()
    (tmp_path / "more/a.conf").write_text(f"{first}\ninclude b.conf")
    (tmp_path / "more/b.conf").write_text(second)
    assert read(f"Include more/a.conf\n{third}")[1] == AS_READ
    with pytest.raises(InputError, match=r"0.conf:2: 'b' is already defined at more/b.conf:1"):
        read(f"Include more/a.conf\n{second}")


def test_a_shallow_domain_stands_in_for_itself(read):
    text = TREE + "SwitchName=c Nodes=n8\nSwitchName=root Switches=top,c"
    levels, groups, _ = read(text, hosts="n[0-8]")
    assert levels == "level3 spine leaf"
    assert groups == {"root/top/a": "0-3", "root/top/b": "4-7", "root/c/c": "8"}


@pytest.mark.parametrize("cabled", ["l[0-3]", "l[0-2]", "l1"])
def test_the_parents_of_a_fat_tree_are_one_domain_despite_lost_cables(read, cabled):
    text = "".join(f"SwitchName=l{n} Nodes=n{n}\n" for n in range(8)) + (
        f"SwitchName=s0 Switches=l[1-3]\nSwitchName=s1 Switches={cabled}\n"
        "SwitchName=s2 Switches=l[0,2-3]\nSwitchName=s3 Switches=l[4-7]\n"
        "SwitchName=s4 Switches=l[4-7]\n"
        "SwitchName=c0 Switches=s0,s3\nSwitchName=c1 Switches=s1,s2,s4"
    )
    _, groups, notes = read(text)
    parents = [path.rpartition("/")[0] for path in groups]
    assert [parents.index(parent) for parent in parents] == [0, 0, 0, 0, 4, 4, 4, 4]
    assert notes == []


def test_rails_are_one_leaf_under_one_spine(read):
    _, groups, notes = read(TREE + TREE.replace("=a", "=c").replace("b", "d").replace("top", "t2"))
    assert groups == AS_READ
    assert notes == ["0.conf: 8 nodes on several leaves, counted under the first: n[0-7]"]


def test_odd_files_work_and_are_noted(read):
    _, groups, notes = read("SwitchName=a Nodes=n[0-3],gone\nSwitchName=b Nodes=n[3-6]")
    assert groups == {"a": "0-3", "b": "4-6"}
    assert [note.removeprefix("0.conf: ") for note in notes] == [
        "no switch is above all others; jobs may still span the 2 at the top: a,b",
        "1 node on several leaves, counted under the first: n3",
        "1 host not in this instance: gone",
        "1 node in no leaf, which can still run jobs: n7",
    ]


PAIRS = ("0-1", "2-3", "4-5", "6-7")
SCONTROL = "".join(
    f"BlockName=b{n} BlockIndex={n} Nodes=n[{some}] BlockSize=2\n" for n, some in enumerate(PAIRS)
) + (
    "AggregatedBlock=b[0-1] BlockIndex=4 Nodes=n[0-3] BlockSize=4\n"
    "AggregatedBlock=b[2-3] BlockIndex=5 Nodes=n[4-7] BlockSize=4\n"
)


@pytest.mark.parametrize("text", [blocks(*PAIRS, sizes="2,4"), blocks(*PAIRS), SCONTROL])
def test_blocks_gather_in_the_order_of_the_file(read, text):
    paths = ["block4-0/b0", "block4-0/b1", "block4-1/b2", "block4-1/b3"]
    assert read(text) == ("block4 block", dict(zip(paths, PAIRS)), [])


def test_an_empty_block_keeps_its_place_and_a_size_may_leave_spares(read):
    text = "BlockName=none\n" + blocks("0-2", "3-5", "6-7", sizes="2,8,4")
    levels, groups, _ = read(text)
    assert levels == "block8 block4 block"
    assert [path.split("/")[1] for path in groups] == ["block4-0", "block4-1", "block4-1"]


@pytest.mark.parametrize(
    ("text", "levels", "groups"),
    [
        (blocks(*PAIRS), "spine leaf block", "top/a/b0 top/a/b1 top/b/b2 top/b/b3"),
        (blocks("0-7"), "spine block leaf", "top/b0/a top/b0/b"),
        (blocks("0-1"), "spine leaf block", "top/a/b0 top/a/ top/b/"),
        (
            blocks("0-3", "4-7", sizes="4,8"),
            "spine block8 leaf block",
            "top/block8-0/a/b0 top/block8-0/b/b1",
        ),
    ],
)
def test_blocks_and_switches_nest_in_either_order(read, text, levels, groups):
    for entries in ((TREE, text), (text, TREE), (TREE + text,)):
        found = read(*entries)
        assert (found[0], " ".join(found[1])) == (levels, groups)
        assert not [note for note in found[2] if "nest" in note]


def test_a_block_that_crosses_leaves_cuts_them(read):
    levels, groups, [note] = read(TREE, blocks("0-2", "3-4", "5-7"))
    assert levels == "spine block leaf"
    assert groups == {"top/b0/a": "0-2", "top/b1/a": "3", "top/b1/b": "4", "top/b2/b": "5-7"}
    assert re.fullmatch("level leaf does not nest with level block.*: a,b", note)


def test_a_node_that_the_switches_lack_stays_in_its_block(read):
    _, groups, [note] = read(TREE.replace("4-7", "4-6"), blocks("0-3", "4-7"))
    assert groups == {"top/a/b0": "0-3", "top/b/b1": "4-7"}
    assert "in no leaf" in note


def test_levels_of_properties(read):
    held = {"pod1": "0-3", "pod2": "4-6", "rack1": "0-1,4-5", "rack2": "1-3", "debug": "0-7"}
    levels, groups, notes = read({"spine": "pod*", "leaf": "rack*"}, properties=held)
    assert levels == "spine leaf"
    assert groups == {"pod1/rack1": "0-1", "pod1/rack2": "2-3", "pod2/rack1": "4-5", "pod2/": "6"}
    assert [note.rpartition(": ")[2] for note in notes] == ["n1", "n[6-7]"]


def test_blocks_of_properties_with_switches_of_a_file(read):
    found = read({"block": "nvl*"}, TREE, properties={"nvl1": "0-3", "nvl2": "4-7"})
    assert found == ("spine leaf block", {"top/a/nvl1": "0-3", "top/b/nvl2": "4-7"}, [])


CHAIN = "".join(f"SwitchName=s{n} Switches=s{n + 1}\n" for n in range(3000))
REFUSED = {
    ":2: a cycle.*'b'.*'a'": "SwitchName=a Switches=b\nSwitchName=b Switches=a",
    ":1: a cycle": "SwitchName=a Switches=a",
    ":3000: a cycle": CHAIN.replace("s3000", "s0"),
    "limit of 16 levels": CHAIN + "SwitchName=s3000",
    ":3: .*unknown child, 'c'": TREE.replace("a,b", "a,c"),
    ":5: 'a' is already defined at 0.conf:1": TREE + "\nSwitchName=a \\\n Nodes=x",
    ":2: 'b0' is already": blocks("0") + blocks("1"),
    ":1: .*both Nodes and Switches": "SwitchName=a Nodes=n0 Switches=b",
    ":1: unknown key 'Node'; did you mean 'Nodes'": "SwitchName=a Node=n0",
    ":1: Nodes is given twice": "SwitchName=a Nodes=n0 nodes=n1",
    ":1: Nodes takes one word": "SwitchName=a Nodes=n0 n1",
    ":1: .*stray quote": 'SwitchName=a Nodes="n0',
    ":1: bad list 'n\\[0-3'": "SwitchName=a Nodes=n[0-3",
    ":1: .*runs backwards": "SwitchName=a Nodes=n[3-0]",
    r":1: .*printable.*\\x1b": "SwitchName=\x1b[2J",
    ":1: a name must be": "SwitchName= Nodes=n0",
    ":2: block size 6 is not": blocks("0", sizes="2,6"),
    ":2: a block size must be": blocks("0", sizes="0"),
    ":1: rings are not": "RingName=r Nodes=n[0-3]",
    ":1: expected SwitchName.*import": "- topology: one\n",
    ": no line has": "# nothing\n",
    ": not a text file": "SwitchName=a\nx\0",
    ":1: 0.conf includes itself": "Include 0.conf",
    ":1: absent: No such file": "Include absent",
    ":1: .: not a regular file": "Include .",
    ":1: .*more than 65536 hosts": "SwitchName=a Nodes=n[0-99999999999]",
    f"limit of {names.MAX_NAMES} names": "SwitchName=a Nodes=r[0-9999]n[0-9999]",
    ":1: the line is longer": "SwitchName=a Nodes=" + "n,\\\n" * (lines.MAX_LINE // 4),
    f"limit of {lines.MAX_LINES} lines": TREE + "\n" * lines.MAX_LINES,
    "larger than the limit of 4 MiB": "#" * (lines.MAX_BYTES + 1),
    f"limit of {slurm_conf.MAX_DOMAINS} switches": "".join(
        f"SwitchName=s{n}\n" for n in range(slurm_conf.MAX_DOMAINS + 1)
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_file_and_the_cause(read, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(REFUSED[message])
    assert str(refusal.value).startswith("0.conf")


def test_includes_are_bounded(read, tmp_path):
    (tmp_path / "empty").write_text("")
    with pytest.raises(InputError, match=r"0.conf:64: .*limit of 64 files"):
        read("Include empty\n" * 100)


def test_a_level_comes_from_one_entry(read):
    with pytest.raises(InputError, match=r"1.conf: level spine is also in 0.conf"):
        read(TREE, TREE)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"path": "a"}, r"headed \[\[sched-topo.network\]\]"),
        ([{}], "either path or levels"),
        ([{"path": "a", "levels": []}], "either path or levels"),
        ([{"levels": []}], "is empty"),
        ([{"levels": [{"name": "leaf"}]}], r"levels\[0\].property is missing"),
        ([{"levels": [{"name": "a b", "property": "x"}]}], "name must be a small letter"),
        ([{"levels": [{"name": "a", "property": "x"}] * 2}], "given twice"),
    ],
)
def test_bad_entries(entries, message):
    with pytest.raises(InputError, match=message):
        config.parse({"network": entries})
