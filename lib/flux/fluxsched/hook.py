"""Make a broker's job shells load our plugins, whatever environment a job has.

The broker's conf.shell_initrc is pointed at a folder of its own, which has a copy of
etc/flux/shell/sched-topo-initrc.lua and what that needs. The module sends this file to nodes that
may have no installation, so it stands alone, and keeps to Python 3.6, as Flux does.
"""

import glob
import hashlib
import json
import os
import sys
import tempfile
from typing import Any

ATTRIBUTE = "conf.shell_initrc"
_STEM = "sched-topo-shell-"


def files_of(prefix: str) -> "dict[str, str]":
    """The texts for a broker's folder, by their paths in it."""
    shell = os.path.join(prefix, "etc/flux/shell")
    paths = {"initrc.lua": os.path.join(shell, "sched-topo-initrc.lua")}
    for pattern in ("lua.d/sched-topo*.lua", "lua.d/sched-topo/*.lua"):
        for path in glob.glob(os.path.join(glob.escape(shell), pattern)):
            paths[os.path.relpath(path, shell)] = path
    texts = {name: _read(path) for name, path in paths.items()}
    return {**texts, "home": os.path.join(shell, "lua.d")}


def mark_of(files: "dict[str, str]") -> str:
    """The text that the attribute contains if, and only if, it leads to these files."""
    return _STEM + hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:12]


def install(handle: Any, files: "dict[str, str]") -> None:
    """Write the folder, and set the attribute of the handle's broker."""
    site = handle.rpc("attr.get", {"name": ATTRIBUTE}).get()["value"]
    if os.path.basename(os.path.dirname(site)).startswith(_STEM):
        site = _read(os.path.join(os.path.dirname(site), "site"))
    # Every user whose shell can reach the broker's socket can reach a folder beside it.
    beside = os.path.dirname(handle.attr_get("local-uri").partition("://")[2])
    folder = tempfile.mkdtemp(prefix=mark_of(files) + "-", dir=beside)
    for name, text in {**files, "site": site}.items():
        path = os.path.join(folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w", encoding="utf-8") as stream:
            stream.write(text)
    for parent, _, names in os.walk(folder):
        os.chmod(parent, 0o755)
        for name in names:
            os.chmod(os.path.join(parent, name), 0o644)
    handle.rpc("attr.set", {"name": ATTRIBUTE, "value": os.path.join(folder, "initrc.lua")}).get()


def _read(path: str) -> str:
    with open(path, encoding="utf-8") as stream:
        return stream.read()


if __name__ == "__main__":
    import flux

    install(flux.Flux(), dict(zip(sys.argv[1::2], sys.argv[2::2])))
