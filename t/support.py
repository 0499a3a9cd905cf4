"""What tests need from outside the checkout, and loud skips when it is missing."""

import json
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
TOPOLOGIES = ROOT.parent / "shared" / "topologies"
TRUTH = json.loads((TOPOLOGIES / "truth.json").read_text()) if TOPOLOGIES.is_dir() else {}

needs_flux = pytest.mark.skipif(not shutil.which("flux"), reason="flux IS NOT ON PATH")
needs_machines = pytest.mark.skipif(not TRUTH, reason="../shared/topologies IS MISSING")


def real_graph(name):
    from fluxsched_py.topology import hwloc

    return hwloc.read((TOPOLOGIES / f"{name}.xml").read_text())
