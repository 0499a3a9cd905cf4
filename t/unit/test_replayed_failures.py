"""Failures, restarts, checkpoints and the work that is lost, in a replay and in an export."""

from collections import Counter

import pytest

from fluxsched_py.broker.restarts.run_record import RunRecord
from fluxsched_py.cli.commands.export import failures as exported
from fluxsched_py.cli.commands.export import restarts
from fluxsched_py.cli.commands.export.failures import Casualty
from fluxsched_py.cli.instance.failures import Failure


@pytest.fixture
def runs(simulate):
    """Each run as its job, its start, its end and its ranks."""

    def run(jobs, *words, **site):
        rows = simulate(jobs, "--by=job", "--json", *words, **site)["by"]
        return [(row["job"], row["start"], row["end"], row["ranks"]) for row in rows]

    return run


def job(name="a", runtime=100, restart=3, **more):
    shape = {} if {"gpus", "cores"} & more.keys() else {"nodes": 1}
    topo = {**({"restart": restart} if restart else {}), **more.pop("topo", {})}
    return {"name": name, "runtime": runtime, **shape, "topo": topo, **more}


def out(hosts, start, duration=1000, **more):
    return {"hosts": str(hosts), "start": start, "duration": duration, **more}


def test_a_job_goes_on_from_its_last_checkpoint_and_loses_the_rest(simulate, runs):
    jobs = [job(runtime="10h", startup="30m", checkpoint="2h")]
    failures = [out(0, "5h")]
    assert runs(jobs, failures=failures) == [("a", 0, 18000, "0"), ("a", 18000, 41400, "1")]
    [found] = simulate(jobs, "--json", failures=failures)["policies"]
    keys = ("jobs", "failed", "restarts", "preempted", "gpu_hours", "lost_gpu_hours")
    assert [found[key] for key in keys] == [1, 1, 1, 0, 46, 4]
    header = simulate(jobs, failures=failures).splitlines()[0].split()
    assert {"FAILED", "RESTARTS", "LOST-GPU-HOURS"} < set(header) and "PREEMPTED" not in header


FIRST = ("a", 0, 50, "0")
OUTCOMES = {
    "no restart was asked for": ([job(restart=0)], [out(0, 50)], [FIRST]),
    "no checkpoint": ([job()], [out(0, 50)], [FIRST, ("a", 50, 150, "1")]),
    "at a checkpoint": ([job(checkpoint=25)], [out(0, 50)], [FIRST, ("a", 50, 100, "1")]),
    "in its startup": ([job(startup=60, checkpoint=5)], [out(0, 50)], [FIRST, ("a", 50, 210, "1")]),
    "an idle node": ([job()], [out(1, 50)], [("a", 0, 100, "0")]),
    "at its start": ([job()], [out(0, 0)], [("a", 0, 100, "1")]),
    "at its end": ([job()], [out(0, 100)], [("a", 0, 100, "0")]),
    "in its overhead": ([job(overhead=20)], [out(0, 110)], [("a", 0, 100, "0")]),
    "with an overhead": ([job(overhead=20)], [out(0, 50)], [FIRST, ("a", 70, 170, "1")]),
    "back at once": ([job()], [out(0, 50, 0)], [FIRST, ("a", 50, 150, "1")]),
    "its limit": ([job(limit=50)], [out(0, 50)], [FIRST]),
    "a new limit": ([job(limit=60)], [out(0, 50)], [FIRST, ("a", 50, 110, "1")]),
    "its restarts are used up": (
        [job(restart=1)],
        [out(0, 50, 1), out(1, 70)],
        [FIRST, ("a", 50, 70, "1")],
    ),
    "two at once cost one restart": (
        [job(restart=1, nodes=2)],
        [out(0, 50, 10), out(1, 50, 20)],
        [("a", 0, 50, "0-1"), ("a", 70, 170, "0-1")],
    ),
    "they overlap": (
        [job(nodes=2)],
        [out(0, 50, 100), out(0, 60, 10), out(0, 150, 50)],
        [("a", 0, 50, "0-1"), ("a", 200, 300, "0-1")],
    ),
    "a spare": ([job(nodes=2, spares=1)], [out(1, 50)], [("a", 0, 100, "0-1")]),
    "no spare for its first": (
        [job(nodes=2, spares=1, restart=0)],
        [out(0, 50)],
        [("a", 0, 50, "0-1")],
    ),
    "all jobs on the node": (
        [job(cores=1, requires=0), job("b", cores=1, requires=0, restart=0)],
        [out(0, 50, 10)],
        [FIRST, ("b", 0, 50, "0"), ("a", 60, 160, "0")],
    ),
}


