"""Run seeded jobs under sched-topo and under sched-simple with the stock shell, and compare.

Each machine gets its jobs on three real brokers that pose as it. Where things are is read with
hwloc's own tools. A task's distance from its GPUs is the NUMA distance over all pairs of one of
its cores and one of its GPUs. The least may never exceed stock's. With per-task CPU binding on
exclusive nodes, nor may the mean or the greatest. On shared nodes the two schedulers grant
different cores, so there it is the job's worst mean, and the sum of the means, that may not.
"""

import argparse
import json
import operator
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from rlite import idset

NODES = 3
HOSTS = [f"n{n}" for n in range(NODES)]
REPORT = (
    "$FLUX_TASK_RANK|$FLUX_TASK_LOCAL_ID|$(flux getattr rank)"
    "|$CUDA_VISIBLE_DEVICES$ROCR_VISIBLE_DEVICES|$FLUX_TOPO_CPUS|$FLUX_TOPO_NUMA|$FLUX_TOPO_GPUS"
)


def ids(text):
    return set() if text in ("", "-1") else set(idset.members(idset.decode(text)))


def output(*command):
    return subprocess.run(command, check=True, text=True, capture_output=True).stdout


class Machine:
    """Cores by their CPUs, NUMA distances, and the NUMA nodes of each GPU by its runtime's name."""

    def __init__(self, xml):
        def near(kind, *where):
            return ids(output("hwloc-calc", "-i", xml, "--po", "-I", kind, *where).strip())

        listing = output("lstopo-no-graphics", "-i", xml, "--only", "core", "--cpuset-only")
        self.cores = [
            set(idset.members(int("".join(w[2:].zfill(8) for w in line.split(",")), 16)))
            for line in listing.split()
        ]
        nodes = sorted(near("numa", "all"))
        self.numa = {cpu: n for n in reversed(nodes) for cpu in near("pu", "--pi", f"numa:{n}")}
        names = re.findall(r'name="((cuda|nvml|rsmi|opencl0d)(\d+))"', Path(xml).read_text())
        self.homes = {
            int(number): {self.numa[cpu] for cpu in near("pu", f"os={name}")}
            for name, _, number in names
        }
        shown = output("lstopo-no-graphics", "-i", xml, "-p", "--distances")
        table = re.search(r"latency.*NUMANode.*\n((?:[ \w]+\n)+)", shown)
        rows = [line.split() for line in table[1].splitlines()] if table else [[]]
        self.distances = {
            (int(row[0]), int(b)): int(value)
            for row in rows[1:]
            for b, value in zip(rows[0][1:], row[1:])
        }

    def cores_of(self, cpus):
        return {n for n, core in enumerate(self.cores) if core & cpus}

    def distance(self, task):
        found = [
            min(self.distances.get((a, b), 10 if a == b else 20) for b in self.homes[gpu])
            for a in (self.numa[min(self.cores[core])] for core in task.cores)
            for gpu in task.opens
        ]
        return min(found), round(sum(found) / len(found), 6), max(found)


class Job(NamedTuple):
    resources: list
    cpu: str  # cpu-affinity
    gpu: str  # gpu-affinity
    short: bool  # ours is given --topo-bind in place of both
    cores: int  # asked for each task
    gpus: int
    exclusive: bool
    slots: int  # on each node, if it is shared and a task map may give it fewer tasks; else 0

    def options(self, ours):
        if ours and self.short:
            return [*self.resources, "-ocpu-affinity=dry-run", "--topo-bind"]
        return [*self.resources, f"-ocpu-affinity=dry-run,{self.cpu}", f"-ogpu-affinity={self.gpu}"]


