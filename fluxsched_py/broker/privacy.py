"""What a guest may ask, and what a guest may see of each answer.

A request that is not in `_ANSWERS` is only for the instance owner, and a key that is not named
here reaches no guest. Guests see no more of others' jobs than `flux jobs` shows them. Under
`access.private-mode` that is nothing, not even how many there are.

`WHOLE` is only for values that can name no other job or user, such as a node's hardware.
"""

from __future__ import annotations

import errno

from fluxsched_py.broker import screens
from fluxsched_py.broker.screens import (
    NULL,
    OMITTED,
    SCALAR,
    WHOLE,
    Depending,
    Each,
    Guest,
    Instead,
    Screen,
    by_mode,
    by_user,
    keys,
)
from fluxsched_py.steps import Steps
from fluxsched_py.values import Json

_SCALARS = Each(SCALAR)
_TOTAL = by_mode(SCALAR, NULL)  # a number of jobs

# Nodes and the network

_AMOUNT = keys("free used total")
_DRAINED = Each(keys("host rank type name reason time"))
_NODE_GROUP = keys(
    "ranks hosts numa_nodes nodes up idle free_gpu_shares stranded_gpus stranded_hosts "
    "unusable_gpus",
    cores=_AMOUNT,
    gpus=_AMOUNT,
    memory_mib=_AMOUNT,
    resources=WHOLE,
)
_STATUS = keys(
    "gpu_order undiscovered",
    groups=Each(_NODE_GROUP),
    pools=WHOLE,
    running=_TOTAL,
    pending=_TOTAL,
    drained=_DRAINED,
    problems=Each(keys("ranks text")),
    options=_SCALARS,
    # The owner's text may quote a damaged entry, with its job or its users.
    unreadable=Each(keys("key", text=Instead(lambda it, _: f"{it['key']} cannot be read whole"))),
)
_NODE_PAGE = keys(
    "ranks next",
    hosts=WHOLE,
    states=Each(keys("ranks", state=WHOLE)),
    properties=WHOLE,
    levels=_SCALARS,
    domains=Each(keys("order ranks", path=_SCALARS)),
)
_NETWORK = keys(
    "error",
    levels=_SCALARS,
    groups=Each(keys("ranks hosts nodes up idle", path=_SCALARS, cores=_AMOUNT, gpus=_AMOUNT)),
    notes=_SCALARS,
)
# The reason of a drain may name a job.
_FAILURE = keys("host rank start end cause", reason=by_mode(SCALAR, NULL))
_OFFENDERS = keys("days failures offenders", worst=Each(keys("host rank failures", last=_FAILURE)))

# Running and promised jobs

_JOB_ON_NODE = by_user(
    own=keys("id user cores gpus", held=WHOLE),
    others=keys("id user cores gpus"),
    private=keys("cores gpus", id=NULL, user=NULL),
)
_NODE = keys(
    "rank host up outside cores gpus",
    graph=WHOLE,
    items=WHOLE,
    counters=WHOLE,
    drained=_DRAINED,
    jobs=Each(_JOB_ON_NODE),
)
_HOLDER = keys("id user host type name")
_DEVICE_HOLDER = by_user(
    own=_HOLDER,
    others=Depending(lambda holder, _: _HOLDER if holder["type"] == "gpu" else OMITTED),
    private=OMITTED,
)
_OWN_PARTS = Each(keys("ranks cores gpus shares"))
_RUNNING_JOB = by_user(
    own=keys("id user limit end standby borrowed preempted", parts=_OWN_PARTS),
    others=keys(
        "id user limit",
        end=Instead(lambda job, _: job["limit"]),  # an earlier end would mark a standby job
        standby=NULL,
        borrowed=NULL,
        preempted=NULL,
        parts=Each(keys("ranks cores gpus")),
    ),
    private=OMITTED,
)
_PROMISED_JOB = by_user(
    own=keys("id user start end standby reservation", parts=_OWN_PARTS),
    others=keys("id user start end", standby=NULL, reservation=NULL, parts=NULL),
    private=OMITTED,
)

# Waiting jobs

_REASON = keys("kind detail job")
_REASON_WITHOUT_JOB = keys(
    "kind", detail=Instead(lambda *_: "an earlier job"), job=Instead(lambda *_: 0)
)


def _reason(reason: Json | str, guest: Guest) -> Screen:
    """The reason why a job could never run is a text. Other reasons may name another job."""
    if isinstance(reason, str):
        return SCALAR
    return _REASON_WITHOUT_JOB if guest.private and reason["job"] else _REASON


