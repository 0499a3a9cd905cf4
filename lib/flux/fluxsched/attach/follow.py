"""Run `fluxsched_py.broker.restarts.attach` under Flux's own interpreter."""

import importlib
import os
import runpy
import sys

if __name__ == "__main__":
    runpy.run_path(os.path.join(os.path.dirname(os.path.realpath(__file__)), "../locate.py"))
    sys.exit(importlib.import_module("fluxsched_py.broker.restarts.attach").main(sys.argv[1:]))
