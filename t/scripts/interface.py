"""Use every command of the last release, in the cluster of t6100, and note what is there.

With no argument, print the notes. With a file of notes that a release gave, fail if any is lost.
A note is an option, a field of -o, a JSON key with its type, a variable or a Python argument.
"""

import importlib
import inspect
import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

from fluxsched_py import config

HOLD = "flux submit -S system.exec.test.run_duration=1h -t1h"
FILES = {
    "site.toml": '[sched-topo]\nreserve-cores = 2\n[[sched-topo.network]]\npath = "topology.conf"',
    "topology.yaml": "- {topology: t, tree: {switches: [{switch: a, nodes: 'n[0-3]'}]}}",
    "workload.yaml": "cluster: [{machine: gpu4, nodes: 2}]\njobs: [{runtime: 9, gpus: 1}]",
}
EVERY_JOB_OPTION = (
    "-N2 -n2 -c2 -g1 --topo-locality=numa --topo-max-distance=10 --topo-wait=1m --topo-switches=1 "
    "--topo-within=leaf --topo-segment=2 --topo-near=nic --topo-gres=fpga:1,license:2 "
    "--topo-mem=1G --topo-gpu-mem=8G --topo-gpu-model=model --topo-bind --topo-membind"
)
# In order. Those with a name print JSON.
STEPS = (
    ("", f"{HOLD} --wait-event=start {EVERY_JOB_OPTION} true >wide"),
    ("", f"{HOLD} --wait-event=start --topo-gpu-share=1/4 --topo-no-bind true >share"),
    ("", f"{HOLD} -N4 true >waits"),
    ("drain", "flux topo drain --json node3 gpu:2 ECC errors"),
    ("show live", "flux topo show --json node0 --svg node.svg"),
    ("show drained", "flux topo show --json 3"),
    ("show model", "flux topo show --json gpu8 --gpu-order hwloc --color never"),
    ("status", "flux topo status --json"),
    ("undrain", "flux topo undrain --json node3 gpu:2"),
    ("network", "flux topo network --json --level leaf --svg network.svg"),
    ("network file", "flux topo network --json topology.conf"),
    ("network config", "flux topo network --json --config site.toml"),
    ("network import", "flux topo network import --json --topology t topology.yaml"),
    ("network reload", "flux topo network reload --json"),
    ("job", "flux topo job --json $(cat wide)"),
    ("job share", "flux topo job --json $(cat share)"),
    ("job cpuset", "flux topo job --json --cpuset $(cat share)"),
    ("R", "flux job info $(cat wide) R"),
    ("why", "flux topo why --json $(cat waits)"),
    ("explain", f"flux topo explain --json -t1m {EVERY_JOB_OPTION}"),
    (
        "explain wait",
        "flux topo explain --json -N4 -x -t inf --urgency 8 --requires host:node[0-3]",
    ),
    ("explain never", "flux topo explain --json -N9; test $? = 1"),
    ("explain file", "flux run --dry-run -g1 true | flux topo explain --json -S topo.bind -"),
    ("explain xml", "flux topo explain --json --xml gpu4 --config site.toml --busy 8-9/1 -g1 -q a"),
    ("simulate", "flux topo simulate --json workload.yaml -p default --policy node-order=pack"),
    (
        "simulate made up",
        "flux topo simulate --json --xml gpu8 -N4 --config site.toml --jobs 50 --seed 2 --load 0.9",
    ),
    ("", "flux topo simulate --machine gpu4 --nodes 2 --jobs 20 --plot plot.png"),
    ("switch", "flux topo switch --json --dry-run --force --timeout 1m sched-simple"),
    ("doctor", "flux topo doctor --json"),
    ("doctor files", "flux topo doctor --json --xml gpu4 --config site.toml"),
    ("stats", "flux module stats sched-topo"),
    ("demo", "flux topo demo --json"),
)
COMMANDS = (
    "show", "status", "network", "network import", "network reload", "drain", "undrain", "job",
    "why", "explain", "simulate", "switch", "doctor", "demo",
)  # fmt: skip
LISTINGS = {"status": "", "network": "", "job": "$(cat wide)", "simulate": "workload.yaml"}
PYTHON = {
    "idset": "decode encode of members",
    "hostlist": "expand compress",
    "rset": "decode encode ResourceSet Group",
    "jobspec": "resources duration",
    "constraint": "parse evaluate",
}


def output_of(command):
    return subprocess.run(command, shell=True, text=True, check=True, stdout=subprocess.PIPE).stdout


def keys(value, path=""):
    """Each path to a value, with the value's type. A null says nothing of that."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in keys(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {path + "[]"} | {found for item in value for found in keys(item, path + "[]")}
    kind = {bool: "flag", int: "number", float: "number", str: "text"}.get(type(value))
    return {path, f"{path}:{kind}"} if kind else {path}


def notes():
    for name, text in FILES.items():
        Path(name).write_text(text)
    for name, command in STEPS:
        printed = output_of(command)
        if name:
            yield f"JSON of {name}", {key.replace(" ", "_") for key in keys(json.loads(printed))}
    for command in COMMANDS:
        text = output_of(f"COLUMNS=999 flux topo {command} --help")
        yield f"options of {command}", set(re.findall(r"(?m)(?:^  |, )(--?[a-zA-Z][\w-]*)", text))
        if command in LISTINGS:
            fields = re.search(r"a format such as .* of: ([\w, ]+)", text)[1].split(", ")
            layout = " ".join(f"{{{field}}}" for field in fields)
            output_of(f"flux topo {command} --no-header --format '{layout}' {LISTINGS[command]}")
            yield f"fields of {command}", set(fields)
    output_of("flux cancel --quiet --all && flux queue idle --quiet")
    variables = output_of(f"flux run {EVERY_JOB_OPTION.replace('--topo-membind', '')} env")
    yield (
        "variables",
        set(re.findall(r"(?m)^((?:FLUX_TOPO(?!_SET)|CUDA_VISIBLE|UCX|NCCL|FI)_\w+)=", variables)),
    )
    yield "config keys", set(config.table.KEYS)
    for module, names in PYTHON.items():
        for name in names.split():
            taken = inspect.signature(getattr(importlib.import_module(f"rlite.{module}"), name))
            yield f"rlite.{module}.{name}", {f"{n}:{it}" for n, it in enumerate(taken.parameters)}


if __name__ == "__main__":
    found = dict(notes())
    if not sys.argv[1:]:
        for title, some in found.items():
            # A key with a type implies the key.
            short = sorted(some - {note.rpartition(":")[0] for note in some})
            lines = textwrap.wrap(" ".join(short), 98, break_on_hyphens=False)
            print(title, *lines, sep="\n  ")
        sys.exit()
    released = re.findall(r"(?m)^([^#\s].*)\n((?:  .*\n)*)", Path(sys.argv[1]).read_text())
    assert {title for title, _ in released} == set(found)
    lost = [f"{title}: {it}" for title, some in released for it in set(some.split()) - found[title]]
    sys.exit("\n".join(["These are lost:", *sorted(lost)]) if lost else 0)
