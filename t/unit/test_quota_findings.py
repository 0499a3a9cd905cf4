"""What `flux topo doctor` and `metrics` say of quotas. t3200 tries both on a broker."""

import grp
import pwd
import threading

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families
from rig import machine

from fluxsched_py import config
from fluxsched_py.cli.commands.doctor import quotas as doctor
from fluxsched_py.cli.commands.metrics import families
from fluxsched_py.cli.commands.metrics.command import Reading
from fluxsched_py.engine import report

GPUS = {"NVIDIA H100": 8, "NVIDIA A100": 8}


def parsed(**tables):
    return config.parse({"quotas": tables}).quotas


@pytest.mark.parametrize(
    ("limits", "texts"),
    [
        ([8, 7.5, 0.5], []),
        ([8, 8, 0.5], ["16.5 GPUs, but the cluster has 16"]),
        ([8, "unlimited", 1], ["those in 'b' have no limit"]),
        ([{"h100": 6}, {"H100": 3}, 0], ["9 GPUs of 'NVIDIA H100', but the cluster has 8"]),
        ([{"h100": 8}, {"nvidia": 8}, 0], []),
        (
            [{"h100": 8}, {"nvidia": 9}, 0],
            ["17 GPUs, but", "17 GPUs of 'NVIDIA A100', 'NVIDIA H100'"],
        ),
        ([{"v100": 1}, 1, 0], ["quota 'a': no GPU's model matches 'v100'"]),
    ],
)
def test_quotas_against_the_cluster(limits, texts):
    a, b, default = ({"gpus": it} for it in limits)
    quotas = parsed(a={**a, "users": [1]}, b={**b, "users": [2]}, default=default)
    found = [finding.text for finding in doctor.against_cluster(quotas, 16, GPUS)]
    assert len(found) == len(texts) and all(map(str.__contains__, found, texts))


def test_users_in_no_quota_can_take_what_is_promised():
    [finding] = doctor.against_cluster(parsed(a={"gpus": 4, "users": [1]}), 16, None)
    assert finding.text.startswith("users who are in no quota have no limit")


def test_a_user_in_two_quotas_is_found_by_name_id_and_group(monkeypatch):
    root = pwd.getpwuid(0)
    members = {"x": (71, ["ann", "bob", "eve"]), "y": (72, ["ann", "eve"]), "z": (73, ["cy"])}
    monkeypatch.setattr(grp, "getgrnam", lambda it: grp.struct_group((it, "", *members[it])))
    monkeypatch.setattr(
        pwd, "getpwnam", lambda it: pwd.struct_passwd((it, "", 9, 72 * (it == "bob"), "", "", ""))
    )
    quotas = parsed(
        a={"users": [root.pw_name, "eve"], "groups": ["x", "z"]},
        b={"users": [0], "groups": ["y", "z"]},
    )
    found = {finding.text.partition(" is in ")[0] for finding in doctor.overlaps(quotas)}
    assert found == {f"user '{root.pw_name}'", "user 'ann'", "user 'bob'", "group 'z'"}


def test_a_name_service_that_hangs_is_reported(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(doctor, "_PATIENCE", 0.05)
    monkeypatch.setattr(grp, "getgrnam", lambda it: released.wait() and {}[it])
    quotas = parsed(a={"users": ["ann"], "groups": ["x"]}, b={"users": ["ann"]})
    slow, twice = doctor.overlaps(quotas)
    released.set()
    assert "name service" in slow.text and "'ann' is in more than one quota: a, b" in twice.text


def test_the_metrics_escape_a_model_and_give_no_limit_for_an_unlimited_quota(rig):
    odd = 'a"b\\c}'
    tables = {"a": {"users": [1], "gpus": {odd: 2}}, "default": {"gpus-per-user": 1}}
    answer = {"quotas": rig(machine([2], gpus=[0]), quotas=tables).ask(report.quotas)}
    text = generate_latest(Reading(list(families.quotas(answer, False)))).decode()
    samples = {it.name: it.samples for it in text_string_to_metric_families(text)}
    assert [it.labels for it in samples["flux_topo_quota_gpus"]] == [{"quota": "a"}]
    assert [it.labels["model"] for it in samples["flux_topo_quota_model_gpus"]] == [odd]
    assert len(samples["flux_topo_quota_used_gpus"]) == 2
