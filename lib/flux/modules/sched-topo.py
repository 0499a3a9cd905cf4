"""The file that `flux module load sched-topo` finds."""

import os
import runpy


def mod_main(handle: object, *arguments: str) -> None:
    """Run the scheduler until it is unloaded."""
    here = os.path.dirname(os.path.realpath(__file__))
    runpy.run_path(os.path.join(here, "..", "fluxsched", "locate.py"))
    from fluxsched_py.broker.module import Scheduler

    Scheduler(handle, *arguments).run()