@pytest.mark.parametrize("case", OUTCOMES)
def test_what_a_failure_does(runs, case):
    jobs, failures, expected = OUTCOMES[case]
    for entry in jobs:
        if "requires" in entry:
            entry["constraints"] = {"ranks": [str(entry.pop("requires"))]}
    assert runs(jobs, failures=failures) == expected


def test_the_site_caps_the_restarts(runs):
    failures = [out(0, 50, 1), out(1, 70)]
    assert len(runs([job()], failures=failures)) == 3
    assert len(runs([job()], "-pmax-restarts=1", failures=failures)) == 2
    assert runs([job()], config={"max-restarts": 0}, failures=failures) == [FIRST]


def test_a_checkpoint_counts_whatever_the_rounding_of_times(runs):
    jobs = [job(runtime=1, submit=0.1, checkpoint=0.1)]
    assert runs(jobs, failures=[out(0, 0.4)])[1] == ("a", 0.3, 1, "1")


def test_a_failed_job_keeps_its_place_and_its_survivors(runs):
    jobs = [job("first", 30), job(nodes=2), job("b", nodes=2, submit=1)]
    found = runs(jobs, nodes=3, failures=[out(2, 20), out(1, 60, 10)])
    assert [run for run in found if run[0] != "first"] == [
        ("a", 0, 20, "1-2"),
        ("a", 30, 60, "0-1"),
        ("a", 70, 170, "0-1"),
        ("b", 170, 270, "0-1"),
    ]


def test_a_preempted_job_waits_its_turn(simulate, runs):
    standby = {"preemptible-after": 0}
    jobs = [job(checkpoint=20, **standby), job("b", **standby), job("urgent", 10, submit=40)]
    site = {"nodes": 1, "config": {"preempt": True, "preempt-grace": 10}}
    expected = [FIRST, ("urgent", 50, 60, "0"), ("b", 60, 160, "0"), ("a", 160, 220, "0")]
    assert runs(jobs, **site) == expected
    [found] = simulate(jobs, "--json", **site)["policies"]
    assert (found["preempted"], found["lost_gpu_hours"]) == (1, pytest.approx(40 / 3600, 1e-3))


def test_a_failure_in_the_grace_does_not_win_a_job_its_nodes_back(runs):
    jobs = [job(nodes=2, **{"preemptible-after": 0}), job("urgent", 10, submit=40)]
    config = {"preempt": True, "preempt-grace": 30}
    assert runs(jobs, config=config, failures=[out(1, 50, 5)]) == [
        ("a", 0, 50, "0-1"),
        ("urgent", 50, 60, "0"),
        ("a", 60, 160, "0-1"),
    ]


FPGA = {"resources": [{"type": "fpga", "items": ["x"]}]}
HOLDERS = {
    "a GPU": ([job(gpus=4)], "gpu:2", True),
    "a whole node": ([job()], "gpu:2", True),
    "a share": ([job(cores=1, topo={"gpu-share": "1/2"})] * 8, "gpu:2", True),
    "no GPU": ([job(cores=1)], "gpu:2", False),
    "an item": ([job(cores=1, topo={"gres": "fpga"})], "fpga:x", True),
    "no item": ([job(gpus=4)], "fpga:x", False),
}


