"""Run a command with its memory bound to the NUMA nodes in FLUX_TOPO_NUMA.

`--topo-membind` puts this in front of a job's command, because the job shell has no memory
binding and its Lua plugins cannot add one. The policy is inherited across exec.
"""

import ctypes
import os
import signal
import sys

_MPOL_BIND = 2
_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237, "riscv64": 237, "ppc64le": 261, "ppc64": 261}


def bind(nodes: str) -> None:
    """Set this process's policy, or raise OSError."""
    mask = 0
    for term in nodes.split(","):
        first, _, last = term.partition("-")
        mask |= (2 << int(last or first)) - (1 << int(first))
    number = _SET_MEMPOLICY.get(os.uname().machine)
    if number is None:
        raise OSError(f"not supported on {os.uname().machine}")
    words = [mask >> shift & (1 << 64) - 1 for shift in range(0, mask.bit_length(), 64)]
    array = (ctypes.c_ulong * len(words))(*words)
    libc = ctypes.CDLL(None, use_errno=True)
    bits = ctypes.c_ulong(64 * len(words) + 1)
    if libc.syscall(ctypes.c_long(number), ctypes.c_long(_MPOL_BIND), array, bits):
        raise OSError(os.strerror(ctypes.get_errno()))


def main(command: list[str]) -> int:
    """Bind, then become the command. Its environment and signals are left as they came."""
    nodes = os.environ.get("FLUX_TOPO_NUMA")
    try:
        if not nodes:
            raise OSError("this task's NUMA nodes are not known")
        bind(nodes)
    except (OSError, ValueError) as error:
        print(f"topo.membind: memory is not bound: {error}", file=sys.stderr, flush=True)
    # Python has ignored these signals, and may have added LC_CTYPE to os.environ.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as stream:
        pairs = [entry.partition(b"=") for entry in stream.read().split(b"\0")]
    try:
        os.execvpe(command[0], command, {name: value for name, _, value in pairs if name})
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        return 126 if isinstance(error, PermissionError) else 127


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
