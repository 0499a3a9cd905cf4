"""The machines that tests read, and the reasons to skip a test that needs more than a checkout."""

import json
import shutil
from pathlib import Path

import hwloc_xml
import made_machines
import pytest

from fluxsched_py.topology import hwloc

ROOT = Path(__file__).resolve().parent.parent
TOPOLOGIES = ROOT.parent / "shared" / "topologies"
# They are named here so that their cases are counted as skipped where the files are missing.
REAL = """
    chimera corona corona-dup corona-naples dgx2 g4dn-metal gb10-v3 gh200 ipa-h100
    knl-snc4-flat lassen lassen-v1 lyra opteron-cpusets power8 power8-v3 raptorlake sierra
    summit tioga tuolumne-cpx tuolumne-spx tuolumne-tpx turin-h200 turin-nobackend uv-24numa
    uv-disallowed-v3 xeon-snc-memcache
""".split()  # noqa: SIM905
TRUTH = json.loads((TOPOLOGIES / "truth.json").read_text()) if TOPOLOGIES.is_dir() else {}

needs_flux = pytest.mark.skipif(not shutil.which("flux"), reason="flux IS NOT ON PATH")
needs_machines = pytest.mark.skipif(not TRUTH, reason="../shared/topologies IS MISSING")


def case(name, *values):
    """A test's parameters, which start with a machine. A real one is skipped if it is missing."""
    marks = () if name in made_machines.MACHINES else needs_machines
    return pytest.param(name, *values, marks=marks, id=name)


every_machine = pytest.mark.parametrize("name", [case(n) for n in (*made_machines.MACHINES, *REAL)])


def xml_of(name):
    if name in made_machines.MACHINES:
        return hwloc_xml.write(made_machines.MACHINES[name])
    return (TOPOLOGIES / f"{name}.xml").read_text()


def truth_of(name):
    if name in made_machines.MACHINES:
        return made_machines.truth(made_machines.MACHINES[name])
    return TRUTH[name]


def graph_of(name):
    return hwloc.read(xml_of(name))
