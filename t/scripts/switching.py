"""Switch schedulers during a seeded mix of jobs, and check that none is lost or shares a core.

Usage, inside an instance of at least four nodes with GPUs: JOBS SWITCHES SEED SCHEDULER...
"""

import itertools
import json
import random
import subprocess
import sys
import time

import flux
import flux.job
from flux.idset import IDset

MIX = (
    "-n1", "-n1 -c4 -g1", "-n4 -c2", "-n2 -g2 --topo-bind", "-N1", "-N2", "-N2 -n4 -g1",
    "-n1 -c8 --topo-locality=numa", "-n1 -g1 --topo-locality=ideal", "-N1 --requires=rank:1",
    "-n40 -c2",
)  # fmt: skip


def command(*words):
    return subprocess.run(["flux", *words], check=True, text=True, stdout=subprocess.PIPE).stdout


def submit(handle, chance, shapes, earlier):
    asked = json.loads(chance.choice(shapes))
    system = asked["attributes"]["system"]
    # Fluxion denies a job with a constraint while a job of its own has no time limit.
    system["duration"] = chance.choice((600, 3600))
    system["exec"] = {"test": {"run_duration": f"{chance.uniform(0.01, 1.5):.2f}s"}}
    if earlier and chance.random() < 0.1:
        system["dependencies"] = [{"scheme": "afterany", "value": str(chance.choice(earlier))}]
    return int(flux.job.submit(handle, json.dumps(asked), urgency=chance.randint(10, 20)))


def holdings(handle, job):
    """When a job had resources, and which."""
    events = {e.name: e for e in flux.job.event_watch(handle, job)}
    assert "exception" not in events, f"job {job}: {events['exception']}"
    assert events["finish"].context["status"] == 0, f"job {job} failed"
    for entry in flux.job.job_kvs_lookup(handle, job, ["R"])["R"]["execution"]["R_lite"]:
        for rank, (kind, ids) in itertools.product(IDset(entry["rank"]), entry["children"].items()):
            for number in IDset(ids):
                yield (rank, kind, number), events["alloc"].timestamp, events["free"].timestamp


def main(njobs, nswitches, seed, schedulers):
    handle, chance, jobs, current = flux.Flux(), random.Random(seed), [], "sched-topo"
    shapes = [command("run", "--dry-run", "--env=-*", *s.split(), "true") for s in MIX]
    # Every ordered pair comes up before any does again.
    pairs = []
    for turn in range(1, nswitches + 1):
        pairs = pairs or list(itertools.permutations(schedulers, 2))
        onward = [new for old, new in pairs if old == current]
        new = chance.choice(onward or [name for name in schedulers if name != current])
        pairs = [pair for pair in pairs if pair != (current, new)]
        with subprocess.Popen(["flux", "topo", "switch", new]) as switch:
            while len(jobs) < njobs * turn // nswitches:
                jobs.append(submit(handle, chance, shapes, jobs))
                time.sleep(0.02)
        assert switch.returncode == 0, f"the switch to {new} failed"
        current = new
        time.sleep(1)
    command("queue", "drain", "--timeout=600")
    uses = sorted(use for job in jobs for use in holdings(handle, job))
    for (what, _, freed), (following, taken, _) in zip(uses, uses[1:]):
        assert what != following or freed <= taken, f"two jobs had {what} at once"
    print(f"{len(jobs)} jobs completed across {nswitches} switches")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:4]), sys.argv[4:])
