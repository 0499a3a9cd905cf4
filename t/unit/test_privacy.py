"""What guests see of the engine's real answers. t3400 tries the same on a broker."""

import copy
import json

import pytest
from rig import JobspecReader, Rig, jobspec, machine, network

from fluxsched_py.broker import privacy
from fluxsched_py.broker.screens import Guest
from fluxsched_py.engine import report
from fluxsched_py.steps import finish

ALICE, BOB = 70001, 70002
STANDBY, FIRM, FIRST, SECOND = ALICES_JOBS = 900001, 900002, 900003, 900004
# The keys that `privacy` lets through with all that is in them.
WHOLE = {"graph", "items", "counters", "held", "pools", "resources", "properties", "free"}
WHOLE |= {"network", "winner", "runners_up", "all", "allocated", "down"}


@pytest.fixture(scope="module")
def answers():
    """Alice has two running and two pending jobs. One of them holds a drained GPU."""
    rig = Rig(*[machine([2, 2], gpus=[0, 1])] * 2, network=network([1, 1]), preempt=True)
    rig.submit(g=1, time=500, after=400, mem="1G", jobid=STANDBY, user=ALICE)
    rig.submit(g=1, time=300, jobid=FIRM, user=ALICE)
    rig.submit(nodes=2, c=4, time=100, jobid=FIRST, user=ALICE)
    rig.submit(n=8, time=100, jobid=SECOND, user=ALICE)
    rig.drain(0, ("gpu", "0"), ("gpu", "1"))
    assert set(rig.started) == {STANDBY, FIRM}

    def dry_run(**job):
        return rig.ask(report.dry_run, *JobspecReader().read(jobspec(**job)), 16, BOB)

    user, wait = rig.ask(report.why, SECOND)
    found = {
        "resource-status": rig.ask(report.resource_status),
        "topo-activity": rig.ask(report.activity),
        "topo-explain start": dry_run(time=10),
        "topo-explain behind": dry_run(c=4),
        "topo-explain full": dry_run(nodes=2, c=4),
        "topo-explain never": dry_run(c=5),
        "topo-holders": {"holders": rig.ask(report.drained_holders)},
        "topo-network": rig.ask(report.network_status),
        "topo-node": rig.ask(report.node_status, 0),
        "topo-nodes": rig.ask(report.node_page, 0),
        "topo-promises": rig.ask(report.promises, 0, None),
        "topo-running": rig.ask(report.running_page, None, None),
        "topo-status": rig.ask(report.cluster_status),
        "topo-why": {"queued": True, "user": user, **wait},
    }
    assert found["topo-explain behind"]["reason"]["job"] in ALICES_JOBS
    assert found["topo-holders"]["holders"] and found["topo-promises"]["jobs"]
    return found


def seen(name, answer, user, private=False):
    return finish(privacy.screened(f"sched.{name.split()[0]}", answer, Guest(user, private)))


def with_secrets(value):
    """Add a key to every object."""
    if isinstance(value, dict):
        members = {key: it if key in WHOLE else with_secrets(it) for key, it in value.items()}
        return {**members, "new": "secret"}
    return list(map(with_secrets, value)) if isinstance(value, list) else value


VIEWS = pytest.mark.parametrize("user", [ALICE, BOB])
MODES = pytest.mark.parametrize("private", [False, True])


@VIEWS
@MODES
def test_a_key_that_is_not_listed_reaches_no_guest(answers, user, private):
    for name, answer in answers.items():
        assert seen(name, with_secrets(answer), user, private) == seen(name, answer, user, private)


def test_a_listed_key_that_has_become_an_object_reaches_no_guest():
    answer = {"running": {"by_user": {ALICE: 2}}, "pending": [FIRST], "gpu_order": "pci"}
    assert seen("topo-status", answer, BOB) == {"gpu_order": "pci"}


@VIEWS
@MODES
def test_the_answer_is_left_as_it_was(answers, user, private):
    for name, answer in answers.items():
        before = copy.deepcopy(answer)
        seen(name, answer, user, private)
        assert answer == before


def test_a_guest_sees_all_about_their_own_jobs(answers):
    for name, answer in answers.items():
        assert json.dumps(seen(name, answer, ALICE)) == json.dumps(answer)


def test_in_private_mode_no_answer_names_another_job_or_user(answers):
    for name, answer in answers.items():
        text = json.dumps(seen(name, answer, BOB, private=True))
        assert not [number for number in (ALICE, *ALICES_JOBS) if str(number) in text], name
    status = seen("topo-status", answers["topo-status"], BOB, private=True)
    assert (status["running"], status["pending"]) == (None, None)


def test_of_anothers_job_a_guest_sees_what_flux_jobs_shows(answers):
    running = seen("topo-running", answers["topo-running"], BOB)["jobs"]
    assert {(job["id"], job["standby"]) for job in running} == {(STANDBY, None), (FIRM, None)}
    on_node = seen("topo-node", answers["topo-node"], BOB)["jobs"]
    assert {tuple(job) for job in on_node} == {("id", "user", "cores", "gpus")}
    assert set(seen("topo-why", answers["topo-why"], BOB)) == {
        "queued", "user", "reason", "estimate",
    }  # fmt: skip


def test_a_guest_learns_who_holds_a_drained_gpu_but_not_who_holds_an_item():
    gpu = {"id": FIRM, "user": ALICE, "host": "n0", "type": "gpu", "name": "0"}
    answer = {"holders": [gpu, {**gpu, "type": "fpga"}]}
    assert seen("topo-holders", answer, BOB) == {"holders": [gpu]}
    assert seen("topo-holders", answer, ALICE) == answer


def test_a_long_answer_is_copied_in_steps(answers):
    [job, *_] = answers["topo-running"]["jobs"]
    for jobs in ([job] * 5000, [{**job, "parts": job["parts"] * 10_000}]):
        steps = privacy.screened("sched.topo-running", {"jobs": jobs}, Guest(BOB, False))
        assert len(list(steps)) >= 20


@pytest.mark.parametrize("method", ["drain", "reserve", "unreserve", "overlapping", "new"])
def test_a_request_that_is_not_listed_is_closed_to_guests(method):
    assert not privacy.is_open(f"sched.topo-{method}")