@pytest.mark.parametrize("case", HOLDERS)
def test_the_failure_of_a_device_ends_only_those_who_hold_it(simulate, case):
    jobs, device, is_held = HOLDERS[case]
    site = {"nodes": 1, "config": FPGA, "failures": [out(0, 50, device=device)]}
    [found] = simulate(jobs, "--json", **site)["policies"]
    assert found["failed"] == found["restarts"] == is_held * (2 if case == "a share" else 1)


def test_a_job_runs_through_a_drain_but_not_through_a_failure_within_it(runs):
    site = {"nodes": 1, "drained": [out(0, 10, 90)], "failures": [out(0, 50, 10)]}
    assert runs([job()], **site) == [FIRST, ("a", 100, 200, "0")]
    site = {"nodes": 1, "drained": [out(0, 10, device="gpu:0")]}
    failures = [out(0, 50, device="gpu:0")]
    assert runs([job(gpus=4)], failures=failures, **site) == [FIRST, ("a", 1050, 1150, "0")]


def test_a_job_restarts_inside_its_reservation(runs):
    booked = [{"name": "lab", "start": 0, "duration": 500, "hosts": "0", "users": ["ana"]}]
    jobs = [job(user="ana", limit=100, topo={"reservation": "lab"})]
    found = runs(jobs, reservations=booked, failures=[out(0, 50, 10)])
    assert found == [FIRST, ("a", 60, 160, "0")]


def test_narrow_jobs_take_the_node_that_was_repaired_last(runs):
    failures = [out(2, 0, 20), out(1, 0, 10)]
    assert runs([job(submit=30)], nodes=4, failures=failures) == [("a", 0, 100, "2")]
    assert runs([job(submit=30)], nodes=4, drained=failures) == [("a", 0, 100, "0")]
    repairs = [
        {"hosts": "1", "time": -5000},
        {"hosts": "3", "time": 9},
        {"hosts": "2", "time": "1h"},
    ]
    assert runs([job(submit=30)], nodes=4, repairs=repairs) == [("a", 0, 100, "3")]
    repairs = [{"hosts": "1", "time": -5000}, {"hosts": "2", "time": -9}]
    assert runs([job()], nodes=4, repairs=repairs) == [("a", 0, 100, "2")]


def test_a_restart_that_never_starts_is_told_of(simulate):
    text = simulate([job(nodes=2)], failures=[{"hosts": "node1", "start": 50}])
    assert "1 job never started or restarted" in text


def test_a_jobs_wait_is_that_of_all_its_runs_and_large_jobs_weigh_more(simulate):
    jobs = [job(nodes=2, checkpoint=10), job("b", 200, gpus=2)]
    [found] = simulate(jobs, "--json", failures=[out("0-1", 50, 30)])["policies"]
    # The first has two nodes for 100 s and waits 30 s. The other has half a node, and waits 130 s.
    waits = [found[key] for key in ("mean_wait", "worst_wait", "weighted_wait")]
    assert waits == [80, 130, round((30 * 200 + 130 * 100) / 300, 1)]


