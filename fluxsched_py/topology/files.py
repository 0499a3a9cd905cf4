"""Read a file's bytes within a limit, whether or not it is gzipped. Errors name the file."""

from __future__ import annotations

import gzip
import io
import json
import os
import stat
import zlib

from fluxsched_py.topology import hwloc, xmltree
from fluxsched_py.topology.graph import Graph
from rlite.errors import InputError

MAX_GZIP_READS = 50_000  # 256 MiB takes 32,768
# Past this size, data may grow only so many times, so that a small file is quick to refuse.
LARGE = 16 << 20
MAX_GZIP_RATIO = 100

_GZIP_MAGIC = b"\x1f\x8b"


class _Compressed(io.BytesIO):
    """Compressed data that limits how often gzip reads it.

    gzip takes one read for each member, however empty, and for each padding byte.
    """

    reads = 0

    def read(self, size: int | None = -1) -> bytes:
        self.reads += 1
        if self.reads > MAX_GZIP_READS:
            raise InputError(f"gzip data has more than {MAX_GZIP_READS} members or padding bytes")
        return super().read(size)


def _decompressed(data: bytes, limit: int) -> bytes:
    """Decompress gzip data, up to one byte more than the limit."""
    plausible = max(LARGE, MAX_GZIP_RATIO * len(data))
    with gzip.GzipFile(fileobj=_Compressed(data)) as stream:
        plain = stream.read(min(limit, plausible) + 1)
    if plausible < len(plain) <= limit:
        raise InputError(f"gzip data grows more than {MAX_GZIP_RATIO} times; decompress it first")
    return plain


def read_bytes(path: str, limit: int = xmltree.MAX_BYTES, pipes: bool = False) -> bytes:
    """A file's content. The limit holds both before and after it is decompressed.

    Unless `pipes` is set, only a regular file is opened, since anything else could block.
    """
    try:
        if not pipes and not stat.S_ISREG(os.stat(path).st_mode):
            raise InputError("not a regular file")
        with open(path, "rb") as stream:
            data = stream.read(limit + 1)
        if data.startswith(_GZIP_MAGIC) and len(data) <= limit:
            data = _decompressed(data, limit)
    except EOFError:
        raise InputError(f"{path}: the gzip data is truncated") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path}: damaged gzip data: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    if len(data) > limit:
        raise InputError(f"{path}: larger than the limit of {limit >> 20} MiB")
    return data


def text_of(data: bytes) -> str:
    """A text file's content, whatever its byte order mark and line ends."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()


def read_graph(path: str, pipes: bool = False) -> Graph:
    """The machine in an hwloc XML file."""
    data = read_bytes(path, pipes=pipes)
    try:
        return hwloc.read(data)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
