"""`short-first`, `min-time` and `start-within` in a replay, and several policies at once."""

import pytest

WINDOW = {"name": "window", "hosts": "0", "start": 1000, "duration": 500}


@pytest.fixture
def simulate(simulate):
    def run(jobs, *words, nodes=1, **more):
        named = [{"name": number, "nodes": 1, **job} for number, job in enumerate(jobs)]
        return simulate(named, "--by=job", "--json", *words, nodes=nodes, **more)

    return run


def runs(answer):
    return [(int(row["job"]), row["start"], row["end"]) for row in answer["by"]]


def test_a_job_that_is_cut_short_comes_back_for_the_rest(simulate):
    job = {"runtime": 2500, "limit": 2700, "checkpoint": 300, "topo": {"min-time": 60}}
    answer = simulate([job], reservations=[WINDOW])
    assert runs(answer) == [(0, 0, 1000)] and answer["policies"][0]["cut"] == 1
    job["topo"]["restart"] = 1
    assert runs(simulate([job], reservations=[WINDOW])) == [(0, 0, 1000), (0, 1500, 3100)]
    job["limit"] = 2500  # the 100 s that it had not saved are not given to it again
    assert runs(simulate([job], reservations=[WINDOW])) == [(0, 0, 1000), (0, 1500, 3000)]


def test_a_limit_grows_when_the_promise_that_cut_it_has_gone(simulate):
    jobs = [
        {"runtime": 1000, "limit": 1000},
        {"nodes": 2, "runtime": 10, "limit": 10, "topo": {"start-within": 500}},
        {"runtime": 3000, "limit": 4000, "topo": {"min-time": 60}},
    ]
    answer = simulate(jobs, nodes=2)
    assert runs(answer) == [(0, 0, 1000), (2, 0, 3000)]
    assert "start-within" in answer["policies"][0]["first_refusal"]


def test_a_minimum_above_the_limit_is_refused_for_any_job(simulate):
    jobs = [{"runtime": 1, "limit": limit, "topo": {"min-time": 60}} for limit in (90, 30)]
    assert "jobs[1]: topo.min-time = 1m is above" in simulate(jobs, status=1)


def test_policies_that_run_at_once_give_what_each_gives_alone(simulate):
    jobs = [{"runtime": time, "limit": time, "user": f"u{time}"} for time in (300, 200, 100)]
    policies = ["default", "queue-order=short-first", "queue-policy=fcfs"]
    together = simulate(jobs, *[f"-p{it}" for it in policies])
    alone = [simulate(jobs, f"-p{it}") for it in policies]
    assert together["by"] == [row for answer in alone for row in answer["by"]]
    assert [row["worst_wait"] for row in together["policies"]] == [500, 300, 500]
