"""A small machine builder, and an engine with a clock of its own."""

import math

from fluxsched_py import config
from fluxsched_py.engine.core import Engine
from fluxsched_py.engine.decisions import Annotate, Deny, Start
from fluxsched_py.engine.model.request import JobspecReader
from fluxsched_py.engine.model.site import Machine
from fluxsched_py.engine.report import audit, record
from fluxsched_py.topology.graph import Core, Device, Graph, Numa
from rlite import idset, rset


def machine(cores, gpus=(), distances=None, ids=None, links=None, packages=None, nics=(), gib=8):
    """`cores` counts by NUMA node; each GPU or NIC is a position in it, or a tuple of them."""
    ids = ids or range(len(cores))
    owner = [n for n, size in enumerate(cores) for _ in range(size)]

    def local(home):
        homes = home if isinstance(home, tuple) else (home,)
        return idset.of(core for core, n in enumerate(owner) if n in homes)

    return Graph(
        tuple(Core(1 << c, ids[n], packages[n] if packages else 0) for c, n in enumerate(owner)),
        tuple(Numa(ids[n], gib << 30, local(n)) for n in range(len(cores))),
        tuple(
            (ids[a], ids[b], value)
            for a, row in enumerate(distances or ())
            for b, value in enumerate(row)
        ),
        tuple(
            Device("gpu", (f"cuda{n}",), local(home), f"0000:{n + 16:02x}:00.0", id=n)
            for n, home in enumerate(gpus)
        ),
        tuple((x, y, v) for (a, b), v in (links or {}).items() for x, y in ((a, b), (b, a))),
        tuple(
            Device(
                "nic", (f"mlx5_{n}",), local(home), f"0000:{n + 128:02x}:00.0", fabric=f"mlx5_{n}"
            )
            for n, home in enumerate(nics)
        ),
    )


def jobspec(n=1, c=1, g=0, nodes=None, time=0, exclusive=False, requires=None, queue=None, **topo):
    """As from `flux run`, except that with `nodes`, `n` is the slots on each."""
    inside = [{"type": "core", "count": c}] + [{"type": "gpu", "count": g}] * bool(g)
    tree = {"type": "slot", "count": n, "label": "task", "with": inside}
    if nodes:
        tree = {"type": "node", "count": nodes, "exclusive": exclusive, "with": [tree]}
    system = {"duration": time, "constraints": requires, "queue": queue}
    system["topo"] = {key.replace("_", "-"): value for key, value in topo.items()}
    return {"version": 1, "resources": [tree], "attributes": {"system": system}}


