"""flux topo on files, with no Flux."""

import codecs
import gzip
import json
from xml.etree import ElementTree

import pytest
from rig import jobspec
from support import ROOT, case, every_machine, truth_of, xml_of

from fluxsched_py.cli.main import main
from fluxsched_py.topology import models

XML = models.xml(models.MODELS["gpu4"])
SWF = "; MaxProcs: 128\n" + "".join(
    f"{n} {10 * n} 0 100 48 -1 -1 48 200 -1 1 1 1 1 1 1 -1 -1\n" for n in range(1, 5)
)
YAML = "cluster: [{machine: gpu4, nodes: 1}]\njobs:\n  - {runtime: 100, gpus: 1, count: 8}\n"
HISTORY = {"t_submit": 5, "t_run": 6, "runtime": 30, "nnodes": 1, "ntasks": 2, "ncores": 4}
READERS = {
    "xml": (["show"], XML),
    "swf": (["simulate"], SWF),
    "yaml": (["simulate"], YAML),
    "history": (["simulate"], json.dumps({"jobs": [HISTORY]}, indent=1)),
    "jobspec": (["explain", "--xml", "gpu4"], json.dumps(jobspec(g=1), indent=1)),
    "toml": (["explain", "--xml", "gpu4", "--config"], '[sched-topo]\nreserve-cores = "0"\n'),
}