def task_map(rng, nodes, tasks, folder):
    """Block and cyclic maps keep each node's number of tasks. The others change it at random."""
    owners = [*range(nodes), *rng.choices(range(nodes), k=tasks - nodes)]
    rng.shuffle(owners)
    blocks = [[node, 1, 1, 1] for node in owners]
    hostfile = folder / f"hosts{rng.getrandbits(32)}"
    hostfile.write_text("".join(f"{HOSTS[node]}\n" for node in owners))
    maps = [
        f"manual:{json.dumps(blocks)}",
        "manual:(vector," + ",".join(f"({node},1,1)" for node in owners) + ")",
        "manual:"
        + ";".join(
            ",".join(str(t) for t, n in enumerate(owners) if n == node) for node in range(nodes)
        ),
    ]
    if nodes == NODES:  # else it is not known which hosts the job gets
        maps += [f"hostfile:{hostfile}"] * 2
    stride = min(2, tasks // nodes)  # Flux fails on one that is longer than a node's tasks
    return rng.choice(["block", "block", "cyclic", f"cyclic:{stride}", *[rng.choice(maps)] * 2])


def draw(rng, machine, folder):
    """A job that fits."""
    size, ngpus, nodes = len(machine.cores), len(machine.homes), rng.randint(1, NODES)
    exclusive, style = rng.random() < 0.5, rng.choice(["n", "Nn", "Nn", "Nn", "cores", "N"])
    slots = 0
    if style in ("n", "Nn"):
        gpus = rng.choice([0, 1, 1, 1, 2]) if ngpus > 1 else 0
        each = rng.randint(1, ngpus // gpus if gpus else 9)
        most = size // each
        cores = min(most, rng.choice([1, 2, 3, 5, rng.randint(1, most), most]))
        tasks = max(nodes, each * nodes - rng.randrange(nodes))
        resources = [f"-n{tasks}", f"-c{cores}"]
        if gpus:
            resources.append(f"-g{gpus}")
        exclusive &= style == "Nn"
        if style == "Nn" and not exclusive and tasks == each * nodes:
            slots = each
        if style == "Nn":
            resources += [f"-N{nodes}", f"--taskmap={task_map(rng, nodes, tasks, folder)}"]
    else:
        held = size if style == "N" else rng.choice([1, 2, 6, 8, rng.randint(1, size // 2)])
        on_node = rng.randint(0, ngpus)
        per = rng.choice(["node"] * 4 + ["core"])
        count = rng.choice([1, 2, 3, 4, 6, 11]) if per == "node" else rng.choice([1, 1, 2])
        if per == "core":  # each task is a process on this host
            nodes, count = (1, 1) if style == "N" else (nodes, count)
            held = held if style == "N" else min(held, 8)
        resources = [f"--tasks-per-{per}={count}", f"--taskmap={rng.choice(['block', 'cyclic'])}"]
        if style == "cores":
            resources.append(f"--cores={held * nodes}")
        if style == "cores" and rng.random() < 0.25:
            on_node, exclusive, held = 0, False, 1
        else:
            resources.append(f"-N{nodes}")
        if on_node:
            resources.append(f"--gpus-per-node={on_node}")
        each = count * (held if per == "core" else 1)
        cores, gpus, exclusive = max(1, held // each), on_node // each, exclusive or style == "N"
    if exclusive:
        resources.append("-x")
    cpu, gpu = (rng.choice(["per-task"] * 3 + ["on"]) for _ in range(2))
    short = cpu == gpu == "per-task" and rng.random() < 0.5
    return Job(resources, cpu, gpu, short, cores, gpus, exclusive, slots)


class Task(NamedTuple):
    rank: int  # its broker's
    cpus: set
    cores: set
    gpus: set
    opens: set  # where tasks see the same GPUs, each takes its own by its local id
    told: list  # FLUX_TOPO_CPUS, _NUMA and _GPUS


def run_inside(path):
    """One job at a time, so that each finds the instance idle."""
    results = []
    for options in json.loads(Path(path).read_text()):
        command = ["flux", "run", "-t2m", *options, "sh", "-c", f'echo "{REPORT}"']
        done = subprocess.run(command, text=True, capture_output=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, f"{options}: {done.stderr}"
        granted = json.loads(output("sh", "-c", "flux job info $(flux job last) R"))
        results.append([done.stdout, done.stderr, granted])
    Path(path).write_text(json.dumps(results))


def run(xml, machine, jobs, ours, nested, folder):
    """For each job: its tasks, the shells' log, and its cores and GPUs by rank."""
    path = folder / "jobs.json"
    path.write_text(json.dumps([job.options(ours) for job in jobs]))
    env = {**os.environ, "FLUX_HWLOC_XMLFILE": xml, "FLUX_HWLOC_XMLFILE_NOT_THISSYSTEM": "1"}
    node = {"hosts": ",".join(HOSTS), "cores": f"0-{len(machine.cores) - 1}"}
    node.update({"gpus": f"0-{len(machine.homes) - 1}"} if machine.homes else {})
    config = folder / "config.json"
    config.write_text(json.dumps({"resource": {"noverify": True, "config": [node]}}))
    start = ["flux", "start", f"-s{NODES}", f"--test-hosts={node['hosts']}", f"--conf={config}"]
    scheduler = "sched-topo" if ours else "sched-simple"
    start.append(f"--conf=modules.alternatives.sched={scheduler}")
    if not ours:
        del env["FLUX_MODPROBE_PATH_APPEND"]
    if nested:
        start += ["flux", "alloc", f"-N{NODES}", "-ocpu-affinity=off"]
        start += [
            "--conf=resource.norestrict=true",
            f"--conf=modules.alternatives.sched={scheduler}",
        ]
        start += ["sh", "-c", f'flux module reload {scheduler} && exec "$@"', "sh"]
    command = [*start, sys.executable, __file__, "inside", path]
    subprocess.run(command, env=env, check=True, stdin=subprocess.DEVNULL)
    for job, (stdout, log, granted) in zip(jobs, json.loads(path.read_text())):
        held = {
            rank: (ids(entry["children"]["core"]), ids(entry["children"].get("gpu", "")))
            for entry in granted["execution"]["R_lite"]
            for rank in ids(entry["rank"])
        }
        by_task = dict(re.findall(r"task (\d+): cpus: (\S+)", log))
        by_shell = dict(re.findall(r"shell\[(\d+)\].*cpu-affinity: cpus: (\S+)", log))
        tasks = {}
        for number, local, rank, gpus, *told in (line.split("|") for line in stdout.splitlines()):
            cpus = ids(by_task.get(number) or by_shell[str(sorted(held).index(int(rank)))])
            told = [ids(text) for text in told]
            opens = seen = ids(gpus)
            if job.gpu == "on":
                opens = set(sorted(seen)[int(local) * job.gpus :][: job.gpus])
            tasks[int(number)] = Task(int(rank), cpus, machine.cores_of(cpus), seen, opens, told)
        yield tasks, log, held


def faults(job, machine, ours, stock):
    """What is wrong with one job. "compared" and "traded" are only counted."""
    (tasks, log, held), (theirs, _, their_held) = ours, stock
    if "sched-topo" in log or not tasks:
        yield f"the shell said {log}"
    alike = {n: t.rank for n, t in tasks.items()} == {n: t.rank for n, t in theirs.items()}
    alike &= all(len(held[r][0]) == len(their_held.get(r, [()])[0]) for r in held)
    distances = []
    for n, task in tasks.items():
        cores, gpus = held[task.rank]
        cpus, numa, told_gpus = task.told
        here = [other for other in tasks.values() if other.rank == task.rank]
        if not task.cores <= cores or not task.gpus <= gpus:
            yield f"task {n} has what is not the job's"
        if task.cpus != set().union(*(machine.cores[core] for core in task.cores)):
            yield f"task {n} has part of a core"
        # A task map can crowd a whole node beyond what was asked of it.
        crowded = job.exclusive and len(here) * job.cores > len(cores)
        if len(task.cores) < job.cores and not crowded:
            yield f"task {n} has {len(task.cores)} cores"
        if len(task.gpus) < job.gpus and len(here) * job.gpus <= len(gpus):
            yield f"task {n} has {len(task.gpus)} GPUs"
        if not (cpus == task.cpus if job.cpu == "per-task" else cpus and cpus <= task.cpus):
            yield f"task {n}: FLUX_TOPO_CPUS is not its binding"
        if not (told_gpus == task.gpus if job.gpu == "per-task" else told_gpus <= task.gpus):
            yield f"task {n}: FLUX_TOPO_GPUS is not what it sees"
        if numa != {machine.numa[cpu] for cpu in cpus}:
            yield f"task {n}: FLUX_TOPO_NUMA is not where its CPUs are"
        if job.cpu == "per-task":
            used = [core for other in here for core in other.cores]
            if len(used) > len(set(used)) and cores - set(used):
                yield f"task {n}: cores are shared while some are idle"
        if job.gpu == "per-task":
            used = [gpu for other in here for gpu in other.gpus]
            # GPUs are dealt to cores, evenly, before the tasks of a core divide them.
            remainder = len(gpus) % len(cores) if len(here) > len(cores) < len(gpus) else 0
            if len(used) > len(set(used)) and len(gpus - set(used)) > remainder:
                yield f"task {n}: GPUs are shared while some are idle"
        other = theirs.get(n)
        # Where a shared slot does not divide evenly, another task may get the odd core.
        odd = 0 if job.exclusive else 1
        # Spare slots go to some tasks whole, where stock Flux gives each task a part of them.
        comparable = alike and (job.slots <= len(here) or job.slots % len(here) == 0)
        if comparable and (
            len(task.gpus) < len(other.gpus) or len(task.cores) < len(other.cores) - odd
        ):
            yield f"task {n} has less than under stock: {other}"
        if alike and task.opens and other.opens:
            distances.append((machine.distance(task), machine.distance(other), n))
    yield from ["compared"] * len(distances)
    by_task = job.cpu == "per-task"
    for near, far, n in distances:
        if near[0] > far[0] or (by_task and job.exclusive and any(map(operator.gt, near, far))):
            yield f"task {n} is at {near} from its GPUs, and under stock at {far}"
        elif by_task and near[1] > far[1]:
            yield "traded"
            print(f"note: {' '.join(job.resources)}: task {n} is at {near}, and under stock {far}")
    means = [[entry[side][1] for entry in distances] for side in range(2)]
    if by_task and distances and any(f(means[0]) > f(means[1]) + 1e-4 for f in (max, sum)):
        yield f"the tasks are at {means[0]} from their GPUs, and under stock at {means[1]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nested", action="store_true", help="in a child, after a module reload")
    parser.add_argument("seed")
    parser.add_argument("jobs", type=int, help="how many on each machine")
    parser.add_argument("xml", nargs="+")
    args = parser.parse_args()
    failed = 0
    for xml in args.xml:
        machine, rng = Machine(xml), random.Random(args.seed + Path(xml).stem)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            jobs = [draw(rng, machine, folder) for _ in range(args.jobs)]
            results = [
                list(run(xml, machine, jobs, ours, args.nested, folder)) for ours in (True, False)
            ]
        tally, tasks, wrong = Counter(), 0, 0
        for job, ours, stock in zip(jobs, *results):
            found = list(faults(job, machine, ours, stock))
            tally, tasks = tally + Counter(found), tasks + len(ours[0])
            found = [fault for fault in found if fault not in ("compared", "traded")]
            if found:
                wrong += 1
                print(" ".join(job.options(True)), *found[:4], sep="\n  ")
        print(f"{Path(xml).stem}: {wrong} of {len(jobs)} jobs are wrong;", end=" ")
        print(f"{tasks} tasks, {tally['compared']} with a distance to compare,", end=" ")
        print(f"{tally['traded']} on shared nodes with a mean above stock's", flush=True)
        failed += wrong
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(run_inside(sys.argv[2]) if sys.argv[1:2] == ["inside"] else main())