class Rig:
    """One graph for each rank."""

    def __init__(self, *graphs, properties=None, **table):
        self.graphs, self.properties = graphs, properties or {}
        self.table = {key.replace("_", "-"): value for key, value in table.items()}
        self.now, self.last = 1000.0, 0
        self.started, self.denied, self.notes, self.R = {}, {}, {}, {}
        self.asked, self.released, self.priority, self.messages = {}, {}, {}, 0
        self.engine = self.new_engine()

    def new_engine(self):
        alike = {}
        for rank, graph in enumerate(self.graphs):
            alike[graph] = alike.get(graph, 0) | 1 << rank
        resources = rset.ResourceSet(
            [rset.Group(r, (1 << len(g.cores)) - 1, idset.of(g.gpu)) for g, r in alike.items()],
            {rank: f"n{rank}" for rank in range(len(self.graphs))},
            {name: idset.decode(ranks) for name, ranks in self.properties.items()},
        )
        engine = Engine(resources, config.parse(self.table))
        for graph, ranks in alike.items():
            engine.cluster.set_machine(ranks, Machine(graph))
        engine.cluster.set_up(resources.ranks, True)
        return engine

    def configure(self, **table):
        self.table.update({key.replace("_", "-"): value for key, value in table.items()})
        self.engine.cluster.configure(config.parse(self.table))
        self.run()

    def enqueue(self, *args, priority=16, spec=None, **kwargs):
        self.last += 1
        ask, duration = self.asked[self.last] = JobspecReader().read(
            spec or jobspec(*args, **kwargs)
        )
        self.priority[self.last] = priority
        self.engine.submit(self.last, ask, duration, priority, self.now)
        return self.last

    def submit(self, *args, **kwargs):
        job = self.enqueue(*args, **kwargs)
        self.run()
        return job

    def run(self, seconds=0.0):
        """Let the engine do all that it wants to within this time."""
        until = self.now + seconds
        while self.engine.next_time() <= until:
            self.now = max(self.now, self.engine.next_time())
            for decision in self.engine.schedule(self.now):
                if isinstance(decision, Start):
                    self.started[decision.job] = decision
                    execution, ours = record.encode(decision, self.engine.cluster)
                    scheduling = {"topo": ours}
                    self.R[decision.job] = {
                        "version": 1,
                        "execution": execution,
                        "scheduling": scheduling,
                    }
                elif isinstance(decision, Deny):
                    self.denied[decision.job] = decision.reason
                elif isinstance(decision, Annotate):
                    self.notes[decision.job] = decision
                    self.messages += 1
        self.now = until

    def prioritize(self, job, priority):
        self.priority[job] = priority
        self.engine.prioritize(job, priority)
        self.run()

    def hold(self, rank=0, cores="", gpus="", time=0):
        """A job that some other scheduler put on exactly these ids."""
        self.last += 1
        held = rset.ResourceSet([rset.Group(1 << rank, idset.decode(cores), idset.decode(gpus))])
        held.expiration = time and self.now + time
        self.R[self.last] = rset.encode(held)
        self.engine.recover(record.running(self.last, 0, held, -1), held.expiration)
        return self.last

    def free(self, job, ranks=None):
        if ranks is not None:
            self.released[job] = self.released.get(job, 0) | idset.decode(ranks)
        self.engine.free(job, None if ranks is None else idset.decode(ranks))
        self.run()

    def up(self, ranks, up=True):
        self.engine.cluster.set_up(idset.decode(ranks), up)
        self.run()

    def reload(self):
        """A new engine that knows running jobs only from their R."""
        old, self.engine = self.engine, self.new_engine()
        cluster = self.engine.cluster
        cluster.set_up(cluster.ranks & ~old.cluster.up, False)
        cluster.shrink(cluster.ranks & ~old.cluster.ranks)
        for rank, drained in old.cluster.drained.items():
            cluster.set_drained(rank, drained)
        for job in old.ledger.jobs.values():
            held = record.running(
                job.id, 0, rset.decode(self.R[job.id]), ~self.released.get(job.id, 0)
            )
            self.engine.recover(held, job.expiration)
        for job in old.queue.jobs.values():
            self.engine.submit(job.id, *self.asked[job.id], job.priority, job.submitted)

    def groups(self, job):
        assert job in self.started, self.denied.get(job, "still pending")
        return self.R[job]["scheduling"]["topo"]["groups"]

    def slots(self, job, *keys):
        """For each slot, the value of one key or a tuple of several."""
        found = [tuple(s.get(key) for key in keys) for g in self.groups(job) for s in g["slots"]]
        return [values[0] for values in found] if len(keys) == 1 else found

    def where(self, job):
        self.groups(job)
        return rset.summary(self.R[job]["execution"]["R_lite"])

    def cost(self, job):
        return self.groups(job)[0]["cost"]

    def pending(self, job):
        return job in self.engine.queue.jobs

    def reason(self, job):
        self.run(3)
        assert self.pending(job)
        return self.notes[job].reason.text(str(self.notes[job].reason.job))

    def start_time(self, job):
        plan = self.engine.book.plan
        return plan[job].start if job in plan else math.nan

    def check(self):
        audit.check(self.engine)
