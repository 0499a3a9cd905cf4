"""flux topo simulate: its nodes, queues, drains, rows and warnings."""

import json
from pathlib import Path

import pytest

from fluxsched_py.cli.commands.export import drains, preemptions
from fluxsched_py.cli.commands.export.jobs import History
from fluxsched_py.cli.drawing import plot
from fluxsched_py.cli.main import main
from fluxsched_py.sim import generate, jobspecs
from fluxsched_py.sim.runs import Run, Size
from fluxsched_py.sim.workload import Job
from fluxsched_py.topology import codec, models

SACCT = """JobID|User|Partition|Submit|Start|Elapsed|AllocTRES
1|ana|gpu|2026-03-02T08:00:00|2026-03-02T08:00:00|01:00:00|cpu=8,gres/gpu=4,node=1
2|bo|gpu|2026-03-02T08:00:00|2026-03-02T10:00:00|01:00:00|cpu=8,gres/gpu=4,node=1
3|bo|cpu|2026-03-02T08:00:00|2026-03-02T08:30:00|01:00:00|cpu=100,node=1
"""
SITE = """
queues.gpu.requires = ["gpu"]
queues.cpu.requires = ["cpu"]
resource.config = [
    {hosts = "g[1-2],c[1-3]", cores = "0-63"},
    {hosts = "g[1-2]", gpus = "0-3"},
    {hosts = "g1", properties = ["gpu"]},
    {hosts = "c[1-3]", cores = "64-127", properties = ["cpu"]},
]
sched-topo.topology = [{hosts = "g[1-2]", path = "gpu4"}, {path = "cpu8"}]
"""
MIXED = ("--xml", "gpu4", "-N1", "--xml", "cpu8", "-N2")
TWO = "cluster: [{machine: gpu4, hosts: 'a[1-2]'}]\n"


