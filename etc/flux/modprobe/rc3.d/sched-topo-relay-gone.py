"""In an instance that runs inside one of sched-topo's jobs, say that its relay is gone.

The job may go on without the instance, and its tasks must then be signalled like any others.
Every `flux start` runs this file, so it keeps to Python 3.6, as Flux does.
"""

from typing import Any

from flux.modprobe import task


@task(  # type: ignore[untyped-decorator]
    "sched-topo-relay-gone",
    ranks="0",
    needs_attrs=["parent-kvs-namespace"],
    needs_env=["FLUXSCHED_GRACE"],
)
def withdraw_relay(context: Any) -> None:
    """Remove the key that keeps the scheduler from signalling the job's tasks."""
    context.bash("flux --parent kvs unlink --force sched-topo.relay || true")
