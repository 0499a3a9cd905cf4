"""The form of a running job's R that Fluxion can read, and the way back from it.

When it loads, Fluxion takes any `scheduling` key in a job's R for its own graph, and ends the job
if it is not one. So while sched-topo is not loaded, that key has another name. It stays inside R,
where a job's shell still finds it. Fluxion also plans by the expiration in R, which misses any
`flux update`, so that is brought up to date.

`flux topo switch` uses this file too, so it does not import Flux.
"""

from __future__ import annotations

from fluxsched_py.values import Json

KEY = "scheduling-aside"
# Stands for no time limit. Fluxion denies a job that would not fit even at the end of time.
_CENTURY = 100 * 365 * 86400


def for_fluxion(stored: Json, expiration: float, instance_graph: object) -> Json:
    """Return R as Fluxion can read it, with `scheduling` set aside unless Fluxion wrote that.

    A graph there need not be Fluxion's, since sched-simple copies that of the whole instance.
    """
    start = stored["execution"].get("starttime", 0)
    # Fluxion counts whole seconds, and rejects a job of none.
    readable = _expiring(stored, max(expiration or start + _CENTURY, start + 1))
    scheduling = readable.get("scheduling")
    if scheduling is not None and (
        "topo" in scheduling or scheduling.get("graph") in (None, instance_graph)
    ):
        readable[KEY] = readable.pop("scheduling")
    return readable


def restored(stored: Json, expiration: float) -> Json:
    """Undo `for_fluxion`. After a restart, even the job manager has the expiration of that form."""
    is_stand_in = expiration == stored["execution"].get("starttime", 0) + _CENTURY
    whole = _expiring(stored, 0 if is_stand_in else expiration)
    if KEY in whole:
        whole["scheduling"] = whole.pop(KEY)
    return whole


def _expiring(stored: Json, expiration: float) -> Json:
    return {**stored, "execution": {**stored["execution"], "expiration": expiration}}
