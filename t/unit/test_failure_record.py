"""What counts as a node's failure and repair. t4870 tries the record on brokers that die."""

import json

import pytest

from fluxsched_py import config
from fluxsched_py.broker.failures import node, planned
from fluxsched_py.broker.failures.history import History
from fluxsched_py.broker.failures.node import DAY, Failure, Node
from fluxsched_py.engine import AdvanceReservation, Inventory
from fluxsched_py.steps import finish
from rlite import idset, rset
from rlite.errors import InputError


def started(size=10, *reservations):
    execution = {
        "R_lite": [{"rank": f"0-{size - 1}", "children": {"core": "0"}}],
        "nodelist": [f"n[0-{size - 1}]"],
    }
    inventory = Inventory(rset.decode({"version": 1, "execution": execution}), config.Config())
    inventory.set_reservations(reservations)
    history = History(inventory)
    play(history, (1, "restart", ""), (2, "online", f"0-{size - 1}"))
    return history


def event(time, name, ranks, reason=""):
    context = {"online" if name == "restart" else "idset": ranks, "reason": reason}
    return {"timestamp": time, "name": name, "context": context}


def play(history, *events, known=0):
    for it in events:
        finish(history.apply(event(*it), known))
    return spans(history)


def spans(history):
    nodes = history.nodes.items()
    return {rank: [it[:3] for it in record.failures] for rank, record in nodes if record.failures}


CASES = {
    "a loss": ([(10, "offline", "1"), (20, "online", "1")], {1: [(10, 20, "lost")]}),
    "a drain with no reason": ([(10, "drain", "1")], {1: [(10, None, "drained")]}),
    "a loss and a drain are one": (
        [
            (10, "offline", "1"),
            (11, "drain", "1", "dead"),
            (20, "online", "1"),
            (30, "undrain", "1"),
        ],
        {1: [(10, 30, "lost")]},
    ),
    "a node that is undrained while down is not repaired": (
        [
            (10, "drain", "1", "fan"),
            (11, "offline", "1"),
            (12, "undrain", "1"),
            (40, "online", "1"),
        ],
        {1: [(10, 40, "drained")]},
    ),
    "a new reason does not hide a fault": (
        [(10, "drain", "1", "fan"), (11, "drain", "1", "maintenance"), (12, "undrain", "1")],
        {1: [(10, 12, "drained")]},
    ),
    "a planned reboot excuses no later loss": (
        [
            *[(10, "drain", "1", "maintenance"), (11, "offline", "1")],
            *[(12, "undrain", "1"), (13, "online", "1"), (14, "offline", "1")],
        ],
        {1: [(14, None, "lost")]},
    ),
    "events that the journal repeats": (
        [(10, "drain", "1"), (11, "undrain", "1")] * 2,
        {1: [(10, 11, "drained")]},
    ),
    "a drain of all": ([(10, "drain", "0-9"), (11, "offline", "3"), (20, "undrain", "0-9")], {}),
    "a slow reboot of all spares the earlier failures": (
        [
            *[(10, "offline", "1"), (900, "drain", "2", "fan")],
            *[(1000 + 100 * rank, "offline", str(rank)) for rank in range(2, 10)],
            (2000, "online", "1-9"),
        ],
        {1: [(10, 2000, "lost")], 2: [(900, None, "drained")]},
    ),
    "a loss just after a reboot": (
        [(10, "offline", "1-9"), (20, "online", "1-9"), (30, "offline", "4")],
        {4: [(30, None, "lost")]},
    ),
    "a switch's nodes": ([(10, "offline", "1-5")], {n: [(10, None, "lost")] for n in range(1, 6)}),
    "a restart of the instance": (
        [(10, "offline", "1"), (20, "restart", "0"), (30, "online", "1-5")],
        {1: [(10, 30, "lost")]},
    ),
    "a rank that is not in R": ([(10, "offline", "12")], {}),
}


@pytest.mark.parametrize("case", CASES)
def test_what_counts(case):
    events, expected = CASES[case]
    assert play(started(), *events) == expected


def test_one_of_two_nodes_is_not_the_whole_cluster():
    assert play(started(2), (10, "offline", "1")) == {1: [(10, None, "lost")]}


def test_a_reboot_is_recognized_across_a_reload():
    before, after = started(), started()
    assert play(before, (10, "offline", "1-5"))
    after.nodes = before.nodes
    play(after, (10, "offline", "1-5"), known=-1)
    assert play(after, (20, "offline", "6-9")) == {}


