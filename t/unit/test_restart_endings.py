"""Why a run ended, from its eventlog and the faults of its nodes."""

import pytest

from fluxsched_py.broker.restarts import endings, life, run_record
from fluxsched_py.broker.restarts.endings import Fault
from rlite import rset
from rlite.errors import InputError

OWNER, GUEST = 0, 1000
NODES = rset.decode(
    {
        "version": 1,
        "execution": {
            "R_lite": [{"rank": "1-2", "children": {"core": "0"}}],
            "nodelist": ["node[1-2]"],
        },
    }
)


def event(time, name, **context):
    return {"timestamp": time, "name": name, "context": context}


def raised(time, kind, user=OWNER, severity=0, note=""):
    return event(time, "exception", type=kind, severity=severity, userid=user, note=note)


def warned(time, user=OWNER):
    return raised(time, "preempt", user, 5, "preempted for job f1: it will be ended in 30s")


def exited(time, code):
    return event(time, "finish", status=code << 8)


def lived(*events):
    submit = event(1, "submit", userid=GUEST, urgency=16, flags=0)
    return life.read([submit, event(2, "validate"), event(3, "alloc"), *events], OWNER)


LOST, DRAIN = Fault("node-lost", 100, 0b100), Fault("drained", 100, 0b010)
CASES = {
    "its own error": ([exited(100, 3)], [], "failed", False),
    "a lost node": ([raised(100, "exec"), exited(101, 1)], [LOST], "node-lost", True),
    "another job's node": ([exited(100, 1)], [LOST._replace(ranks=0b1000)], "failed", False),
    "a batch job that goes on": ([exited(900, 0)], [LOST], "completed", False),
    "a batch job that fails soon": ([exited(900, 1)], [LOST], "node-lost", True),
    "a batch job that fails late": ([exited(9000, 1)], [LOST], "node-lost", False),
    "a drain": ([exited(110, 1)], [DRAIN], "drained", True),
    "a drain long ago": ([exited(9000, 1)], [DRAIN], "failed", False),
    "a time limit": ([raised(200, "timeout"), exited(201, 1)], [LOST], "timeout", False),
    "a late cancel": ([raised(100, "exec"), raised(101, "cancel")], [LOST], "cancelled", False),
    "exit 0 at the warning": (
        [warned(100), raised(101, "preempt", GUEST), exited(101, 0)], [DRAIN], "preempted", False,
    ),
    "a crash at the warning": ([warned(100), exited(101, 1)], [], "preempted", False),
    "spared, and failed later": ([warned(100), exited(500, 1)], [], "failed", False),
    "a time limit in the grace": ([warned(100), raised(101, "timeout")], [], "timeout", False),
    "a forged preemption": (
        [warned(100, GUEST), raised(101, "preempt", GUEST)], [], "failed", False,
    ),
}  # fmt: skip


@pytest.mark.parametrize(("events", "faults", "cause", "keeps_place"), CASES.values(), ids=CASES)
def test_the_cause(events, faults, cause, keeps_place):
    job = lived(*events)
    found = endings.is_in_doubt(job) and endings.by_fault(job, NODES, faults)
    ending = found or endings.plain(job)
    assert (ending.cause, ending.keeps_place) == (cause, keeps_place)


def test_an_ending_names_the_lost_node_and_shuns_the_drained_one_too():
    ending = endings.by_fault(lived(exited(100, 1)), NODES, [LOST, DRAIN])
    assert (ending.detail, ending.ranks) == ("lost node2", "1-2")


def test_only_the_owner_can_report_a_lost_host():
    notes = {GUEST: "node failure on node1 (rank 1)", OWNER: "node failure on node2 (rank 2)"}
    job = lived(*(raised(100, "exec", user, note=note) for user, note in notes.items()))
    assert job.lost_hosts == {"node2": 100}


@pytest.mark.parametrize(
    ("text", "problem"),
    [("{", "damaged"), ('{"version": 1}', "damaged"), ('{"version": 2}', "release")],
)
def test_a_record_that_cannot_be_read_says_why(text, problem):
    with pytest.raises(InputError, match=problem):
        run_record.decode(text)


@pytest.mark.parametrize(
    ("events", "asked", "cause", "limit"),
    [
        ([raised(1003, "timeout")], 5000, "cut", 4000),
        ([raised(1003, "timeout")], 0, "cut", 0),
        ([raised(1003, "timeout")], 1050, "cut", 100),
        ([exited(950, 1)], 5000, "cut", 4053),
        ([exited(950, 0)], 5000, "completed", 5000),
        ([exited(900, 1)], 5000, "failed", 5000),
        ([raised(500, "timeout", GUEST)], 5000, "timeout", 5000),
        ([event(9, "resource-update", expiration=5003), raised(5003, "timeout")],
         5000, "timeout", None),
    ],
)  # fmt: skip
def test_only_a_limit_that_was_less_than_asked_cuts_a_job_short(events, asked, cause, limit):
    resources = rset.decode(rset.encode(NODES))
    resources.starttime, resources.expiration = 3, 1003
    resources.scheduling = {"topo": {"job": "7", "asked-limit": asked}}
    system = {"topo": {"min-time": 100}, "shell": {"options": {"signal": {"timeleft": 60.0}}}}
    its_life = lived(*events)
    ending = endings.with_limit(endings.plain(its_life), 7, its_life, system, resources)
    assert (ending.cause, ending.limit) == (cause, limit)
