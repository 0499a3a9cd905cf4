"""Which GPU an id in R stands for, and what its runtime calls it."""

from dataclasses import replace

import pytest
from rig import machine
from support import case as machine_case
from support import graph_of

from fluxsched_py.topology import codec, reconcile, visible
from fluxsched_py.topology.graph import Device
from rlite import idset


def node(vendor, *names):
    """GPU n is on NUMA node n."""
    graph = machine([1] * len(names), gpus=range(len(names)))
    gpus = [gpu._replace(vendor=vendor, names=(name,)) for gpu, name in zip(graph.gpus, names)]
    return replace(graph, gpus=tuple(gpus))


def opened(graph, gpus):
    """For each id that a job can get, NAME@NUMA; the NUMA node is ? if it is not known."""
    found = []
    for gpu in map(graph.gpu.get, idset.members(gpus & ~graph.shut_gpus)):
        name = graph.visible[gpu.number] if graph.visible else gpu.number
        found.append(f"{name}@{idset.first(gpu.local_cores) if gpu.local_cores else '?'}")
    return " ".join(found)


TWO, FOUR = node("nvidia", "cuda0", "cuda1"), node("nvidia", "nvml0", "nvml1", "nvml2", "nvml3")
AMD, INTEL = node("amd", "opencl0d0", "opencl0d1"), node("intel", "ze0", "ze1")
SWAPPED = node("nvidia", "cuda1", "cuda0")
GAPS = node("amd", "rsmi2", "rsmi5").in_bus_order()
LISTS = {
    "the binding dropped a listed GPU": (GAPS, "0-1", "ROCR=2,4,5", "2@0 5@1"),
    "or just the others": (GAPS, "0-1", "ROCR=5,2", "2@0 5@1"),
    "or kept one that is not listed": (GAPS, "0-1", "ROCR=4,5", "5@1"),
    "hwloc saw only the listed ones": (TWO, "0-1", "CUDA=7,4", "4@0 7@1"),
    "UUIDs go by the names": (SWAPPED, "0-1", "CUDA=GPU-a,GPU-b", "GPU-b@0 GPU-a@1"),
    "hwloc and R have all": (FOUR, "0-3", "CUDA=3,1", "1@1 3@3"),
    "hwloc has all, and R as many as the list": (FOUR, "0-1", "CUDA=2,3", "2@2 3@3"),
    "R has the listed ids": (FOUR, "2-3", "CUDA=2,3", "2@2 3@3"),
    "R has fewer than the list": (TWO, "1", "CUDA=4,5", "5@1"),
    "fewer UUIDs than GPUs": (FOUR, "0-3", "CUDA=MIG-a", "MIG-a@?"),
    "instances of unknown cards": (FOUR, "0-1", "CUDA=MIG-a,MIG-b", "MIG-a@? MIG-b@?"),
    "no GPU is listed": (TWO, "0-1", "CUDA=-1", ""),
    "the list is empty": (FOUR, "0-3", "CUDA=", ""),
    "ROCr's is empty": (AMD, "0-1", "ROCR= HIP=0", ""),
    "HIP's has no GPU of ROCr's": (AMD, "0-1", "ROCR=0,1 HIP=-1", ""),
    "HIP reads CUDA's": (AMD, "0-1", "CUDA=-1", ""),
    "but not if it has its own": (AMD, "0-1", "CUDA=-1 HIP=0,1", "0@0 1@1"),
    "another vendor's empty list": (TWO, "0-1", "ROCR=", "0@0 1@1"),
    "an empty mask is all of Intel's": (INTEL, "0-1", "ZE= CUDA=-1", "0@0 1@1"),
    "nonsense is listed": (TWO, "0-1", "CUDA=$(id);x,4", ""),
    "another vendor's list": (TWO, "0-1", "ROCR=4,5", "0@0 1@1"),
    "ROCr's order holds": (AMD, "0-1", "ROCR=5,4", "5@0 4@1"),
    "HIP counts inside ROCr": (AMD, "0-1", "ROCR=4,5,6 HIP=0,2", "4@0 6@1"),
    "one list in two variables": (AMD, "0-1", "ROCR=4,5 CUDA=4,5", "4@0 5@1"),
    "AMD under CUDA's variable": (AMD, "0-1", "CUDA=4,5", "4@0 5@1"),
    "Intel's tiles": (INTEL, "0-1", "ZE=2.0,2.1", "2.0@0 2.1@1"),
}  # fmt: skip