def test_an_event_counts_only_for_the_nodes_that_do_not_know_it():
    events = [(10, "drain", "1-2"), (20, "offline", "3-4")]
    assert list(play(started(), *events, known=idset.decode("1,4"))) == [2, 3]


def test_a_window_excuses_only_its_nodes_and_its_time():
    window = AdvanceReservation("fix", 100, 50, idset.decode("1-2"))
    class_time = AdvanceReservation("class", 100, 50, idset.decode("3"), users=(1000,))
    events = [(99, "drain", "1"), (110, "drain", "2-3"), (200, "offline", "2")]
    assert play(started(10, window, class_time), *events) == {
        1: [(99, None, "drained")],
        3: [(110, None, "drained")],
    }


@pytest.mark.parametrize(
    ("reason", "is_planned"),
    [
        *[(it, True) for it in ("Maintenance", "os_upgrade", "planned reboot", "update defaults")],
        *[(it, False) for it in ("", "reboot", "unplanned maintenance", "firmware update failed")],
        ("prolog timed out for job ƒ1", False),
    ],
)
def test_reasons(reason, is_planned):
    assert planned.by_reason(reason) == is_planned


def test_a_drain_before_the_instance_started_goes_by_its_host():
    history = History(started()._inventory)
    old = event(10, "drain", "1-2")
    old["context"]["nodelist"] = "n7,gone"
    finish(history.apply(old))
    assert spans(history) == {7: [(10, None, "drained")]}


def test_a_device_fails_apart_from_its_node():
    def gpu(name, time, reason="ECC"):
        return {"type": "gpu", "name": name, "time": time, "reason": reason}

    history = started()
    finish(
        history.devices_are({1: [gpu("0", 10)], 2: [gpu("0", 10, "upgrade")]}, lambda *_: True, 10)
    )
    finish(
        history.devices_are(
            {1: [gpu("0", 10), gpu("1", 15)], 3: [gpu("0", 5)]}, lambda _, time: time == 15, 15
        )
    )
    play(history, (20, "offline", "1"), (30, "online", "1"), (2 * DAY, "offline", "1"))
    finish(history.devices_are({1: []}, lambda *_: True, 3 * DAY))
    assert spans(history) == {
        1: [(10, 3 * DAY, "device"), (20, 30, "lost"), (2 * DAY, None, "lost")]
    }
    assert (history.nodes[1].count(0), history.nodes[1].repaired) == (2, 3 * DAY)


def test_a_node_that_is_cleared_while_drained_may_be_rebooted():
    history = started()
    play(history, (10, "drain", "1", "fan"))
    finish(history.clear([1]))
    assert play(history, (20, "offline", "1"), (30, "online", "1"), (40, "undrain", "1")) == {}


def test_a_record_is_bounded_and_keeps_a_failure_that_lasts():
    record = Node()
    record.fail(node.DEVICE, 1, "x" * 1000)
    for day in range(1, 400):
        record.fail(node.LOST, day * DAY)
        record.mend(node.LOST, day * DAY + 1)
    record.trim(1000, 400 * DAY)
    assert len(record.failures) == 1 + 365 and len(record.failures[0].reason) <= 80
    record.trim(3, 400 * DAY)
    assert [it.start for it in record.failures] == [1, 398 * DAY, 399 * DAY]


STORED = {"host": "n1", "rank": 1, "marks": ["lost"], "failures": [[1.5, None, "lost", ""]]}


def test_the_stored_form():
    record, host, rank = node.read(STORED)
    assert (record.failures, record.marks) == ([Failure(1.5, None, "lost", "")], {"lost"})
    assert json.loads(json.dumps(node.write(record, host, rank))) == STORED


@pytest.mark.parametrize(
    "damage",
    [
        {"host": None},
        {"marks": [[]]},
        {"failures": [[1, 2]]},
        {"failures": [[float("nan"), None, "lost", ""]]},
        {"failures": [[1, 2, ["lost"], ""]]},
    ],
)
def test_a_damaged_entry_is_refused(damage):
    with pytest.raises(InputError):
        node.read({**STORED, **damage})


def test_an_event_for_many_nodes_is_taken_in_steps():
    history = started(16384)
    for name in ("offline", "online", "drain", "undrain"):
        assert len(list(history.apply(event(10, name, "1-8192")))) >= 64
