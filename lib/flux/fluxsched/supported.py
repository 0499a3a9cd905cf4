"""Which versions of Flux and Python sched-topo runs under. Run this file with `runpy.run_path`.

It is read before anything else is, so it keeps to the oldest Python that Flux supports, 3.6.
"""

import re
import sys

OLDEST_FLUX = (0, 85)
OLDEST_PYTHON = (3, 9)


def obstacle(flux_version: str) -> str:
    """Why sched-topo cannot run under this Flux and this interpreter, with the fix; or nothing."""
    if tuple(map(int, re.findall(r"\d+", flux_version)[:2])) < OLDEST_FLUX:
        return "sched-topo needs flux-core {}.{} or later, and this is {}; upgrade Flux".format(
            *OLDEST_FLUX, flux_version
        )
    if sys.version_info < OLDEST_PYTHON:
        return (
            "sched-topo needs Python {}.{} or later, and Flux runs {}.{};"
            " configure flux-core with a newer PYTHON".format(*OLDEST_PYTHON, *sys.version_info[:2])
        )
    return ""
