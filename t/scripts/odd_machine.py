"""Print the hwloc XML of a small machine with some oddity that the built-in models lack."""

import argparse
import copy
import itertools
import json
from xml.etree import ElementTree

from fluxsched_py.topology import models

SERIAL = itertools.count(10_000)


def bitmap(bits):
    words = range(0, max(1, bits.bit_length()), 32)
    return ",".join(f"0x{bits >> shift & 0xFFFFFFFF:08x}" for shift in reversed(words))


def objects(root, kind):
    """(parent, object) pairs."""
    return [(up, down) for up in root.iter() for down in up if down.get("type") == kind]


def renumber(root, ids):
    for element in root.iter("object"):
        for key in element.attrib.keys() & {"nodeset", "complete_nodeset", "allowed_nodeset"}:
            old = int(element.get(key).replace(",0x", ""), 16)
            element.set(key, bitmap(sum(1 << new for n, new in enumerate(ids) if old >> n & 1)))
        if element.get("type") == "NUMANode":
            element.set("os_index", str(ids[int(element.get("os_index"))]))
    set_numbers(root, "indexes", ids)


def set_numbers(root, tag, numbers):
    for element in root.findall(f"distances2/{tag}"):
        element.text = "".join(f"{number} " for number in numbers)
        element.set("length", str(len(element.text)))


def add_numa(root, number, twin):
    """Another NUMA node: over the cores of the first one, or over none."""
    machine = root.find("object")
    parent, first = objects(machine, "NUMANode")[0]
    sets = dict.fromkeys(("nodeset", "complete_nodeset"), bitmap(1 << number))
    if not twin:
        sets.update(cpuset="0x0", complete_cpuset="0x0")
        parent = ElementTree.SubElement(machine, "object", type="Group", **sets)
    parent.insert(1, node := copy.deepcopy(first))
    node.attrib.update(sets, os_index=str(number), gp_index=str(next(SERIAL)))
    for key in ("nodeset", "complete_nodeset", "allowed_nodeset"):
        machine.set(key, bitmap(int(machine.get(key).replace(",0x", ""), 16) | 1 << number))


def rename_gpu(root, names):
    """List the only GPU under these names."""
    [(card, device)] = objects(root, "OSDev")
    card.remove(device)
    for name in names:
        backend = next(b for b in ("CUDA", "NVML", "OpenCL", "RSMI") if name.startswith(b.lower()))
        kind = "1" if backend in ("NVML", "RSMI") else "5"
        attributes = {"name": name, "subtype": backend, "osdev_type": kind}
        device = ElementTree.SubElement(
            card, "object", type="OSDev", gp_index=str(next(SERIAL)), **attributes
        )
        ElementTree.SubElement(device, "info", name="Backend", value=backend)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", help="SOCKETSxNUMA_NODESxCORES")
    for name in ("gpus", "ids", "distances", "twins", "coreless", "absent"):
        parser.add_argument(f"--{name}", type=lambda text: json.loads(f"[{text}]"), default=[])
    parser.add_argument("--gpu-names", type=lambda text: text.split(","))
    args = parser.parse_args()
    sizes = map(int, args.size.split("x"))
    root = ElementTree.fromstring(models.xml(models.Model("", *sizes, tuple(args.gpus))))
    if args.distances:
        set_numbers(root, "u64values", args.distances)
    if args.ids:
        renumber(root, args.ids)
    for number in args.twins + args.coreless:
        add_numa(root, number, number in args.twins)
    for parent, node in objects(root.find("object"), "NUMANode"):
        if int(node.get("os_index")) in args.absent:
            parent.remove(node)
    if args.gpu_names:
        rename_gpu(root, args.gpu_names)
    print('<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE topology SYSTEM "hwloc2.dtd">')
    print(ElementTree.tostring(root, "unicode").replace(" />", "/>").replace("><", ">\n<"))


if __name__ == "__main__":
    main()
