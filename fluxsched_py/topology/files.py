"""Read files as people save them. Every error names the file."""

from __future__ import annotations

import codecs
import os
import stat
import zlib

from fluxsched_py.topology import hwloc, xmltree
from fluxsched_py.topology.graph import Graph
from rlite.errors import InputError


def read_text(path: str, limit: int = xmltree.MAX_BYTES, pipes: bool = False) -> str:
    """A file's text, whether it is gzipped, has a byte-order mark or is UTF-16.

    Unless `pipes` is set, only a regular file is opened, since anything else could block.
    """
    try:
        if not pipes and not stat.S_ISREG(os.stat(path).st_mode):
            raise InputError("not a regular file")
        with open(path, "rb") as stream:
            return _decode(stream.read(limit + 1), limit)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _decode(data: bytes, limit: int) -> str:
    if data[:2] == b"\x1f\x8b" and len(data) <= limit:
        data = _gunzip(data, limit)
    if len(data) > limit:
        raise InputError(f"larger than the limit of {limit >> 20} MiB")
    if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return data.decode("utf-16", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def _gunzip(data: bytes, limit: int) -> bytes:
    plain = bytearray()
    while data[:2] == b"\x1f\x8b" and len(plain) <= limit:
        member = zlib.decompressobj(zlib.MAX_WBITS | 16)
        try:
            plain += member.decompress(data, limit + 1 - len(plain))
        except zlib.error as error:
            raise InputError(f"damaged gzip data: {error}") from None
        if not member.eof and len(plain) <= limit:
            raise InputError("the gzip data is truncated")
        data = member.unused_data
    return bytes(plain)


def read_graph(path: str, pipes: bool = False) -> Graph:
    """The machine in an hwloc XML file."""
    text = read_text(path, pipes=pipes)
    try:
        return hwloc.read(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
