"""Turn hwloc XML bytes into an element tree, refusing what is too large or unsafe."""

from __future__ import annotations

import hashlib
import re
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from fluxsched_py.topology.graph import usable_mib
from rlite.errors import InputError

MAX_BYTES = 16 << 20
MAX_DEPTH = 64
MAX_ELEMENTS = 200_000

_MEMORY = re.compile(r'local_memory="([0-9]{1,20})"')
_VOLATILE = re.compile(
    r'<page_type [^>]*>|<info name="(?!Backend"|GPU|CUDAGlobal|RSMIVRAM|OpenCLGlobal)[^>]*>'
)


def fingerprint(text: str) -> bytes:
    """Equal for machines that differ only in names, serial numbers and a few pages of memory."""
    text = _MEMORY.sub(lambda m: str(usable_mib(int(m[1]))), _VOLATILE.sub("", text))
    return hashlib.sha256(text.encode("utf-8", "replace")).digest()


def parse(text: str) -> Element:
    """The root element."""
    if len(text) > MAX_BYTES:
        raise InputError(f"larger than the limit of {MAX_BYTES >> 20} MiB")
    text = text.lstrip("\ufeff \t\r\n").rstrip("\0\x1a")
    if not text:
        raise InputError("empty; expected hwloc XML, as from `lstopo --of xml`")
    builder = TreeBuilder()
    depth = elements = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth, elements
        depth, elements = depth + 1, elements + 1
        if depth > MAX_DEPTH:
            raise InputError(f"XML is nested more than {MAX_DEPTH} deep")
        if elements > MAX_ELEMENTS:
            raise InputError(f"XML has more than {MAX_ELEMENTS} elements")
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def refuse_entity(*_: object) -> None:
        raise InputError("XML with entity declarations is refused")

    parser = expat.ParserCreate("utf-8")
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse_entity
    try:
        parser.Parse(text.encode("utf-8", "replace"), True)
    except expat.ExpatError as error:
        what = "XML is truncated or damaged" if text[0] == "<" else "not hwloc XML"
        raise InputError(f"{what}: {error}") from None
    return builder.close()
