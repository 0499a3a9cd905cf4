"""Quotas, borrowing, Unix groups and banks, in a replay and in an export."""

import functools
import grp
import json
import os
import pwd

import pytest

from fluxsched_py.cli.commands.export import people
from fluxsched_py.cli.commands.export.anonymous import Aliases

QUOTAS = {
    "vision": {"users": ["ana"], "gpus": 4},
    "speech": {"groups": ["talkers"], "banks": ["grant"], "gpus": 4},
}
CONFIG = {"preempt": True, "preempt-grace": 10, "quotas": QUOTAS}


@pytest.fixture
def simulate(simulate):
    return functools.partial(simulate, config=CONFIG)


@pytest.fixture
def runs(simulate):
    """Each run as its user, its start and its end."""

    def run(jobs, *words, **site):
        rows = simulate(jobs, "--by=job", "--json", *words, **site)["by"]
        return [(row["user"], row["start"], row["end"]) for row in rows]

    return run


def job(user, runtime=3600, **more):
    return {"name": "x", "user": user, "runtime": runtime, "gpus": 4, **more}


def by_quota(simulate, jobs, *keys):
    rows = simulate(jobs, "--by=quota", "--json")["by"]
    return {row["quota"]: [row[key] for key in keys] for row in rows}


BORROWS = {"topo": {"borrow": True, "restart": 1}, "checkpoint": 600}


@pytest.mark.parametrize(
    ("policy", "second"),
    [
        ("default", 3600),
        ("quotas=off", 0),
        ("quotas.vision.gpus=8", 0),
        ("quotas.vision.gpus=unlimited,quotas.vision.gpus-per-user=7.5", 3600),
    ],
)
def test_a_job_over_its_quota_waits(runs, policy, second):
    assert [run[1] for run in runs([job("ana", count=2)], "-p", policy)] == [0, second]


def test_a_job_counts_by_its_bank_its_user_or_its_users_groups(simulate):
    jobs = [
        job("ana"),
        job("ana", bank="grant"),
        job("bo"),
        job("bo", groups=["talkers"]),
        job("cy"),
    ]
    assert by_quota(simulate, jobs, "jobs") == {"": [1], "speech": [3], "vision": [1]}


def test_a_borrower_makes_way_and_comes_back(simulate, runs):
    jobs = [job("ana"), job("ana", **BORROWS), job("bo", 900, submit=1490, bank="grant")]
    assert runs(jobs) == [
        ("ana", 0, 3600),
        ("ana", 0, 1500),
        ("bo", 1500, 2400),
        ("ana", 2400, 4800),
    ]
    keys = ("mean_wait", "gpu_utilisation", "gpu_hours", "borrowed_gpu_hours", "lost_gpu_hours")
    assert by_quota(simulate, jobs, *keys) == {
        "speech": [10, 0.1875, 1, 0, 0],
        "vision": pytest.approx([450, 0.8125, 25 / 3, 3, 1 / 3]),
    }
    assert "BORROWED-GPU-HOURS" in simulate(jobs, "--by=quota")


def test_a_borrower_that_was_promoted_is_not_preempted(runs):
    jobs = [job("ana", 100), job("ana", **BORROWS), job("cy", submit=200, nodes=2)]
    assert runs(jobs) == [("ana", 0, 100), ("ana", 0, 3600), ("cy", 3600, 7200)]


def test_a_job_that_fails_keeps_its_place_in_its_quota(runs):
    jobs = [job("ana", topo={"restart": 1}), job("ana", 10, submit=1)]
    failures = [{"hosts": "0", "start": 50, "duration": 9999}]
    assert runs(jobs, failures=failures) == [("ana", 0, 50), ("ana", 50, 3650), ("ana", 3650, 3660)]


def test_a_borrower_that_was_preempted_where_it_ran_would_have_run_on(simulate):
    past = {"wait": 0, "preempted": True}
    jobs = [job("ana"), job("ana", 50, limit=900, topo={"borrow": True}, recorded=past)]
    assert simulate(jobs, "--json")["policies"][0]["gpu_hours"] == 5


TWICE = {**CONFIG, "quotas": {**QUOTAS, "text": {"users": ["ana"]}}}
TOLD = {
    "too large": ([job("ana", nodes=2)], CONFIG, "quota 'vision'"),
    "in two": ([job("ana")], TWICE, "user ana: you are in more than one quota"),
    "not theirs": ([job("ana", topo={"quota": "speech"})], CONFIG, "is no quota of yours"),
    "nobody's": ([job("ana")], CONFIG, "no job counts against these quotas: speech"),
    "no lending": ([job("ana", **BORROWS)], {"quotas": QUOTAS}, "only with preempt=true"),
}


@pytest.mark.parametrize("case", TOLD)
def test_what_a_quota_refuses_or_misses_is_told(simulate, case):
    jobs, config, message = TOLD[case]
    assert message in " ".join(simulate(jobs, config=config).split())


@pytest.mark.parametrize(
    ("word", "config", "message"),
    [
        ("--by=quota", {}, "--by quota needs quotas"),
        ("-pquotas.visoin.gpus=1", CONFIG, "unknown quota 'visoin'"),
        ("-pquotas.vision.gpus=-1", CONFIG, "-p takes quotas=off"),
        ("-pquotas.vision.users=bo", CONFIG, "-p takes quotas=off"),
    ],
)
def test_a_bad_option_is_named(simulate, word, config, message):
    assert message in simulate([job("ana")], word, config=config, status=1)


def lab():
    terms = {"name": "lab", "start": 0, "duration": 99, "nodes": 2}
    inside = {"limit": 9, "gpus": 1, "topo": {"reservation": "lab"}}
    jobs = [job("ana", bank="grant", **inside), job("bo", groups=["talkers"], **inside)]
    jobs += [job("cy", groups=["others"], bank="other", **inside)]
    return jobs, [{**terms, "groups": ["talkers"], "banks": ["grant"]}]


def test_a_reservation_lets_in_its_groups_and_banks(runs):
    jobs, booked = lab()
    assert runs(jobs, reservations=booked) == [("ana", 0, 9), ("bo", 0, 9)]


def test_an_anonymous_export_has_the_same_quotas_and_no_names(runs):
    jobs, booked = lab()
    jobs += [job("ana", topo={"quota": "vision"}, count=2), job("bo", count=2), job("cy")]
    site = {
        "cluster": [{"machine": "gpu4", "ranks": "0-1"}],
        "config": {**CONFIG, "quotas": {**QUOTAS, "default": {"gpus": 0}}},
        "owner": "root",
        "reservations": booked,
    }
    aliases = Aliases({})
    masked, masked_jobs = aliases.site(site), [aliases.job(entry) for entry in jobs]
    text = json.dumps([masked, masked_jobs])
    assert not [it for it in ("ana", "talkers", "grant", "other", "vision", "speech") if it in text]
    expected = [(aliases.of("user", user), *times) for user, *times in runs(jobs, **site)]
    assert runs(masked_jobs, **masked) == expected and len(expected) == 6


def test_an_export_calls_users_and_groups_as_its_jobs_do():
    me = pwd.getpwuid(os.getuid())
    group = grp.getgrgid(me.pw_gid).gr_name
    quotas = {"a": {"users": [me.pw_uid, "no such user"], "groups": [str(me.pw_gid)], "gpus": 1}}
    assert people.with_usual_names(quotas) == {
        "a": {"users": [me.pw_name, "no such user"], "groups": [group], "gpus": 1}
    }
    assert group in people.groups_of(me.pw_uid)
