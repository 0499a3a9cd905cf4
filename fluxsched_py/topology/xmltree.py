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
    r'<page_type [^<>]*>|<info name="(?!Backend"|GPU|CUDAGlobal|RSMIVRAM|OpenCLGlobal)[^<>]*>'
)


def fingerprint(text: str) -> bytes:
    """A key for hwloc XML that like machines share.

    They may differ in names, serial numbers and a few pages of memory.
    """
    text = _MEMORY.sub(lambda m: str(usable_mib(int(m[1]))), _VOLATILE.sub("", text))
    return hashlib.sha256(text.encode("utf-8", "replace")).digest()


def parse(document: str | bytes) -> Element:
    """Parse hwloc XML, and return the root element."""
    if len(document) > MAX_BYTES:
        raise InputError(f"larger than the limit of {MAX_BYTES >> 20} MiB")
    document = document.lstrip()  # XML allows nothing before its declaration
    if not document:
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

    def refuse_declaration(*_: object) -> None:
        """Refuse entities and default attributes, which let a small file stand for a huge one."""
        raise InputError("XML with attribute or entity declarations is refused")

    # hwloc declares UTF-8, and a tool that saves the file as UTF-16 leaves that as it is.
    # With an encoding given here, expat ignores the declaration and obeys a byte-order mark.
    parser = expat.ParserCreate("utf-8")
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.AttlistDeclHandler = refuse_declaration
    try:
        parser.Parse(document, True)
    except (expat.ExpatError, UnicodeError) as error:
        what = "XML is truncated or damaged" if elements else "not hwloc XML"
        raise InputError(f"{what}: {error}") from None
    return builder.close()
