"""The UUIDs of a machine's GPUs. They are no part of its graph, which like machines share."""

from __future__ import annotations

import re

from fluxsched_py.topology.devices import MAX_GPUS

_UUID = re.compile(r'UUID" value="(?:GPU-)?([0-9a-fA-F-]{1,36})"')
_ADDRESS = re.compile(r'pci_busid="([0-9a-f:.]{12,16})"')


def listing(xml: str) -> str:
    """Each UUID in hwloc XML with its PCI address. It is kept for every rank, so it is one text."""
    found, address, searched = {}, "", 0
    for match, _ in zip(_UUID.finditer(xml), range(MAX_GPUS)):
        # A GPU's OS devices are the children of its PCI device.
        before = _ADDRESS.match(xml, max(0, xml.rfind('pci_busid="', searched, match.start())))
        address, searched = before[1] if before else address, match.end()
        if address and match[1].strip("0"):  # some AMD GPUs report only zeros
            found[_in_full(match[1])] = address
    return " ".join(f"{uuid}={address}" for uuid, address in found.items())


def address_of(uuid: str, listed: str) -> str:
    """The PCI address that a listing gives a UUID, or nothing."""
    return dict(entry.split("=") for entry in listed.split()).get(_in_full(uuid), "")


def _in_full(uuid: str) -> str:
    """A UUID at its full length.

    An AMD GPU's has 16 digits, of which hwloc and rocm-smi drop the leading zeros.
    """
    return uuid.lower().zfill(16)
