"""A small machine builder, and an engine with a clock of its own."""

import itertools
import math

import audit

from fluxsched_py import config
from fluxsched_py.engine import (
    AdvanceReservation,
    Annotate,
    Answer,
    Cancelled,
    Deny,
    Engine,
    Extend,
    Fault,
    Inventory,
    JobspecReader,
    Machine,
    Member,
    Preempt,
    Promoted,
    Spare,
    Start,
    Succession,
    Warn,
    record,
    report,
)
from fluxsched_py.engine.model.work import SLICE
from fluxsched_py.engine.pending.terms import REGULAR
from fluxsched_py.network.levels import Group, Network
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


def network(tree, levels=("level4", "level3", "spine", "leaf"), ranks=None):
    """Nested lists, with a number of nodes for each lowest domain. `ranks` are dealt in order."""
    groups, ranks = [], iter(ranks or itertools.count())

    def walk(branch, path):
        if isinstance(branch, int):
            groups.append(Group(path, idset.of(itertools.islice(ranks, branch))))
            return
        for number, child in enumerate(branch):
            walk(child, (*path, f"{path[-1] if path else 's'}{number}"))

    walk(tree, ())
    return Network(tuple(levels[-len(groups[0].path) :]), tuple(groups))


def jobspec(n=1, c=1, g=0, nodes=None, time=0, exclusive=False, requires=None, queue=None, **topo):
    """As from `flux run`, except that with `nodes`, `n` is the slots on each.

    `after` is the job's `preemptible-after`.
    """
    inside = [{"type": "core", "count": c}] + [{"type": "gpu", "count": g}] * bool(g)
    tree = {"type": "slot", "count": n, "label": "task", "with": inside}
    if nodes:
        tree = {"type": "node", "count": nodes, "exclusive": exclusive, "with": [tree]}
    system = {"duration": time, "constraints": requires, "queue": queue}
    if "after" in topo:
        system["preemptible-after"] = topo.pop("after")
    system["topo"] = {key.replace("_", "-"): value for key, value in topo.items()}
    return {"version": 1, "resources": [tree], "attributes": {"system": system}}


def on(*ranks):
    return {"requires": {"ranks": [",".join(map(str, ranks))]}}


def whole(nodes=1, **more):
    return {"nodes": nodes, "exclusive": True, **more}