BAD = {
    "a host": ({}, out("b1", 1), "a failure: the cluster has no host 'b1'"),
    "a GPU": ({}, out(0, 1, device="gpu:4"), "a failure: 'node0' has no device 'gpu:4'"),
    "an item": ({}, out(0, 1, device="fpga:y"), "has no device 'fpga:y'"),
    "a duration": ({}, out(0, 1, -1), "failures[0].duration"),
    "a start": ({}, out(0, "inf"), "failures[0]: start must be a time"),
    "a startup": ({"startup": "soon"}, out(0, 1), "jobs[0]: startup must be a duration"),
    "no end of startup": ({"startup": "inf"}, out(0, 1), "jobs[0]: times must be from 0"),
    "a checkpoint": ({"checkpoint": -5}, out(0, 1), "jobs[0].checkpoint"),
    "spares": ({"spares": -1}, out(0, 1), "jobs[0].spares"),
    "recorded ranks": ({"recorded": {"wait": 0, "ranks": [1]}}, out(0, 1), "jobs[0]"),
    "a recorded restart": (
        {"recorded": {"wait": 0, "runtime": 1, "restarts": [{"wait": 0}]}},
        out(0, 1),
        "jobs[0].recorded.restarts[0]",
    ),
    "restarts": ({"restart": -1}, out(0, 1), "topo.restart"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_value_is_named(simulate, case):
    keys, failure, message = BAD[case]
    assert message in simulate([job(**keys)], failures=[failure], config=FPGA, status=1)


def test_a_failure_of_what_other_nodes_lack_is_left_out(simulate):
    text = simulate([job()], "--xml=cpu8", "-N2", failures=[out(0, 1, device="gpu:0")])
    assert "a failure is left out" in text


def test_an_export_ends_jobs_only_where_a_fault_did():
    recorded = [
        Failure("a", 0, 10, 20, "lost", ""),
        Failure("a", 0, 30, 40, "drained", "fan"),
        Failure("b", 1, 90, 110, "lost", ""),
        Failure("a", 0, 120, 130, "lost", ""),
        Failure("c", 2, 120, 130, "lost", ""),
        Failure("a", 0, 140, 150, "drained", "fan"),
        Failure("b", 1, 160, 170, "device", "gpu:2 ecc"),
        Failure("c", 2, 180, None, "lost", ""),
    ]
    casualties = [Casualty(0b101, 111, 119.9), Casualty(0b10, 111, 165)]
    drain = out(0, 40, 10)
    assert exported.saved(recorded, casualties, [drain], 100) == {
        "drained": [drain, out(1, 60, 10, device="gpu:2")],
        "failures": [
            out(1, 0, 10),
            out("0,2", 20, 10),
            {"hosts": "2", "start": 80},
            out(1, 65, 0, device="gpu:2"),
        ],
        "repairs": [{"hosts": h, "time": t} for h, t in (("0", -60), ("0", 50), ("1", 70))],
    }


def exported_runs(first=0, **last):
    """A job that failed, was preempted and ran again, and the job that preempted it."""

    def run(number, submit, wait, runtime, ranks, **ending):
        past = {"wait": wait, "cores": 64, "gpus": 4, "ranks": ranks, **ending}
        more = {"submit": submit, "limit": 70, "preemptible-after": 0, "recorded": past}
        return job(runtime=runtime, restart=2, **more), RunRecord(7, number)

    urgent = job(
        "urgent", 10, 0, submit=70, recorded={"wait": 5, "cores": 64, "gpus": 4, "ranks": "1"}
    )
    all_runs = [
        run(0, 0, 0, 50, "0", failed=True),
        run(1, 50, 0, 25, "1", preempted=True, **{"left-after": 5}),
        (urgent, None),
        run(2, 75, 10, 30, "1", **last),
    ]
    return restarts.joined(all_runs[first:], Counter())


@pytest.mark.parametrize("last", [{}, {"failed": True}])
def test_a_replay_of_exported_restarts_has_the_recorded_runs(simulate, last):
    site = {"config": {"preempt": True}, "failures": [out(0, 50)]}
    answer = simulate(exported_runs(**last), "--by=job", "--json", **site)
    rows = {"default": [], "recorded": []}
    for row in answer["by"]:
        row.pop("borrowed_gpu_hours", None)
        rows[row.pop("policy")].append(row)
    assert rows["default"] == rows["recorded"] and len(rows["default"]) == 4
    [replayed], real = answer["policies"], answer["recorded"]
    assert {key: replayed[key] for key in real} == {**real, "policy": "default"}
    assert (real["jobs"], real["failed"], real["restarts"]) == (2, 1 + len(last), 2)


def test_a_job_that_nothing_strikes_in_the_replay_keeps_to_its_limit(runs):
    assert runs(exported_runs())[0] == ("a", 0, 70, "0")


def test_the_restarts_that_an_export_leaves_out_are_used_up():
    assert [entry["topo"] for entry in exported_runs(first=1)] == [{"restart": 1}, {}]
