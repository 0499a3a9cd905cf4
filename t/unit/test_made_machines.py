"""The made machines' files are true hwloc XML: libhwloc and Flux find in them what was meant."""

import json
import shutil
import subprocess

import pytest
from made_machines import MACHINES
from support import graph_of, needs_flux, truth_of, xml_of

from fluxsched_py.topology import hwloc
from rlite import idset

LSTOPO = shutil.which("lstopo-no-graphics")
needs_lstopo = pytest.mark.skipif(not LSTOPO, reason="lstopo-no-graphics IS NOT ON PATH")
# libhwloc 2 reads version 3 only in its later releases.
readable = pytest.mark.parametrize("name", [n for n in MACHINES if MACHINES[n].version < 3])


def output(name, folder, *command):
    """What a command prints, given the machine's file as its last argument."""
    path = folder / "machine.xml"
    path.write_text(xml_of(name))
    done = subprocess.run([*command, path], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@needs_lstopo
@readable
def test_libhwloc_writes_the_same_machine_again(name, tmp_path):
    again = output(name, tmp_path, LSTOPO, "--whole-io", "--of", "xml", "--input")
    assert hwloc.read(again) == graph_of(name)


@needs_flux
@readable
def test_flux_counts_the_same_cores_and_gpus(name, tmp_path):
    R = json.loads(output(name, tmp_path, "flux", "R", "encode", "--xml"))
    [entry] = R["execution"]["R_lite"]
    found = [idset.count(idset.decode(entry["children"].get(k, ""))) for k in ("core", "gpu")]
    assert found == [len(truth_of(name)[kind]) for kind in ("cores", "gpus")]
