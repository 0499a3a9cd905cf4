"""The quotas' tables, and whose a job is."""

import math
import re

import pytest

from fluxsched_py import config
from fluxsched_py.config import Quota, Roll, quotas
from rlite.errors import InputError

SITE = {
    "vision": {"users": ["alice", "both", 1234], "gpus": 64, "gpus-per-user": 0.5},
    "speech": {"users": ["both"], "groups": ["audio"], "gpus": {"H100": 8, "A*": "unlimited"}},
    "physics": {"groups": ["phys"], "banks": ["lattice"], "gpus": 0},
    "default": {"gpus": 2},
}


def test_tables_are_read():
    assert config.parse({"quotas": SITE}).quotas == {
        "vision": Quota(64, (), 0.5, ("alice", "both", "1234")),
        "speech": Quota(math.inf, (("H100", 8), ("A*", math.inf)), math.inf, ("both",), ("audio",)),
        "physics": Quota(0, groups=("phys",), banks=("lattice",)),
        "default": Quota(2),
    }


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([], "each headed [sched-topo.quotas.NAME]"),
        ({"gpus": 4}, "quotas.gpus must be a table"),
        ({"a b": {}}, "a quota's name is"),
        ({"a": {"gpu": 1}}, "did you mean 'gpus'"),
        ({"a": {"gpus": -1}}, "quotas.a.gpus must be a number of GPUs"),
        ({"a": {"gpus": math.nan}}, "quotas.a.gpus must be a number of GPUs"),
        ({"a": {"gpus": True}}, "quotas.a.gpus must be a number of GPUs"),
        ({"a": {"gpus": {}}}, "a table of 1 to 16 models"),
        ({"a": {"gpus": {"H100": "many"}}}, "quotas.a.gpus.H100 must be a number"),
        ({"a": {"gpus-per-user": {"H100": 1}}}, "gpus-per-user must be a number"),
        ({"a": {"users": "alice"}}, "quotas.a.users must be a list"),
        ({"a": {"groups": [""]}}, "each of sched-topo.quotas.a.groups must be 1 to"),
        ({"a": {"banks": ["x"]}, "b": {"banks": ["x"]}}, "'x' is in quota 'a' too"),
        ({"default": {"users": ["alice"]}}, "so it names nobody"),
        ({str(n): {} for n in range(quotas.MAX_QUOTAS + 1)}, "at most 4096 quotas"),
        ({name: {"users": ["u"] * 40000} for name in "ab"}, "at most 65536 users"),
    ],
)
def test_bad_tables_are_refused(table, message):
    with pytest.raises(InputError, match=re.escape(message)):
        config.parse({"quotas": table})


@pytest.mark.parametrize(
    ("user", "groups", "bank", "chosen", "quota", "refusal"),
    [
        ("alice", [], "", "", "vision", ""),
        ("1234", [], "", "", "vision", ""),
        ("alice", ["audio"], "", "", "vision", ""),
        ("alice", ["audio"], "", "speech", "speech", ""),
        ("bob", ["audio", "staff"], "", "", "speech", ""),
        ("bob", [], "", "", "default", ""),
        ("bob", [], "", "default", "default", ""),
        ("alice", [], "lattice", "", "physics", ""),
        ("alice", [], "other", "", "vision", ""),
        ("both", [], "", "vision", "vision", ""),
        ("both", [], "", "", "speech", "(speech, vision); choose one, as with --topo-quota="),
        ("bob", ["audio", "phys"], "", "", "physics", "(physics, speech)"),
        ("alice", [], "", "speech", "vision", "'speech' is no quota of yours (yours: vision)"),
        ("alice", [], "", "default", "vision", "'default' is no quota of yours"),
        ("bob", [], "", "vision", "default", "(yours: default)"),
        ("alice", [], "lattice", "vision", "physics", "jobs of bank 'lattice' count against"),
    ],
)
def test_whose_a_job_is(user, groups, bank, chosen, quota, refusal):
    choice = Roll(config.parse({"quotas": SITE}).quotas).choose([user], groups, bank, chosen)
    assert choice.quota == quota
    assert refusal in choice.refusal if refusal else not choice.refusal


def test_without_a_default_others_have_no_limit():
    roll = Roll({"vision": Quota(users=("alice",))})
    assert roll.choose(["bob"]) == ("", "")
    assert roll.own(["bob"]) == []
    assert "(yours: none)" in roll.choose(["bob"], chosen="vision").refusal
