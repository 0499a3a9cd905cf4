"""Files that are small but costly, or that trip a parser; and good ones that look like them."""

import argparse
import gzip
import json

import pytest
from rich.text import Text
from rich.tree import Tree

from fluxsched_py.cli.main import main
from fluxsched_py.cli.text.output import Output
from fluxsched_py.files import documents
from fluxsched_py.sim import formats
from fluxsched_py.topology import files, models
from rlite.errors import InputError

XML = (
    '<?xml version="1.0" encoding="UTF-8"?>\n<topology'
    + (models.xml(models.MODELS["gpu4"]).partition("<topology")[2])
)
JOB = "jobs: [{runtime: 1}]\n"
ZIPPED = gzip.compress(JOB.encode())
SWF_JOB = "1 0 -1 100 128 -1 -1 -1 -1 -1 1 -1 -1 -1 0 -1 -1 -1\n"
CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(300))


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return save


BAD_WORKLOADS = {
    "empty members": (gzip.compress(b"") * 200_000, "more than 50000 members"),
    "gzip padding": (ZIPPED + bytes(1 << 20), "padding"),
    "gzip name": (b"\x1f\x8b\x08\x08" + bytes(6) + b"a" * (1 << 20), "padding"),
    "gzip ratio": (gzip.compress(b"\n" * (1 << 20)) * 200, "more than 100 times"),
    "gzip checksum": (ZIPPED[:-8] + bytes(8), "damaged gzip data: CRC"),
    "gzip stream": (ZIPPED[:10] + b"\xff" * 20, "damaged gzip data"),
    "tab": ("jobs:\n\t- a\n", r"any token, in '\t- a'"),
    "bool": ("jobs: !!bool x", "line 1: 'x' is not a boolean"),
    "int": ('\njobs: !!int ""', "line 2: '' is not an integer"),
    "float": ('jobs: !!float ""', "'' is not a number"),
    "float overflow": ("jobs: !!float " + "1:" * 100 + "x", "is not a number"),
    "tagged table": ("jobs: !!int {=: 1}", "table is not an integer"),
    "timestamp": ("jobs: !!timestamp x", "jobs: 'x' is not of type 'array'"),
    "binary": ("jobs: !!binary eA==", "tag '!!binary' is not supported"),
    "set": ("jobs: !!set {a}", "tag '!!set' is not supported"),
    "merge": ("jobs: {!!merge []: 1}", "bad YAML"),
    "python": ("jobs: !!python/tuple [1]", "line 1: could not determine a constructor"),
    "tag not in UTF-8": ("jobs: !%ED%A0%80 x", "bad YAML"),
    "list as a key": ("{[1]: 2}", "JSON is truncated or damaged"),
    "base 60": ("jobs: " + "1:" * 100_000 + "1", "limit of 256 characters"),
    "hexadecimal": ("jobs: 0x" + "f" * 100_000, "limit of 256 characters"),
    "repeated text": (f"a: &a {'x' * 100_000}\njobs: [{'*a,' * 10_000}]", "aliases repeat"),
    "alias in itself": ("jobs: &a [*a]", "aliases repeat"),
    "chain of aliases": (CHAIN, "more than 200 deep"),
    "deep JSON": ('{"jobs": ' + "[" * 200 + "]" * 200 + "}", "more than 200 deep"),
    "JSON values": (b"[" + b"," * 20_000_001, "20000000 values"),
    "not UTF-8": (b"# caf\xe9\n" + JOB.encode(), "not UTF-8 or UTF-16 text at byte"),
    "after many jobs": ("jobs: [{runtime: 1, count: 9999999}, {runtime: x}]", "jobs[1]: runtime"),
    "last submit": ("jobs: [{runtime: 1, count: 9999999, every: 9d}]", "times must be"),
    "config": (JOB + "config: {queues: {null: {}}}", "a key of sched-topo.queues"),
    "SWF line": ("; a\n\n" + SWF_JOB + "\n 1 2 3\n", "line 5: 3 fields"),
}


@pytest.mark.parametrize("case", BAD_WORKLOADS)
def test_a_bad_workload_is_refused_in_one_line(saved, capsys, case):
    content, message = BAD_WORKLOADS[case]
    path = saved(content)
    assert main(["simulate", path]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"flux-topo: {path}: ")
    assert message in line