@pytest.fixture
def topo(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert main([str(word) for word in words]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in words and out else out + err

    return run


@every_machine
def test_show_every_machine(topo, tmp_path, name):
    path = tmp_path / "node.xml"
    path.write_text(xml_of(name))
    shown, truth = topo("show", path, "--json", "--svg", "node.svg"), truth_of(name)
    assert sorted(gpu["pci"] for gpu in shown["gpus"]) == sorted(g["pci"] for g in truth["gpus"])
    assert len(shown["cores"]) == len(truth["cores"])
    assert topo("show", path).count("── GPU ") == len(truth["gpus"])
    assert ElementTree.parse("node.svg").getroot().tag.endswith("svg")


SAVED = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def read(topo, tmp_path, kind, data):
    (tmp_path / "input").write_bytes(data)
    answer = topo(*READERS[kind][0], "./input", "--json")
    for policy in answer.get("policies", ()):
        del policy["replay_seconds"]
    return answer


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("kind", READERS)
def test_a_file_as_people_save_it(topo, tmp_path, kind, way):
    text = READERS[kind][1]
    assert read(topo, tmp_path, kind, SAVED[way](text)) == read(topo, tmp_path, kind, text.encode())


@pytest.mark.parametrize(
    ("kind", "comment"),
    [
        ("xml", "<!-- x -->"),
        ("swf", "; x"),
        ("swf", "# x"),
        ("yaml", "# x"),
        ("toml", "# x"),
        ("history", "// x"),
        ("jobspec", "# x"),
    ],
)
def test_comments(topo, tmp_path, kind, comment):
    text = READERS[kind][1]
    commented = text.replace("\n", f"\n{comment}\n").encode()
    assert read(topo, tmp_path, kind, commented) == read(topo, tmp_path, kind, text.encode())


DAMAGE = {
    "missing": lambda text: None,
    "empty": lambda text: b"",
    "truncated": lambda text: text[: len(text) * 9 // 10 - 2].encode(),
    "truncated gzip": lambda text: gzip.compress(text.encode())[:-12],
    "binary": lambda text: bytes(range(256)),
    "prose": lambda text: b"Dear all,\nthe cluster is down.\n",
    "deep": lambda text: b"[" * 100_000,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", READERS)
def test_a_bad_file_gives_one_line_that_names_it(topo, tmp_path, kind, damage):
    words, text = READERS[kind]
    if (data := DAMAGE[damage](text)) is not None:
        (tmp_path / "input").write_bytes(data)
    [line] = topo(*words, "./input", status=1).splitlines()
    assert line.startswith("flux-topo: ./input: ")


def test_yaml_aliases_cannot_blow_up(topo, tmp_path):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    (tmp_path / "w.yaml").write_text("\n".join(["a0: &a0 [1]", *lines, "jobs: *a11"]))
    assert "aliases" in topo("simulate", "w.yaml", status=1)


def test_names_stay_text(topo, tmp_path):
    name = "[red]:smile:</text><script>"
    escaped = name.replace("<", "&lt;").replace(">", "&gt;")
    (tmp_path / "m.xml").write_text(XML.replace("Model GPU 80GB", escaped + "&#155;"))
    out = topo("show", "m.xml", "--svg", "m.svg", "--color")
    assert name in out
    assert "\x9b" not in out
    drawn = list(ElementTree.parse("m.svg").iter())
    assert any(name in (element.text or "") for element in drawn)
    assert not any(element.tag.endswith("script") for element in drawn)


def test_explain_gives_the_winner_and_what_decided(topo):
    answer = topo("explain", "--xml", "gpu4", "-c8", "-g1", "--busy", "8-9/", "--json")
    [winner] = answer["winner"]
    assert winner["cost"] == winner["ideal"] == {"reach": 10, "span": 1, "closeness": 10}
    assert winner["gpus"] != "1"
    assert "reach" in {rival["lost_on"] for rival in answer["runners_up"]}
    assert "4 GPUs" in topo("explain", "--xml", "gpu4", "-g5", status=1)


def test_simulate_gives_the_figures_of_a_schedule_worked_by_hand(topo, tmp_path):
    (tmp_path / "w.yaml").write_text(YAML)
    [found] = topo("simulate", "w.yaml", "--json")["policies"]
    expected = {"makespan": 200, "mean_wait": 50, "mean_slowdown": 1.5, "gpu_utilisation": 1}
    assert {key: found[key] for key in expected} == expected


def test_utilisation_leaves_out_the_time_after_the_last_start(topo, tmp_path):
    (tmp_path / "w.yaml").write_text(YAML + "  - {submit: 400, runtime: 1d}\n")
    assert topo("simulate", "w.yaml", "--json")["policies"][0]["gpu_utilisation"] == 0.5


def test_simulate_is_seeded_and_compares_policies(topo, tmp_path):
    words = ("simulate", "--jobs=300", "-N4", "-p", "default", "-p", "topo.locality=ideal")
    table = topo(*words, "-no", "{policy} {ideal} {wait}", "--plot", "p.png")
    assert table == topo(*words, "-no", "{policy} {ideal} {wait}")
    assert [line.split()[1] == "100.0%" for line in table.splitlines()] == [False, True]
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_a_workload_that_breaks_the_schema_says_where(topo, tmp_path):
    (tmp_path / "w.yaml").write_text("jobs: [{runtime: 1}, {runtime: 1, cores: 0}]")
    assert "jobs[1].cores" in topo("simulate", "w.yaml", status=1)


def test_the_example_files(topo):
    examples = ROOT / "etc" / "fluxsched"
    assert "parses" in topo("doctor", "--config", examples / "example-site.toml")
    [found] = topo("simulate", examples / "example-workload.yaml", "--json")["policies"]
    assert (found["jobs"] > 0, found["refused"]) == (True, 0)


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        case("made-nvidia-bare", "cannot see the GPU"),
        case("made-amd", "differs from bus"),
        case("turin-nobackend", "cannot see the GPU"),
        case("tioga", "differs from bus"),
    ],
)
def test_doctor_on_a_machine(topo, tmp_path, name, finding):
    (tmp_path / "node.xml").write_text(xml_of(name))
    out = topo("doctor", "--xml", "node.xml")
    assert "fix:" in out.partition(finding)[2]


def test_doctor_without_flux_gives_the_setting(topo):
    assert f"FLUX_MODPROBE_PATH_APPEND={ROOT}/etc/flux/modprobe" in topo("doctor", status=1)


def test_the_demo_says_that_it_has_no_flux(topo):
    answer = topo("demo", "--json")
    assert "not on PATH" in answer["driver"]
    assert sum(j["lowest"]["distance"] - j["ours"]["distance"] for j in answer["jobs"]) > 0
    assert [j["ours"]["leaves"] for j in answer["network_jobs"]] == [1, 2, 1]
    assert [j["lowest"]["leaves"] for j in answer["network_jobs"]] == [1, 3, 2]


@pytest.mark.parametrize("words", [["status"], ["why", "1"], ["job", "1"], ["drain", "0", "gpu:0"]])
def test_live_commands_say_that_they_need_flux(topo, words):
    assert "flux is not on PATH" in topo(*words, status=1)
