"""Messages and KVS commits through libflux directly.

The bindings' wrapper objects cost several times what scheduling a job does, so the few calls
on each job's path go straight to the C functions that they wrap.
"""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from _flux._core import ffi, lib
from flux.future import Future

from rlite import errors
from rlite.errors import InputError
from rlite.words import shorten

MAX_PAYLOAD = 4 << 20
MAX_VALUES = 250_000
_LONGEST_MESSAGE = 1024
_WINDOW = 128

Sender = tuple[int, int]  # a user id and a mask of roles

_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_text = ffi.new("char *[1]")
_key = ffi.new("char[128]")


def dumps(value: object) -> str:
    """Encode a value as compact JSON."""
    return _dumps(value)


def printable(text: object) -> str:
    """A message that libflux will take and a terminal can show, whatever a user put into it."""
    return shorten(errors.printable(shorten(str(text), _LONGEST_MESSAGE)), _LONGEST_MESSAGE)


def decode(text: bytes) -> dict[str, Any]:
    """The JSON object in a request that a user may have written."""
    if len(text) > MAX_PAYLOAD:
        raise InputError(f"the request is larger than the limit of {MAX_PAYLOAD >> 20} MiB")
    if len(text) > MAX_VALUES and _has_too_many_values(text):
        raise InputError(f"the request has more than {MAX_VALUES} values")
    try:
        request = json.loads(text)
    except RecursionError:
        raise InputError("the request is nested too deep") from None
    except ValueError as error:
        raise InputError(f"the request is not JSON: {error}") from None
    if not isinstance(request, dict):
        raise InputError("the request is not a JSON object")
    return request


def _has_too_many_values(text: bytes) -> bool:
    """Whether JSON text would take too long to parse.

    The cost is by the value, and each value follows a comma or a bracket that is outside strings.
    """
    text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    if text.count(b'"') > 4 * MAX_VALUES:  # a key and a value have two each
        return True
    structure = b"".join(text.split(b'"')[::2])
    return sum(structure.count(mark) for mark in b",[{") > MAX_VALUES


def _check(result: int, what: str) -> None:
    if result < 0:
        raise OSError(ffi.errno, f"{what}: {os.strerror(ffi.errno)}")


def payload(message: Any) -> bytes:
    """The payload of a bindings' message."""
    if lib.flux_msg_get_string(message.pimpl.handle, _text) < 0 or _text[0] == ffi.NULL:
        return b"{}"
    return bytes(ffi.string(_text[0]))


def envelope(message: Any) -> Any:
    """Keep what is needed to answer a request, which is all of it but its payload."""
    return ffi.gc(lib.flux_msg_copy(message.pimpl.handle, False), lib.flux_msg_destroy)


def respond(handle: Any, request: Any, text: str) -> None:
    """Answer a request of which the envelope was kept."""
    _check(lib.flux_respond(handle.handle, request, text.encode()), "respond")


def job_key(jobid: int, name: bytes) -> bytes:
    """The KVS key of one of a job's records."""
    _check(lib.flux_job_kvs_key(_key, len(_key), jobid, name), "job key")
    return bytes(ffi.string(_key))


def commit(handle: Any, entries: Iterable[tuple[bytes, str]], namespace: Any = ffi.NULL) -> Any:
    """Start one KVS commit of these keys, and return the C future."""
    transaction = ffi.gc(lib.flux_kvs_txn_create(), lib.flux_kvs_txn_destroy)
    for key, value in entries:
        _check(lib.flux_kvs_txn_put(transaction, 0, key, value.encode()), "KVS put")
    future = lib.flux_kvs_commit(handle.handle, namespace, 0, transaction)
    _check(-(future == ffi.NULL), "KVS commit")
    return future


def probe(handle: Any, key: bytes, namespace: bytes) -> Any:
    """Start a lookup that succeeds if a key exists, and return the C future.

    It does not fetch the value, which a job's user may have made as large as they like.
    """
    future = lib.flux_kvs_lookup(handle.handle, namespace, lib.FLUX_KVS_TREEOBJ, key)
    _check(-(future == ffi.NULL), "KVS lookup")
    return future


