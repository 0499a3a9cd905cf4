"""In an instance that runs inside one of sched-topo's jobs, wait for that job to be preempted.

Every `flux start` runs this file, so it keeps to Python 3.6, as Flux does.
"""

import os
import shlex
from typing import Any

from flux.modprobe import task

_PREFIX = os.path.abspath(os.path.join(os.path.dirname(os.path.realpath(__file__)), "../../../.."))


@task(  # type: ignore[untyped-decorator]
    "sched-topo-relay", ranks="0", needs_attrs=["parent-kvs-namespace"]
)
def start_relay(context: Any) -> None:
    """Start a process that turns into the relay at the first notice, and ends with the broker."""
    relay = shlex.quote(os.path.join(_PREFIX, "lib/flux/fluxsched/grace.py"))
    script = (
        "flux --parent kvs put sched-topo.relay=true"
        " && flux --parent kvs get --waitcreate sched-topo.notice >/dev/null"
        f" && exec flux python {relay} relay"
    )
    if "FLUXSCHED_GRACE" not in os.environ:  # our shell plugin sets it, if the job has loaded that
        jobid = shlex.quote(context.attr_get("parent-kvs-namespace").rpartition("-")[2])
        script = f"flux --parent job info {jobid} R | grep -q '\"topo\"' && {script}"
    context.bash(f"flux exec -r0 --bg sh -c {shlex.quote(script)} >/dev/null")
