"""Reading machines: GPU counting, RFC 49 trees, and XML that is refused."""

import pytest
from rig import machine

from fluxsched_py.engine import Machine
from fluxsched_py.topology import codec, hwloc, xmltree
from rlite.errors import InputError


def with_devices(*osdevs):
    listed = "".join(
        f'<object type="OSDev" name="{name}" osdev_type="5">'
        f'<info name="Backend" value="{backend}"/></object>'
        for name, backend in osdevs
    )
    return hwloc.read(
        '<topology version="2.0"><object type="Machine" cpuset="0x1">'
        '<object type="Core" cpuset="0x1"/>'
        f'<object type="PCIDev" pci_busid="0000:01:00.0">{listed}</object></object></topology>'
    )


def test_one_gpu_under_three_names():
    """flux-framework/flux-core#7578"""
    [gpu] = with_devices(("cuda0", "CUDA"), ("nvml0", "NVML"), ("opencl0d0", "OpenCL")).gpus
    assert gpu.names == ("cuda0", "nvml0", "opencl0d0")


def test_partitions_are_gpus_that_know_their_parent():
    """flux-framework/flux-core#7646"""
    gpus = with_devices(*[(f"rsmi{n}", "RSMI") for n in range(3)]).gpus
    assert [(g.id, g.partition, g.pci, g.local_cores) for g in gpus] == [
        (n, n, "0000:01:00.0", 1) for n in range(3)
    ]


def test_an_rfc_49_tree():
    numa = [{"cores": "0-1", "gpus": "1", "memory": 4}, {"cores": "2-3", "gpus": "0"}]
    [(ranks, graph)] = codec.trees(
        {"children": [{"ranks": "1-2", "topo": {"socket": [{"numa": [n]} for n in numa]}}]}
    )
    assert ranks == 0b110
    assert [(core.numa, core.package) for core in graph.cores] == [(0, 0), (0, 0), (1, 1), (1, 1)]
    assert [(gpu.id, gpu.local_cores) for gpu in graph.gpus] == [(0, 0b1100), (1, 0b11)]
    assert (graph.numa[0].bytes, graph.distance(0, 1)) == (4 << 30, 20)


REFUSALS = {
    "empty": " \n",
    "not hwloc XML": '{"a": 1}',
    "found <svg>": "<svg/>",
    "truncated": '<topology><object type="Machine"',
    "version 9.0": '<topology version="9.0"><object/></topology>',
    "0 cores": '<topology version="2.0"><object type="Machine"/></topology>',
    "bad or missing value": '<topology><object type="Machine" cpuset="zz"/></topology>',
    "entity declarations": '<!DOCTYPE t [<!ENTITY a "b">]><topology>&a;</topology>',
    "nested more than": "<a>" * 100_000,
    "elements": "<a>" + "<b/>" * xmltree.MAX_ELEMENTS,
    "larger than": " " * xmltree.MAX_BYTES + "<a/>",
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(InputError, match=message):
        hwloc.read(REFUSALS[message])


def test_a_topology_that_disagrees_with_r_is_logged_once_and_left_flat(rig):
    r = rig(machine([2, 2], gpus=[0]))
    r.inventory.set_machine(1, Machine(machine([3])))
    job = r.submit(c=4, g=1)
    r.configure(node_order="pack")
    assert r.slots(job, "cores", "gpus", "numa") == [("0-3", "0", None)]
    [warning] = r.warnings
    assert "topology has 3 cores" in warning
