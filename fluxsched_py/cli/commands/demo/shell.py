"""flux topo demo --shell: real brokers on this host, each posing as a node with GPUs."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fluxsched_py.cli.commands.demo.placing import MODEL
from fluxsched_py.cli.instance import live
from fluxsched_py.topology import models
from rlite import hostlist
from rlite.errors import InputError
from rlite.words import plural

MAX_NODES = 64  # each is a process
NODES_A_LEAF = 4


def _topology_conf(hosts: Sequence[str]) -> str:
    leaves = [hosts[at : at + NODES_A_LEAF] for at in range(0, len(hosts), NODES_A_LEAF)]
    lines = [f"SwitchName=leaf{n} Nodes={hostlist.compress(it)}\n" for n, it in enumerate(leaves)]
    return "".join(lines) + f"SwitchName=spine Switches=leaf[0-{len(leaves) - 1}]\n"


def run(nodes: int, config: str | None, command: Sequence[str]) -> int:
    """Run a command or the user's shell in the cluster, and return its exit status."""
    if not shutil.which("flux"):
        raise InputError("a pretend cluster needs flux-core on PATH; `demo` alone does not")
    etc, graph = live.prefix() / "etc", models.graph(MODEL)
    hosts = [f"node{rank}" for rank in range(nodes)]
    names = hostlist.compress(hosts)
    ids = {"cores": f"0-{len(graph.cores) - 1}", "gpus": f"0-{len(graph.gpus) - 1}"}
    site = Path(config or etc / "fluxsched/example-site.toml").resolve(strict=True)
    with tempfile.TemporaryDirectory(prefix="flux-topo-") as folder:
        xml, network = Path(folder, "node.xml"), Path(folder, "topology.conf")
        xml.write_text(models.xml(models.MODELS[MODEL]), encoding="utf-8")
        settings = [
            "modules.alternatives.sched=sched-topo",
            "resource.noverify=true",
            f"resource.config={json.dumps([{'hosts': names, **ids}])}",
        ]
        if nodes > NODES_A_LEAF:
            network.write_text(_topology_conf(hosts), encoding="utf-8")
            settings.append(f"sched-topo.network={json.dumps([{'path': str(network)}])}")
        environment = {
            **os.environ,
            **dict([live.setup_variable()]),
            "FLUX_HWLOC_XMLFILE": str(xml),
            "FLUX_HWLOC_XMLFILE_NOT_THISSYSTEM": "1",
            # In this order: the second undoes the binding that the first has chosen.
            "FLUX_SHELL_RC_PATH": f"{etc / 'flux/shell/lua.d'}:{etc / 'fluxsched/pretend'}",
        }
        if not command:
            print(
                f"Starting a shell in a pretend cluster: {plural(nodes, 'node')}, each with "
                f"{len(graph.cores)} cores and {len(graph.gpus)} GPUs. `exit` ends it.",
                file=sys.stderr,
            )
        words = ["flux", "start", f"--test-size={nodes}", f"--test-hosts={names}"]
        words += [f"--conf={setting}" for setting in (*settings, site)]  # the last one wins
        # Given no command, Flux starts a shell, but refuses to unless the input is a terminal.
        words += command or ([] if sys.stdin.isatty() else ["sh", "-c", "exec sh"])
        with subprocess.Popen(words, env=environment) as instance:
            # The files must outlast the instance, so a signal ends it and not this process.
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda number, _: instance.send_signal(number))
            status = instance.wait()
    return status if status >= 0 else 128 - status