_JOB_IN_THE_WAY = by_user(
    own=keys("id user end"),
    others=keys("id user end"),
    private=keys(id=NULL, user=NULL, end=NULL),
)
_OWN_WAIT = keys(
    "estimate reserved standby_after needs idle_nodes drained hosts may_enter",
    reason=Depending(_reason),
    quota=keys("name borrows", limits=Each(keys("user model gpus used"))),
    free=WHOLE,
    jobs_ahead=_TOTAL,
    ahead=by_mode(Each(keys("id user start")), OMITTED),
    in_the_way=Each(_JOB_IN_THE_WAY),
    more_in_the_way=_TOTAL,
)
_WHY = by_user(
    own=keys("queued user", **_OWN_WAIT),
    others=keys("queued user estimate", reason=_REASON),
    private=keys(queued=Instead(lambda *_: False)),
)
_DRY_RUN = keys(
    "outcome exact nnodes fewest_nodes keeps_gpus_usable",
    network=WHOLE,
    winner=WHOLE,
    runners_up=WHOLE,
    **_OWN_WAIT,
)

# Reservations and monitoring

_RESERVATION = keys(
    "name start duration nnodes repeat overlap made hosts ranks maintenance next_start next_end",
    users=by_mode(
        _SCALARS, Each(Depending(lambda user, guest: SCALAR if user == guest.user else OMITTED))
    ),
    groups=by_mode(_SCALARS, Each(OMITTED)),
    banks=by_mode(_SCALARS, Each(OMITTED)),
    among=keys("hosts ranks"),
    clock_changes=WHOLE,
    pending=_TOTAL,
)
_USE = "used borrowed running waiting over_quota"
_USERS_USE = keys(f"user {_USE}")
# In private mode, `Admission` has already left out the quotas that are not the guest's.
_QUOTA = keys(
    f"name gpus gpus_per_user {_USE}",
    models=Each(keys("model gpus used borrowed")),
    users=Each(by_user(own=_USERS_USE, others=_USERS_USE, private=OMITTED)),
)
_STATS = keys(
    "pending_jobs running_jobs reservations node_types passes started backfilled denied inexact "
    "preempted advance_reservations ideal_share longest_pause_ms",
    placements=keys("best short_on_nodes short_in_network"),
    match_ms=keys("mean median p99 max"),
    cache=keys("hits misses hit_rate entries"),
    pauses=keys("seconds", bounds=_SCALARS, counts=_SCALARS),
)
_ACTIVITY = keys(
    "private",
    pools=WHOLE,
    drained=Each(_SCALARS),
    waits=by_mode(Each(keys("queue reason jobs longest")), NULL),
    stats=by_mode(_STATS, NULL),
)


def _stats(_: Json, guest: Guest) -> Screen:
    if guest.private:
        raise OSError(errno.EPERM, "in private mode, statistics are not shown to guests")
    return _STATS


# By method, which is a topic without its service. The module may be loaded under any name.
_ANSWERS: dict[str, Screen] = {
    "check": keys(),
    "resource-status": keys(all=WHOLE, allocated=WHOLE, down=WHOLE),
    "stats-get": Depending(_stats),
    "topo-activity": _ACTIVITY,
    "topo-explain": _DRY_RUN,
    "topo-failures": keys("next", failures=Each(_FAILURE)),
    "topo-holders": keys(holders=Each(_DEVICE_HOLDER)),
    "topo-network": _NETWORK,
    "topo-node": _NODE,
    "topo-nodes": _NODE_PAGE,
    "topo-offenders": _OFFENDERS,
    "topo-promises": keys("next only_own", jobs=Each(_PROMISED_JOB)),
    "topo-repairs": keys(repairs=Each(_SCALARS)),
    "topo-quotas": keys(quotas=Each(_QUOTA), problems=_SCALARS),
    "topo-reservations": keys("next", reservations=Each(_RESERVATION)),
    "topo-running": keys("only_own", next=_SCALARS, jobs=Each(_RUNNING_JOB)),
    "topo-status": _STATUS,
    "topo-why": _WHY,
}


def is_open(topic: str) -> bool:
    """Whether guests may send requests of a topic."""
    return _method(topic) in _ANSWERS


def screened(topic: str, answer: Json, guest: Guest) -> Steps[Json]:
    """Make a new answer that has only what the guest may see of this one."""
    return screens.copy(answer, _ANSWERS[_method(topic)], guest)


def _method(topic: str) -> str:
    return topic.rpartition(".")[2]