@pytest.fixture
def simulate(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("site.toml").write_text(SITE)

    def run(text, *words, status=0):
        Path("input").write_text(text)
        assert main(["simulate", *["input"] * bool(text), *words]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in words else out + err

    return run


def starts(simulate, text, *words):
    rows = simulate(text, "--by=job", "--json", *words)["by"]
    return {row["job"]: row["start"] for row in rows if row["policy"] != "recorded"}


def test_a_mixed_cluster_and_the_recorded_row(simulate):
    answer = simulate(SACCT, *MIXED, "--json")
    [ours], real = answer["policies"], answer["recorded"]
    assert (answer["nodes"], ours["refused"], ours["mean_wait"], real["mean_wait"]) == (
        3,
        0,
        1200,
        3000,
    )
    assert ours["gpu_hours"] == real["gpu_hours"] == 8
    assert (ours["gpu_utilisation"], real["gpu_utilisation"]) == (1, 0.5)
    table = simulate(SACCT, *MIXED, "-no", "{policy} {wait}")
    assert table.splitlines()[:2] == ["default 20.0m", "recorded 50.0m"]


def test_nodes_and_queues_from_the_config(simulate):
    answer = simulate(SACCT, "--config=site.toml", "--by=queue", "--json")
    assert (answer["nodes"], answer["warnings"]) == (5, [])
    waits = {(row["policy"], row["queue"]): row["mean_wait"] for row in answer["by"]}
    assert (waits["default", "gpu"], waits["default", "cpu"]) == (1800, 0)


def test_queues_constraints_and_a_policy_for_one_queue(simulate):
    text = """
    cluster: [{machine: gpu4, hosts: a1}, {machine: gpu4, hosts: b1, properties: [big]}]
    queues: {big: {requires: [big]}, alias: {parent: big}}
    jobs:
      - {name: one, runtime: 100, queue: big, user: ana}
      - {name: two, runtime: 100, queue: alias}
      - {name: pinned, runtime: 100, cores: 64, constraints: {hostlist: [b1]}}
    """
    assert starts(simulate, text) == {"one": 0, "two": 0, "pinned": 100}
    whole = starts(simulate, text, "-p", "queues.big.exclusive=true")
    assert whole == {"one": 0, "two": 100, "pinned": 200}


def test_drained_nodes_and_devices(simulate):
    text = (
        TWO
        + """drained:
      - {hosts: a1, duration: 1h}
      - {hosts: "0", start: 10m, duration: 2h}
      - {hosts: a2, device: "gpu:1", duration: 5m}
      - {hosts: a2, device: "gpu:2", start: 1d}
jobs:
      - {name: three, runtime: 1, gpus: 3}
      - {name: four, runtime: 1, gpus: 4}
      - {name: both, runtime: 1, nodes: 2, tasks: 2}
      - {name: late, submit: 2d, runtime: 1, nodes: 2, tasks: 2, gpus: 4}
    """
    )
    assert starts(simulate, text) == {"three": 0, "four": 300, "both": 7800}
    assert "1 job never started" in simulate(text)


def test_resources_are_held_through_a_jobs_overhead(simulate):
    text = TWO + "jobs: [{name: a, runtime: 10, overhead: 5, nodes: 2}, {name: b, runtime: 1}]"
    assert starts(simulate, text) == {"a": 0, "b": 15}


def test_the_machine_of_an_swf_log_has_just_its_processors(simulate):
    jobs = "".join(
        f"{n} 0 -1 100 {size} -1 -1 -1 -1 -1 1 -1 -1 -1 0 -1 -1 -1\n"
        for n, size in ((1, 100), (2, 1))
    )
    assert starts(simulate, "; MaxNodes: 100 (60 40)\n" + jobs) == {"1": 0, "2": 100}


def test_jobs_keep_off_a_reservation_and_its_users_enter_it(simulate):
    text = (
        TWO
        + """reservations:
      - {name: class, start: 1h, duration: 1h, nodes: 2, users: [ana], repeat: daily}
      - {name: later, made: 3h, start: 4h, duration: 1h, hosts: "a[1-2]"}
jobs:
      - {name: short, runtime: 10m, limit: 1h}
      - {name: long, runtime: 10m, limit: 3h}
      - {name: pupil, runtime: 9h, user: ana, topo: {reservation: class}}
      - {name: stranger, runtime: 1, user: bo, topo: {reservation: class}}
      - {name: told, submit: 3h, runtime: 1, limit: 2h}
      - {name: endless, runtime: 1}
    """
    )
    assert starts(simulate, text) == {"short": 0, "pupil": 3600, "long": 7200, "told": 18000}
    [figures] = simulate(text, "--json")["policies"]
    assert (figures["refused"], figures["never_started"]) == (1, 1)
    assert figures["core_hours"] == pytest.approx(1 + 1201 / 3600)


def test_maintenance_may_lie_over_a_reservation(simulate):
    text = """reservations:
      - {name: class, start: 1h, duration: 3h, nodes: 2, users: [ana]}
      - {name: repair, start: 1h, duration: 1h, nodes: 2}
      - {name: cables, start: 1h, duration: 9m, hosts: a1}
jobs: [{name: pupil, runtime: 1, limit: 1m, user: ana, topo: {reservation: class}}]
    """
    assert starts(simulate, TWO + text) == {"pupil": 7200}


def test_an_export_has_the_drains_that_are_over():
    def event(time, name, ranks, hosts):
        return {"timestamp": time, "name": name, "context": {"idset": ranks, "nodelist": hosts}}

    logged = [
        event(1, "drain", "0-2", "a,b,gone"),
        event(5, "undrain", "0", "a"),
        event(20, "drain", "0-1", "a,b"),
        event(30, "undrain", "0-2", "a,b,gone"),
        event(40, "drain", "0", "a"),
    ]
    assert drains.past(logged, {0: "b", 1: "a"}, 10) == [
        {"hosts": "1", "start": 10, "duration": 10},
        {"hosts": "0", "start": 0, "duration": 20},
    ]


def test_a_window_that_preempts_ends_the_jobs_in_its_way(simulate):
    window = "reservations: [{name: w, start: 1h, duration: 1h, hosts: 0-1, overlap: preempt}]\n"
    [figures] = simulate(TWO + window + "jobs: [{runtime: 9h, gpus: 2}]", "--json")["policies"]
    assert (figures["preempted"], figures["lost_gpu_hours"]) == (1, 2)


def test_standby_jobs_make_way_after_their_grace_and_their_work_is_lost(simulate):
    text = (
        TWO
        + """config: {preempt-grace: 1m, queues: {spare: {preemptible-after: 0}}}
jobs:
      - {runtime: 2h, nodes: 1, queue: spare}
      - {runtime: 2h, nodes: 1, preemptible-after: 90m}
      - {submit: 59m, runtime: 1, nodes: 1}
    """
    )
    off, on = simulate(text, "-pdefault", "-ppreempt=true", "--json")["policies"]
    figures = ("mean_wait", "preempted", "lost_gpu_hours", "lost_core_hours")
    assert [[row[key] for key in figures] for row in (off, on)] == [[3660, 0, 0, 0], [60, 1, 4, 64]]
    assert "LOST-GPU-HOURS" in simulate(text, "-ppreempt=true")
    assert "only with preempt=true" in simulate(text)


def slurm_jobs(*lists):
    at = "2026-03-02T08:00:00"
    rows = [f"{n}|{at}|{at}|01:00:00|{tres}\n" for n, tres in enumerate(lists)]
    return "JobID|Submit|Start|Elapsed|AllocTRES\n" + "".join(rows)


@pytest.mark.parametrize(
    ("jobs", "nodes", "cores", "gpus"),
    [
        (["cpu=128,gres/gpu=5,node=2"], ["-N2"], 128, 5),
        (["cpu=9,gres/gpu=7,node=2", "cpu=1,gres/gpu=1,node=1"], ["-N2"], 10, 8),
        (["cpu=253,node=4", "cpu=3,node=3"], ["-N4"], 256, 0),
        (["cpu=10,node=4"], ["-N4", "-pexclusive=true"], 256, 16),
        (["cpu=190,mem=600G,node=2"], ["-N1", "--xml=cpu8", "-N1"], 190, 0),
        (["cpu=2,gres/gpu:1g.10gb=1,gres/gpu=1,node=1"] * 28, ["-N1"], 56, 4),
    ],
)
def test_slurms_jobs_hold_their_totals_and_no_more(simulate, jobs, nodes, cores, gpus):
    [found] = simulate(slurm_jobs(*jobs), "--xml=gpu4", *nodes, "--json")["policies"]
    keys = ("jobs", "mean_wait", "core_hours", "gpu_hours")
    assert [found[key] for key in keys] == [len(jobs), 0, cores, gpus]


def test_a_job_that_its_number_of_nodes_cannot_hold_is_still_refused(simulate):
    [found] = simulate(slurm_jobs("cpu=256,node=2"), "--xml=gpu4", "-N8", "--json")["policies"]
    assert found["refused"] == 1


def preempted_history(standby=(), **recorded):
    first = {"name": "victim", "runtime": 130, "nodes": 1, "preemptible-after": 0, **dict(standby)}
    jobs = [
        {**first, "recorded": {"wait": 0, "preempted": True, **recorded}},
        {"name": "urgent", "submit": 100, "runtime": 10, "nodes": 1, "recorded": {"wait": 30}},
    ]
    site = {"cluster": [{"machine": "gpu4", "nodes": 1}], "config": {"preempt": True}}
    return json.dumps({**site, "jobs": jobs})


@pytest.mark.parametrize(
    ("history", "preempted", "waits"),
    [
        (preempted_history({"limit": 7200}), [1, 0], [30, 7100]),
        (preempted_history({"limit": 7200, "overhead": 5}), [1, 0], [35, 7105]),
        (preempted_history({"limit": 900, "runtime": 102}, **{"left-after": 2}), [1, 0], [2, 800]),
        (preempted_history(), [1, 0], [30, 71]),
        (preempted_history({"limit": 7200}, **{"for-reservation": True}), [1, 1], [30, 30]),
    ],
    ids=["a limit", "an epilog", "it left at the warning", "no limit", "a past reservation"],
)
def test_a_job_that_was_preempted_is_preempted_again(simulate, history, preempted, waits):
    answer = simulate(history, "-pdefault", "-ppreempt=false", "--json")
    assert [row["preempted"] for row in answer["policies"]] == preempted
    assert [row["mean_wait"] for row in answer["policies"]] == waits
    assert answer["recorded"]["preempted"] == 1


def exception(time, severity, kind="preempt", note="preempted for job f1"):
    context = {"type": kind, "severity": severity, "note": note}
    return {"timestamp": time, "name": "exception", "context": context}


def finish(time):
    return {"timestamp": time, "name": "finish"}


CUT, LEFT = {"preempted": True}, {"preempted": True, "left-after": 2}
EVENTLOGS = {
    "killed": ([exception(0, 5), exception(30, 0), finish(31)], CUT),
    "no grace": ([exception(0, 0), finish(1)], CUT),
    "it left": ([exception(0, 5), finish(2), exception(2.1, 0)], LEFT),
    "failed as it left": ([exception(0, 5), exception(2, 0), finish(2.1)], LEFT),
    "it left, in an older history": ([exception(0, 5), finish(2)], LEFT),
    "spared": ([exception(0, 5), finish(900)], {}),
    "spared, and still running": ([exception(0, 5)], {}),
    "spared once": ([exception(0, 5), exception(500, 5), finish(502)], LEFT),
    "cancelled": ([exception(0, 5), exception(2, 0, "cancel"), finish(3)], {}),
    "a window": (
        [exception(0, 0, note="preempted for reservation w"), finish(1)],
        {**CUT, "for-reservation": True},
    ),
}


@pytest.mark.parametrize("case", EVENTLOGS)
def test_an_export_reads_a_preemption_from_the_eventlog(case):
    events, expected = EVENTLOGS[case]
    assert preemptions.recorded(events, 30) == expected


def test_an_export_needs_no_attribute_that_older_job_lists_lack():
    """The broker tests have only one release of Flux, so this has the answers of an older one."""
    listed = {"id": 1, "userid": 0, "urgency": 16, "ncores": 1, "t_submit": 10, "t_run": 75}
    held = {"R_lite": [{"rank": "0", "children": {"core": "0"}}], "nodelist": ["a"]}
    stored = {
        "jobspec": json.dumps(jobspecs.build()),
        "R": json.dumps({"version": 1, "execution": held}),
        "eventlog": json.dumps({"timestamp": 70, "name": "priority", "context": {"priority": 16}}),
    }

    class Older:
        def stream(self, _, request):
            assert {"t_sched", "t_priority"}.isdisjoint(request["attrs"])
            return [{"jobs": [listed]}]

        def calls(self, *_):
            return [(stored, None)]

    [entry] = History(Older(), {}, 0, 30).entries()
    assert (entry["submit"], entry["recorded"]["wait"]) == (60, 5)


def test_a_queue_policy_for_one_queue(simulate):
    text = (
        TWO
        + """jobs:
      - {name: a, runtime: 9, limit: 9, nodes: 1, queue: q}
      - {name: b, runtime: 9, limit: 9, nodes: 2, queue: q}
      - {name: c, runtime: 1, limit: 1, queue: q}
    """
    )
    assert starts(simulate, text)["c"] == 0
    assert starts(simulate, text, "-pqueues.q.queue-policy=fcfs")["c"] == 18


def test_generated_standby_jobs_leave_the_others_as_they_are():
    nodes = [(models.graph("gpu4"), 4)]
    alone, both = (generate.generate(nodes, 100, 1, 0.8, more).jobs for more in (0, 0.4))
    assert [job for job in both if not job.ask.queue] == alone
    assert [job.ask.preemptible_after for job in both if job.ask.queue] == [0] * 50


BOOKED = "{name: NAME, start: 1, duration: 9, nodes: 2, users: [ana]}"
ONE_JOB = "jobs: [{runtime: 1}]"
WARNINGS = {
    "no nodes": (SACCT, (), "does not say what its nodes were"),
    "no count": (SACCT, ("--xml=gpu8",), "64 are assumed"),
    "queues": (SACCT, MIXED, "all 2 queues share all nodes"),
    "too large": (SACCT, ("--xml=gpu4", "-N2"), "1 job that really ran cannot run here"),
    "memory": (SACCT.replace("cpu=100", "mem=9T,cpu=1"), MIXED, "1 job: more memory than a node"),
    "other hosts": (SACCT, (*MIXED, "--config=site.toml"), "3 jobs: no node meets"),
    "topology": (SACCT, (*MIXED, "--config=site.toml"), "topology entries are not used"),
    "whole nodes": (SACCT.replace("gpu=4", "gpu=1"), (*MIXED, "-pexclusive=1"), "are 400% of"),
    "a guess": (preempted_history(), (), "they run until they are preempted again"),
    "no standby": (preempted_history({"preemptible-after": "inf"}), (), "not standby jobs here"),
    "shards": (SACCT, ("--shards-per-gpu=4",), "--shards-per-gpu is not used"),
    "seed": (ONE_JOB, ("--seed=2",), "--seed is not used"),
    "load": (ONE_JOB, ("--load=2",), "--load is not used"),
    "threads": (ONE_JOB, ("--cpus-per-core=2",), "--cpus-per-core is not used"),
    "format": (ONE_JOB, ("-n",), "not used with --json"),
    "a key": (ONE_JOB, ("-plog-level=debug",), "log-level has no effect"),
    "a queue": (ONE_JOB, ("-pqueues.x.exclusive=true",), "no job is in the queue x"),
    "one -N": ("", ("--config=site.toml", "-N1", "--jobs=1"), "only the first of 2 kinds"),
}


@pytest.mark.parametrize("case", WARNINGS)
def test_nothing_is_passed_over_in_silence(simulate, case):
    text, words, message = WARNINGS[case]
    assert message in "\n".join(simulate(text, *words, "--json")["warnings"])


def saved_machine(**changes):
    machine = {**codec.encode(models.graph("gpu4")), **changes}
    site = {"machines": {"m": machine}, "cluster": [{"machine": "m", "nodes": 1}]}
    return json.dumps({**site, "jobs": [{"runtime": 1}]})


def test_a_saved_machine_whose_whole_numbers_have_gained_a_point(simulate):
    text = json.dumps(json.loads(saved_machine(), parse_int=float))
    assert simulate(text, "--json")["policies"][0]["jobs"] == 1


REFUSED = {
    "a count is missing": (ONE_JOB, MIXED[:-1], "there are 1 -N for 2 machines"),
    "sizes differ": (
        "cluster: [{machine: gpu4, nodes: 3, hosts: a}]\n" + ONE_JOB,
        (),
        "same number",
    ),
    "a stranger": (TWO + "drained: [{hosts: b1}]\n" + ONE_JOB, (), "no host 'b1'"),
    "two reservations": (
        TWO + f"reservations: [{BOOKED}, {BOOKED.lower()}]\n" + ONE_JOB,
        (),
        "'name' needs 2 nodes, but only 0",
    ),
    "two shapes": (
        "jobs: [{runtime: 1, cores: 1, resources: []}]",
        (),
        "either resources or cores",
    ),
    "a later job": ("jobs: [{runtime: 1}, {runtime: 2}, {runtime: -1}]", (), "jobs[2]: runtime"),
    "a later key": ("jobs: [{runtime: 1}, {runtime: 2}, {runtime: 1, x: 1}]", (), "jobs[2]: Add"),
    "cores": (saved_machine(cores=[["0", 0, 0, 0]]), (), "has 1 cores, but names others"),
    "a type": (saved_machine(links=[[0, 1, "x"]]), (), "machines.m.links[0][2]"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_replay_that_cannot_be_set_up_says_why(simulate, case):
    text, words, message = REFUSED[case]
    assert message in simulate(text, *words, status=1)


def test_a_plot_hides_no_line_and_has_no_negative_axis(monkeypatch):
    drawn = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda it, *_, **__: drawn.append(it))
    runs = [Run(Job(0, 10, 0, None), 0, 10, 1, 0)]
    summaries = [{"policy": name, "mean_wait": 0, "ideal_share": 1} for name in "ab"]
    plot.draw("unused.png", summaries, {"a": runs, "b": runs}, 0, Size(4, 1))
    axes = [axis for axis in drawn[0].get_axes() if axis.axison]
    assert "Ideal placements, %" in [axis.get_title("left") for axis in axes]
    assert [len(axis.lines) for axis in axes if axis.lines] == [1] * 6
    assert all(axis.get_xlim()[0] == 0 for axis in axes)
    assert all(axis.get_ylim()[0] == 0 for axis in axes if axis.lines)