@pytest.mark.parametrize("case", LISTS)
def test_inherited_lists(case):
    graph, gpus, settings, expected = LISTS[case]
    full = {name.partition("_")[0]: name for name in visible.VARIABLES}
    environment = {full[k]: v for k, v in (setting.split("=") for setting in settings.split())}
    graph = visible.inside(graph, idset.decode(gpus), environment)
    assert opened(graph, idset.decode(gpus)) == expected
    assert codec.decode(codec.encode(graph)).visible == graph.visible


@pytest.mark.parametrize(
    ("vendor", "names", "expected"),
    [
        ("amd", "rsmi6 rsmi1 rsmi4", "1@1 4@2 6@0"),
        ("nvidia", "nvml0 nvml2 nvml3", "0@0 2@1 3@2"),
        ("nvidia", "cuda1 cuda2 cuda3", "1@0 2@1 3@2"),
        ("nvidia", "cuda2 cuda0 cuda1", "0@0 1@1 2@2"),  # named fastest first, opened by the bus
    ],
)
def test_gpus_that_hwloc_dropped_are_still_counted(vendor, names, expected):
    assert opened(node(vendor, *names.split()).in_bus_order(), 0b111) == expected


def on_bus(*kinds):
    """The device at position n is on NUMA node n."""
    devices = [
        Device("pci", (), 1 << n, f"0000:{n:02x}:00.0", f"{kind[5:]}:0001", kind[:4])
        for n, kind in enumerate(kinds)
    ]
    return replace(machine([1] * len(kinds)), devices=tuple(devices))


BUSES = {
    "a console is no GPU": (["0300 1a03", "0302 10de", "0302 10de"], "0-1", "0@1 1@2"),
    "nor is an NVSwitch": (["0680 10de", "0302 10de"], "0", "0@1"),
    "cards with outputs": (["0300 10de", "0300 10de"], "0-1", "0@0 1@1"),
    "R leaves out the other vendor": (["0300 1002", "0300 10de", "0302 10de"], "0-1", "0@1 1@2"),
    "R names only some": (["0380 1002"] * 3, "1", "1@1"),
    "Intel's cards": (["0380 8086"] * 2, "0-1", "0@0 1@1"),
    "Intel's tiles": (["0380 8086"] * 2, "0-3", "0@0 1@0 2@1 3@1"),
    "R has more than the bus": (["0302 10de"] * 2, "0-2", "0@? 1@? 2@?"),
}


@pytest.mark.parametrize("case", BUSES)
def test_gpus_on_the_bus(case):
    kinds, gpus, expected = BUSES[case]
    graph, problem = reconcile.with_gpus_of_r(on_bus(*kinds), idset.decode(gpus), "pci", False)
    assert opened(graph, idset.decode(gpus)) == expected
    assert bool(problem) == ("?" in expected)


@pytest.mark.parametrize(
    ("bare", "full"),
    [
        machine_case("made-nvidia-bare", "made-nvidia"),
        machine_case("made-power-bare", "made-power"),
        machine_case("turin-nobackend", "turin-h200"),
        machine_case("lassen-v1", "lassen"),
    ],
)
def test_a_machine_without_its_gpu_plugin(bare, full):
    graph, _ = reconcile.with_gpus_of_r(graph_of(bare), 0b1111, "pci", False)
    whole = graph_of(full).in_bus_order()
    assert [(gpu.id, gpu.pci, graph.home(gpu.local_cores)) for gpu in graph.gpus] == [
        (gpu.id, gpu.pci, whole.home(gpu.local_cores)) for gpu in whole.gpus
    ]


def test_a_file_follows_a_broker_that_reorders_cores_and_misses_a_gpu():
    file = machine([2, 2], gpus=[0, 1])
    own = replace(file.part([2, 3, 0], 0), gpus=(file.gpus[1]._replace(id=0),))
    seen = reconcile.file_as_seen(file, own, 0b111, 0b1)
    assert [core.cpus for core in seen.cores] == [4, 8, 1]
    assert [(gpu.id, gpu.pci, gpu.local_cores) for gpu in seen.gpus] == [(0, file.gpus[1].pci, 3)]
