"""Make this installation's two packages importable under Flux's own interpreter.

Only they are exposed: the rest of a venv may be built for another Python, and must not
shadow what Flux's bindings need. Run this file with `runpy.run_path`.
"""

import glob
import importlib.util
import os
import sys

_PREFIX = os.path.abspath(os.path.join(os.path.dirname(os.path.realpath(__file__)), "../../.."))


def _folders() -> list[str]:
    """A checkout, then site-packages, then wherever an editable install points."""
    sites = sorted(glob.glob(os.path.join(glob.escape(_PREFIX), "lib*/python3*/*-packages")))
    editable = []
    for site in sites:
        for name in glob.glob(os.path.join(glob.escape(site), "*fluxsched_py*.pth")):
            with open(name, encoding="utf-8") as stream:
                editable += stream.read().splitlines()
    return [_PREFIX, *sites, *editable]


def _expose() -> None:
    folder = next((f for f in _folders() if os.path.isdir(os.path.join(f, "fluxsched_py"))), None)
    for name in ("rlite", "fluxsched_py") if folder else ():
        path = os.path.join(folder or "", name, "__init__.py")
        spec = importlib.util.spec_from_file_location(name, path)
        if name not in sys.modules and spec and spec.loader:
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])


_expose()
