"""The file that `flux module load sched-topo` finds. It keeps to Python 3.6, as Flux does."""

import os
import runpy
import syslog
from typing import Any

_HELPERS = os.path.join(os.path.dirname(os.path.realpath(__file__)), "..", "fluxsched")


def _refusal(handle: Any, reason: str) -> ValueError:
    """Flux prints the error only on the broker's stderr, so it is logged as well."""
    handle.log(syslog.LOG_ERR, reason)
    return ValueError(reason)


def mod_main(handle: Any, *arguments: str) -> None:
    """Run the scheduler until it is unloaded."""
    supported = runpy.run_path(os.path.join(_HELPERS, "supported.py"))
    obstacle = supported["obstacle"](handle.attr_get("version"))
    if obstacle:
        raise _refusal(handle, obstacle)
    runpy.run_path(os.path.join(_HELPERS, "locate.py"))
    from fluxsched_py.broker import bindings

    obstacle = bindings.obstacle(handle)
    if obstacle:
        raise _refusal(handle, obstacle)
    from fluxsched_py.broker.module import Scheduler

    Scheduler(handle, *arguments).run()
