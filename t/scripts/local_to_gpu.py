"""Check the output of a dry-run binding against the truth about a machine.

usage: local_to_gpu.py TRUTH MACHINE TASKS FILE...

Each file has one job's shell log, and for each task the line `N: gpus=IDS`. A task that sees
several GPUs is taken to open the one at its local id. No two tasks may have one CPU or GPU.
"""

import json
import re
import sys
from pathlib import Path

truth, machine, expected, *files = sys.argv[1:]
machine = json.loads(Path(truth).read_text())[machine]
in_bus_order = sorted(machine["gpus"], key=lambda gpu: gpu["pci"])
all_cpus, all_gpus = [], []
for text in (Path(name).read_text() for name in files):
    for task, listed in re.findall(r"task (\d+): cpus: (\S+)", text):
        spans = [term.split("-") for term in listed.split(",")]
        cpus = {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}
        seen = re.search(rf"^{task}: gpus=(\S+)", text, re.MULTILINE)[1].split(",")
        gpu = int(seen[int(task) % len(seen)])
        cores = in_bus_order[gpu]["local_cores"]
        local = {cpu for core in cores for cpu in machine["cores"][core]["cpus"]}
        # A task on an exclusive node may have more cores than are beside its GPU, and then has all.
        assert cpus <= local or local <= cpus, (
            f"task {task}: CPUs {listed} are not beside GPU {gpu}"
        )
        all_cpus += cpus
        all_gpus.append(gpu)
assert len(set(all_gpus)) == len(all_gpus) == int(expected), all_gpus
assert len(set(all_cpus)) == len(all_cpus)
