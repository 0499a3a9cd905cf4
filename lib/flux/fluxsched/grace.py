"""Run a part of `fluxsched_py.broker.grace` inside a job. The first argument names it."""

import importlib
import os
import runpy
import sys

if __name__ == "__main__":
    runpy.run_path(os.path.join(os.path.dirname(os.path.realpath(__file__)), "locate.py"))
    importlib.import_module(f"fluxsched_py.broker.grace.{sys.argv[1]}").main(*sys.argv[2:])
