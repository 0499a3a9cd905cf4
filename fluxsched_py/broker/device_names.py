"""What an admin may call the devices to drain: by id, or as a driver's error report does."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from rlite import idset
from rlite.errors import InputError, unknown

Device = tuple[str, str]  # (type, name)

_GPU = r"(?:gpu[:=])?"
_IDS = re.compile(r"(?:gpu[:=]?)?(\[?[0-9][0-9,-]*\]?)")
# An Xid report has "(PCI:0000:3b:00):", lspci has "3b:00.0", and nvidia-smi "00000000:3B:00.0".
_PCI = re.compile(
    _GPU + r"\(?(?:pci:)?(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2})(\.[0-7])?\)?:?"
)
# An AMD GPU's has 16 digits, or fewer without its leading zeros, but more than any id.
_UUID = re.compile(_GPU + r"(?:gpu-|0x)?([0-9a-f]{9,16}|[0-9a-f]{8}(?:-[0-9a-f]{4,12}){4})")


def uuid_in(text: str) -> str | None:
    """Return the GPU's UUID that a text spells, without its prefix, if it spells one."""
    match = _UUID.fullmatch(text.lower())
    return match[1] if match else None


def named(
    text: str, devices: Sequence[Device], addresses: Mapping[int, str], noun: str
) -> list[Device]:
    """Pick the devices of a node that a text names. `addresses` has its GPUs' PCI addresses."""
    for kind, name in devices:
        if text.startswith(kind) and text[len(kind) :] in (name, f":{name}", f"={name}"):
            return [(kind, name)]
    gpus = idset.of(int(name) for kind, name in devices if kind == "gpu")
    if match := _PCI.fullmatch(text.lower()):
        wanted = f"{int(match[1] or '0', 16):04x}:{match[2]}{match[3] or ''}"
        known = {gpu: addresses[gpu] for gpu in idset.members(gpus) if addresses.get(gpu)}
        # The partitions of a GPU share its address, and fail together.
        found = [("gpu", str(gpu)) for gpu, at in known.items() if at.startswith(wanted)]
        if not found:
            have = ", ".join(f"gpu:{gpu} is at {at}" for gpu, at in known.items())
            raise InputError(f"no {noun} at {wanted}" + (f"; {have}" if have else ""))
        return found
    if match := _IDS.fullmatch(text):
        ids = idset.decode(match[1])
        if not ids & ~gpus:
            return [("gpu", str(gpu)) for gpu in idset.members(ids)]
        text = f"gpu:{idset.first(ids & ~gpus)}"
    raise InputError(unknown(noun, text, [f"{kind}:{name}" for kind, name in devices]))
