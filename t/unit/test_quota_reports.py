"""What `why`, `explain` and `plan` say under quotas is what then happens."""

import os

import pytest
from rig import Rig, jobspec, machine, whole

from fluxsched_py.cli.main import main
from fluxsched_py.engine import JobspecReader, Member, report

A, B, C = 1, 2, 3
NODE = machine([4, 4], gpus=[0, 0, 1, 1])


def site(nodes=3):
    quotas = {"a": {"gpus": 4, "gpus-per-user": 4}, "b": {"gpus": 8}, "c": {"gpus": 4}}
    rig = Rig(*[NODE] * nodes, quotas=quotas, preempt=True, preempt_grace=10)
    rig.enrol(a=[A], b=[B], c=[C])
    return rig


def dry_run(rig, user, **job):
    return rig.ask(report.dry_run, *JobspecReader().read(jobspec(**job)), 16, user)


@pytest.mark.parametrize(
    ("job", "outcome", "borrows"),
    [
        ({"g": 1}, "start", False),
        ({"g": 2}, "wait", False),
        ({"g": 2, "borrow": True}, "start", True),
        (whole(3, borrow=True), "wait", True),
        (whole(2), "never", None),
        ({"c": 4}, "start", None),
        ({"g": 2, "after": 0}, "start", None),
    ],
)
def test_a_dry_run_foretells_the_real_one(job, outcome, borrows):
    rig = site()
    rig.submit(g=3, user=A, time=100)
    answer = dry_run(rig, A, **job)
    assert (answer["outcome"], answer.get("quota", {}).get("borrows")) == (outcome, borrows)
    real = rig.submit(**job, user=A)
    if outcome == "start":
        assert rig.started[real].borrowed == bool(borrows)
    elif outcome == "never":
        assert rig.denied[real] == answer["reason"]
    else:
        why = rig.ask(report.why, real)[1]
        assert why["reason"] == answer["reason"] and why["reason"]["kind"] == "quota"
        assert why["estimate"] is None
        assert why["quota"]["limits"] == [
            {"user": user, "model": None, "gpus": 4, "used": 3} for user in (None, A)
        ]
    rig.check()


def test_a_job_over_its_quota_is_ahead_of_nobody():
    rig = site(1)
    rig.submit(**whole(), user=A, time=100)
    rig.submit(g=1, user=A)
    assert rig.ask(report.why, rig.submit(g=1, user=B))[1]["jobs_ahead"] == 0


def test_the_plan_ends_the_borrower_that_will_really_go():
    rig = site(5)
    rig.configure(pools=[{"type": "license", "count": 1}])
    rig.submit(**whole(), user=C)
    rig.submit(**whole(), user=A)
    deepest = []
    for _ in range(2):
        deepest.append(rig.submit(**whole(), user=A, borrow=True))
        rig.run(20)
    youngest = rig.submit(n=4, g=1, user=C, borrow=True)
    rig.submit(user=B, time=100, gres="license")
    rig.submit(**whole(), user=B, gres="license")
    plan = {job["id"]: job for job in rig.ask(report.running_page, None, None)["jobs"]}
    assert [job for job in sorted(plan) if plan[job]["borrowed"]] == [*deepest, youngest]
    rig.live(120)
    assert [job for job in plan if plan[job]["preempted"]] == rig.victims
    assert rig.victims == deepest[1:]


def test_the_members_are_those_with_jobs():
    rig = site(1)
    rig.submit(user=A), rig.submit(**whole(), user=B, quota="b")
    assert rig.ask(report.members) == {Member(A), Member(B, chosen="b")}


def test_a_dry_run_without_an_instance_has_the_callers_quota(tmp_path, capsys):
    path = tmp_path / "site.toml"
    path.write_text(f'[sched-topo.quotas.mine]\nusers = ["{os.getuid()}"]\ngpus = 2\n')
    words = ["explain", "--xml", "gpu4", "--config", str(path)]
    assert main([*words, "-g2"]) == 0
    assert "mine, with 0 of 2 GPUs in use" in capsys.readouterr().out
    assert main([*words, "-g3"]) == 1
    assert "quota 'mine' of 2 GPUs" in capsys.readouterr().out