def lookups(handle: Any, keys: list[bytes]) -> Iterator[bytes | None]:
    """The values of KVS keys, in order; None where there is none."""
    return _pipelined(
        keys,
        lambda key: lib.flux_kvs_lookup(handle.handle, ffi.NULL, 0, key),
        lib.flux_kvs_lookup_get,
    )


def lookup(handle: Any, key: str) -> Any:
    """Start one KVS lookup, and return a future of the bindings for `looked_up`."""
    future = lib.flux_kvs_lookup(handle.handle, ffi.NULL, 0, key.encode())
    _check(-(future == ffi.NULL), "KVS lookup")
    return Future(future)


def looked_up(future: Any) -> bytes | None:
    """All the bytes of a value. None only if the key does not exist; any other failure raises."""
    data, size = ffi.new("void *[1]"), ffi.new("size_t[1]")
    future.cb_handle = None  # it refers to the future, and would keep the value alive
    result = lib.flux_kvs_lookup_get_raw(future.pimpl.handle, data, size)
    if result < 0 and ffi.errno == errno.ENOENT:
        return None
    _check(result, "KVS lookup")
    return bytes(ffi.buffer(data[0], size[0])).removesuffix(b"\0") if size[0] else b""


def calls(handle: Any, topic: bytes, payloads: list[bytes]) -> Iterator[bytes | None]:
    """The answers to RPCs, in order; None for one that failed."""
    anywhere = lib.FLUX_NODEID_ANY
    return _pipelined(
        payloads,
        lambda text: lib.flux_rpc(handle.handle, topic, text, anywhere, 0),
        lib.flux_rpc_get,
    )


def _pipelined(
    arguments: list[bytes], send: Callable[[bytes], Any], get: Callable[[Any, Any], int]
) -> Iterator[bytes | None]:
    for first in range(0, len(arguments), _WINDOW):
        for future in [send(argument) for argument in arguments[first : first + _WINDOW]]:
            good = future != ffi.NULL and get(future, _text) == 0 and _text[0] != ffi.NULL
            value = bytes(ffi.string(_text[0])) if good else None
            lib.flux_future_destroy(future)
            yield value


def stream(handle: Any, topic: bytes, text: bytes) -> Iterator[bytes]:
    """The answers to a streaming RPC, up to its end."""
    flags = lib.FLUX_RPC_STREAMING
    future = lib.flux_rpc(handle.handle, topic, text, lib.FLUX_NODEID_ANY, flags)
    future = ffi.gc(future, lib.flux_future_destroy)
    while lib.flux_rpc_get(future, _text) == 0:
        yield bytes(ffi.string(_text[0]))
        lib.flux_future_reset(future)
    _check(-(ffi.errno != errno.ENODATA), topic.decode())


def request(handle: Any, topic: str, text: str, sender: Sender | None = None) -> Any:
    """Send a request, perhaps on another's behalf (RFC 12), and return a future of the bindings."""
    message = ffi.gc(lib.flux_request_encode(topic.encode(), text.encode()), lib.flux_msg_destroy)
    if sender:
        _check(lib.flux_msg_set_userid(message, sender[0]), topic)
        _check(lib.flux_msg_set_rolemask(message, sender[1]), topic)
    future = lib.flux_rpc_message(handle.handle, message, lib.FLUX_NODEID_ANY, 0)
    _check(-(future == ffi.NULL), topic)
    return Future(future)


def answer(future: Any) -> bytes:
    """The payload of the answer that a bindings' future has ready."""
    _check(lib.flux_rpc_get(future.pimpl.handle, _text), "RPC")
    return b"{}" if _text[0] == ffi.NULL else bytes(ffi.string(_text[0]))


def next_answer(future: Any) -> bytes:
    """The answer that a bindings' streaming future has ready. It then waits for the next."""
    text = answer(future)
    future.reset()
    return text


def arm(timer: Any, seconds: float) -> None:
    """Make a bindings' timer fire once, this long from now."""
    lib.flux_watcher_stop(timer.handle)
    lib.flux_timer_watcher_reset(timer.handle, seconds, 0.0)
    lib.flux_watcher_start(timer.handle)


def share_reactor(handle: Any, other: Any) -> None:
    """Let one handle's reactor run the continuations of another."""
    _check(lib.flux_set_reactor(other.handle, lib.flux_get_reactor(handle.handle)), "set reactor")