class Rig:
    """One graph for each rank. `work` is the size of a slice, and `turn` that of a pass's turn."""

    def __init__(self, *graphs, properties=None, network=None, work=SLICE, turn=SLICE, **table):
        self.network = network or Network()
        self.graphs, self.properties, self.work, self.turn = graphs, properties or {}, work, turn
        self.table = {key.replace("_", "-"): value for key, value in table.items()}
        self.now, self.last = 1000.0, 0
        self.started, self.denied, self.notes, self.R = {}, {}, {}, {}
        self.asked, self.released, self.priority, self.messages = {}, {}, {}, 0
        self.decisions, self.cancelled, self.warnings, self.answers = [], [], [], {}
        self.preempts, self.spared, self.places, self.users = [], [], {}, {}
        self.promoted, self.extended = [], []
        self.faults = None  # a list, where a test expects some
        self.new_engine()

    def new_engine(self):
        alike = {}
        for rank, graph in enumerate(self.graphs):
            alike[graph] = alike.get(graph, 0) | 1 << rank
        resources = rset.ResourceSet(
            [rset.Group(r, (1 << len(g.cores)) - 1, idset.of(g.gpu)) for g, r in alike.items()],
            {rank: f"n{rank}" for rank in range(len(self.graphs))},
            {name: idset.decode(ranks) for name, ranks in self.properties.items()},
        )
        self.inventory = Inventory(resources, config.parse(self.table))
        for graph, ranks in alike.items():
            self.inventory.set_machine(ranks, Machine(graph))
        self.inventory.set_up(resources.ranks, True)
        self.inventory.set_network(self.network)
        self.engine = Engine(self.inventory, encode=record.encode, turn=self.turn)
        self.situation = self.engine._situation
        self.queue, self.ledger = self.situation.queue, self.situation.ledger
        self.cluster, self.book = self.situation.cluster, self.situation.books[REGULAR.number]

    def configure(self, **table):
        self.table.update({key.replace("_", "-"): value for key, value in table.items()})
        self.inventory.configure(config.parse(self.table))
        self.run()

    def enrol(self, **users):
        """Say which users each quota has."""
        self.inventory.set_members({Member(it): name for name in users for it in users[name]})
        self.run()

    def enqueue(self, *args, priority=16, spec=None, jobid=None, user=0, **kwargs):
        if jobid is None:
            self.last = jobid = self.last + 1
        ask, duration = self.asked[jobid] = JobspecReader().read(spec or jobspec(*args, **kwargs))
        self.priority[jobid] = priority
        self.places[jobid], self.users[jobid] = (jobid, self.now), user
        self.engine.submit(jobid, ask, duration, priority, self.now, user)
        return jobid

    def restart(self, job, lost):
        """Submit the next run of a job that has lost some ranks. It has been freed."""
        self.last += 1
        held, lost = rset.decode(self.R[job]).ranks, idset.decode(lost)
        succession = Succession(job, *self.places[job], held & ~lost, lost)
        for kept in (self.asked, self.priority, self.places, self.users):
            kept[self.last] = kept[job]
        terms = self.priority[job], self.now, self.users[job]
        self.engine.submit(self.last, *self.asked[job], *terms, succession=succession)
        return self.last

    def fail(self, job, lost):
        """A job loses some ranks, and is restarted. Returns the next run."""
        self.engine.keep_for_restart(job, 10)
        self.up(lost, False)
        self.free(job)
        following = self.restart(job, lost)
        self.run()
        return following

    def ranks(self, job):
        self.groups(job)
        return idset.encode(rset.decode(self.R[job]).ranks)

    def submit(self, *args, **kwargs):
        job = self.enqueue(*args, **kwargs)
        self.run()
        return job

    def run(self, seconds=0.0):
        """Let the engine do all that it wants to within this time."""
        until = self.now + seconds
        while self.engine.next_time() <= until:
            self.now = max(self.now, self.engine.next_time())
            self.slice()
        self.now = until

    def live(self, seconds):
        """Time passes. Jobs end exactly at their limits, or when they are preempted."""
        until = self.now + seconds
        while True:
            self.run()
            ended = {it.job for it in self.preempts if it.final}
            limits = {job.id: job.expiration or math.inf for job in self.ledger.jobs.values()}
            over = [job for job, limit in limits.items() if job in ended or limit <= self.now]
            for job in over:
                self.release(job)
            if not over and self.now == until:
                return
            if not over:
                self.now = min(until, self.engine.next_time(), *limits.values())

    def slice(self):
        """One call of the engine. Returns the work that it did."""
        before = self.work_done
        for decision in self.engine.schedule(self.now, self.work):
            self.decisions.append(decision)
            if isinstance(decision, Start):
                self.started[decision.job] = decision
                execution, ours = decision.encoded
                stored = {"version": 1, "execution": execution, "scheduling": {"topo": ours}}
                self.R[decision.job] = stored
            elif isinstance(decision, Deny):
                self.denied[decision.job] = decision.reason
            elif isinstance(decision, Cancelled):
                self.cancelled.append(decision.job)
            elif isinstance(decision, Annotate):
                self.notes[decision.job] = decision
                self.messages += 1
            elif isinstance(decision, Preempt):
                self.preempts.append(decision)
            elif isinstance(decision, Spare):
                self.spared.append(decision.warning.job)
            elif isinstance(decision, Promoted):
                self.promoted.append(decision.job)
                stored = self.R[decision.job]["scheduling"]
                stored["topo"] = record.promoted(stored["topo"])
            elif isinstance(decision, Extend):
                self.extended.append(decision)
            elif isinstance(decision, Warn):
                self.warnings.append(decision.text)
            elif isinstance(decision, Answer) and not decision.error:
                self.answers[decision.ticket] = decision.value
            elif isinstance(decision, Fault) and self.faults is not None:
                self.faults.append(decision.error)
            else:
                raise decision.error
        return self.work_done - before

    @property
    def work_done(self):
        return self.engine.stats()["work"]

    def ask(self, question, *arguments):
        return self.engine.answer(self.now, question, *arguments)

    def cancel(self, job):
        self.engine.cancel(job)
        self.run()

    def prioritize(self, job, priority):
        self.priority[job] = priority
        self.engine.prioritize([(job, priority)])
        self.run()

    def hold(self, rank=0, cores="", gpus="", time=0):
        """A job that some other scheduler put on exactly these ids."""
        self.last += 1
        held = rset.ResourceSet([rset.Group(1 << rank, idset.decode(cores), idset.decode(gpus))])
        held.expiration = time and self.now + time
        self.R[self.last] = rset.encode(held)
        self.engine.recover(record.running(self.last, 0, held))
        return self.last

    def release(self, job, ranks=None):
        if ranks is not None:
            self.released[job] = self.released.get(job, 0) | idset.decode(ranks)
        self.engine.free(job, None if ranks is None else idset.decode(ranks))

    def free(self, job, ranks=None):
        self.release(job, ranks)
        self.run()

    def up(self, ranks, up=True):
        self.inventory.set_up(idset.decode(ranks), up)
        self.run()

    def drain(self, rank, *devices):
        self.inventory.set_drained({rank: frozenset(devices)})
        self.run()

    def reserve(self, name, ranks, start, duration, **more):
        """`start` is in seconds from now."""
        made = AdvanceReservation(name, self.now + start, duration, idset.decode(ranks), **more)
        self.inventory.set_reservations([*self.inventory.reservations.values(), made])
        self.run()

    def unreserve(self, name):
        kept = [it for it in self.inventory.reservations.values() if it.name != name]
        self.inventory.set_reservations(kept)
        self.run()

    @property
    def victims(self):
        return sorted({it.job for it in self.preempts})

    def reload(self, pause=0):
        """A new engine that knows running jobs only from their R. Others come after a pause."""
        self.run()
        old, running, pending = self.inventory, self.ledger.jobs, self.queue.jobs
        preemptions = self.ask(report.preemptions)
        gone = {it.job for it in self.situation.bequests.by_job.values() if it.freed is None}
        self.new_engine()
        self.inventory.set_reservations(old.reservations.values())
        self.inventory.set_up(self.inventory.ranks & ~old.up, False)
        self.inventory.shrink(self.inventory.ranks & ~old.ranks)
        self.inventory.set_drained(old.drained)
        self.inventory.set_repairs(old.repairs)
        self.inventory.set_members(old.members)
        self.inventory.set_expiration(old.expiration)
        for job in [it for it in running.values() if it.id not in gone]:
            resources = rset.decode(self.R[job.id])
            resources.expiration = job.expiration
            self.engine.recover(
                record.running(job.id, job.user, resources, self.released.get(job.id, 0))
            )
            if job.over_at is not None:
                self.engine.job_over(job.id)
        self.engine.resume(*preemptions)
        if pause:
            self.run(pause)
        for job in pending.values():
            terms = job.priority, job.submitted, job.user
            self.engine.submit(job.id, *self.asked[job.id], *terms, succession=job.succession)
            if preemptions[1]:  # they come one at a time
                self.run()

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
        return job in self.queue.jobs

    def reason(self, job):
        self.run(3)
        assert self.pending(job)
        return self.notes[job].reason.text(str(self.notes[job].reason.job))

    def start_time(self, job):
        found = [book.by_job[job].start for book in self.situation.books if job in book.by_job]
        return found[0] if found else math.nan

    def check(self):
        self.ask(audit.check)
