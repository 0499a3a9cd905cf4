"""The private parts of Flux's Python bindings that we call, and a check that they are unchanged.

Flux may change them in any release. Found at the first job, that would shut the instance down.
"""

from __future__ import annotations

from typing import Any

CONSTANTS = ("FLUX_KVS_TREEOBJ", "FLUX_NODEID_ANY", "FLUX_RPC_STREAMING")
FUNCTIONS = {
    "flux_future_destroy": "void(flux_future_t *)",
    "flux_future_reset": "void(flux_future_t *)",
    "flux_get_reactor": "flux_reactor_t *(flux_t *)",
    "flux_job_kvs_key": "int(char *, int, uint64_t, char *)",
    "flux_kvs_commit": "flux_future_t *(flux_t *, char *, int, flux_kvs_txn_t *)",
    "flux_kvs_lookup": "flux_future_t *(flux_t *, char *, int, char *)",
    "flux_kvs_lookup_get": "int(flux_future_t *, char **)",
    "flux_kvs_lookup_get_raw": "int(flux_future_t *, void **, size_t *)",
    "flux_kvs_txn_create": "flux_kvs_txn_t *(void)",
    "flux_kvs_txn_destroy": "void(flux_kvs_txn_t *)",
    "flux_kvs_txn_put": "int(flux_kvs_txn_t *, int, char *, char *)",
    "flux_msg_copy": "flux_msg_t *(flux_msg_t *, bool)",
    "flux_msg_destroy": "void(flux_msg_t *)",
    "flux_msg_get_string": "int(flux_msg_t *, char **)",
    "flux_msg_set_rolemask": "int(flux_msg_t *, uint32_t)",
    "flux_msg_set_userid": "int(flux_msg_t *, uint32_t)",
    "flux_request_encode": "flux_msg_t *(char *, char *)",
    "flux_respond": "int(flux_t *, flux_msg_t *, char *)",
    "flux_rpc": "flux_future_t *(flux_t *, char *, char *, uint32_t, int)",
    "flux_rpc_get": "int(flux_future_t *, char **)",
    "flux_rpc_message": "flux_future_t *(flux_t *, flux_msg_t *, uint32_t, int)",
    "flux_set_reactor": "int(flux_t *, flux_reactor_t *)",
    "flux_timer_watcher_reset": "void(flux_watcher_t *, double, double)",
    "flux_watcher_start": "void(flux_watcher_t *)",
    "flux_watcher_stop": "void(flux_watcher_t *)",
}


def obstacle(handle: Any) -> str:
    """Say which of the bindings that we call has changed, with the fix. Returns "" if none has."""
    try:
        _check(handle)
    except (ImportError, AttributeError, TypeError) as error:
        return (
            f"flux-core {handle.attr_get('version')} has changed a binding that sched-topo calls"
            f" ({error}); upgrade fluxsched-py, or use a flux-core that its README names"
        )
    return ""


def _check(handle: Any) -> None:
    from _flux._core import ffi, lib
    from flux.future import Future
    from flux.message import Message

    def expect(name: str, value: Any, declaration: str) -> None:
        try:
            same = ffi.typeof(value) is ffi.typeof(declaration)
        except (ffi.error, TypeError):
            same = False
        if not same:
            raise TypeError(f"{name} is no longer {declaration}")

    for name in CONSTANTS:
        getattr(lib, name)
    for name, signature in FUNCTIONS.items():
        expect(name, getattr(lib, name), signature.replace("(", "(*)(", 1))
    message, timer = Message(), handle.timer_watcher_create(0.0, print)
    expect("Flux.handle", handle.handle, "flux_t *")
    expect("Message.pimpl.handle", message.pimpl.handle, "flux_msg_t *")
    expect("TimerWatcher.handle", timer.handle, "flux_watcher_t *")
    timer.destroy()
    answer = handle.rpc("attr.get", {"name": "rank"})
    answer.wait_for()
    expect("Future.pimpl.handle", answer.pimpl.handle, "flux_future_t *")
    Future(lib.flux_kvs_lookup(handle.handle, ffi.NULL, 0, b"resource")).wait_for()