def test_the_size_limit_holds_after_decompression(saved):
    assert len(files.read_bytes(saved(gzip.compress(bytes(1 << 20))), 1 << 20)) == 1 << 20
    with pytest.raises(InputError, match="limit of 1 MiB"):
        files.read_bytes(saved(gzip.compress(bytes(1 << 20)) * 2), 1 << 20)


def test_gzip_members_are_joined_and_some_padding_is_ignored(saved):
    assert files.read_bytes(saved(ZIPPED * 1000 + bytes(10240))) == JOB.encode() * 1000


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_outranks_the_xml_declaration(saved, encoding):
    text = XML if encoding == "utf-8-sig" else "\ufeff" + XML
    assert files.read_graph(saved(text.encode(encoding))) == models.graph("gpu4")


@pytest.mark.parametrize("kind", ["Core", "PU", "Package", "L3Cache", "NUMANode", "PCIDev"])
@pytest.mark.parametrize("cpuset", ["", 'cpuset="0xf...f"'])
def test_many_objects_that_each_cover_every_cpu(saved, kind, cpuset):
    objects = '<object type="Core" cpuset="0x1"/>' + f'<object type="{kind}" {cpuset}/>' * 1000
    xml = f'<topology version="2.0"><object type="Machine">{objects}</object></topology>'
    with pytest.raises(InputError, match="cover more than 2097152 CPUs"):
        files.read_graph(saved(xml))


def test_default_attributes_are_refused(saved):
    with pytest.raises(InputError, match="attribute or entity declarations"):
        files.read_graph(saved('<!DOCTYPE t [<!ATTLIST object a CDATA "b">]><topology/>'))


@pytest.mark.parametrize("key", ["{} = 1", "[{}]", "t = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", ' "a\\"." ', "'a b'"])
def test_dotted_keys_in_toml(saved, key, part):
    assert documents.toml_in(saved(key.format(".".join([part] * 8))))
    with pytest.raises(InputError, match="more than 16 parts"):
        documents.toml_in(saved(key.format(".".join([part] * 17))))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("{a: 1}", {"a": 1}),
        ('{"a": 1,}', {"a": 1}),
        ('// x\n{"a": 1e3}\n{"a": 2}\n', [{"a": 1000}, {"a": 2}]),
        ("a: 2026-13-01\nb: 2026-01-01", {"a": "2026-13-01", "b": "2026-01-01"}),
        ("a: &a {x: 1}\nb: {<<: *a, y: !!int '2'}", {"a": {"x": 1}, "b": {"x": 1, "y": 2}}),
    ],
)
def test_json_and_yaml_values(saved, text, value):
    assert documents.value_of(documents.read(saved(text))) == value


def test_a_series_of_jobs(saved):
    found = formats.read(saved("jobs: [{submit: 5, runtime: 1, count: 3, every: 1m}]"))
    assert [job.submit for job in found.jobs] == [5, 65, 125]


@pytest.mark.parametrize(
    ("header", "processors"),
    [("; MaxNodes: 128\n", 128), ("; MaxProcs: 512\n; MaxNodes: 128\n", 512), ("", 0)],
)
def test_the_size_of_an_swf_machine(saved, header, processors):
    assert formats.read(saved(header + SWF_JOB)).processors == processors


def test_the_gpus_of_a_listed_job_come_from_its_summary(saved):
    summary = {"sched": {"resource_summary": "rank[0-1]/core[0-3],gpu[0,2]"}}
    job = {"t_submit": 1, "t_run": 2, "nnodes": 2.0, "ncores": 8, "annotations": summary}
    assert formats.read(saved(json.dumps(job))).jobs[0].ask.resources.gpus == 2


def test_whatever_is_shown_loses_its_control_characters_and_keeps_its_colour(capsys):
    out = Output(argparse.Namespace(json=False, color="always"))
    out.show("a\x1b[2J\nb\x9b")
    out.show(Tree(Text("\x1b]0;x", "red")))
    assert capsys.readouterr().out == "a\\x1b[2J\nb\\x9b\n\x1b[31m\\x1b]0;x\x1b[0m\n"


def test_a_stray_argument_is_repeated_without_its_control_characters(capsys):
    with pytest.raises(SystemExit):
        main(["show", "a", "\x1b[2J"])
    assert "arguments: \\x1b[2J" in capsys.readouterr().err
