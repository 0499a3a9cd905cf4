"""Why a job that could run some day does not run now."""

from __future__ import annotations

from fluxsched_py.engine.decisions import Reason
from fluxsched_py.engine.matching import matcher as match
from fluxsched_py.engine.matching.picker import Picker
from fluxsched_py.engine.model.node_type import FREE_CORES, FREE_GPUS
from fluxsched_py.engine.model.request import Request, Shape
from fluxsched_py.engine.queueing import forecast as backfill
from fluxsched_py.engine.queueing.queue import Job
from fluxsched_py.engine.queueing.reservations import ReservationBook
from fluxsched_py.engine.state.index import overlap

TOO_FEW = "too few resources"
QUEUED = Reason("queued", "behind jobs that ask for the same")
HELD = Reason("held", "its urgency is 0")


def why(job: Job, book: ReservationBook, now: float) -> Reason:
    """The reason for one job. The matcher is asked again with less and less."""
    group, cluster = job.group, book.cluster
    verdict = group.verdict
    request = verdict.request
    if not verdict.runnable or not request:
        return Reason("down nodes", "it needs nodes or devices that are down or drained")
    pool = backfill.short_pool(request, cluster, book.ledger.pools, ())
    if pool:
        return Reason(TOO_FEW, pool)
    if book.place(group, ()):
        return _in_the_queue(job, book, now)
    picker = Picker(cluster.view, verdict.allowed, book.placers, pack=False)

    def fits(shape: Shape) -> bool:
        return bool(match.match(picker, request._replace(shape=shape).least()))

    full = request.shape
    shape = full.bare()
    if not fits(shape):
        return _by_count(request, picker)
    shape = shape._replace(
        gpus=full.gpus,
        gpu_share=full.gpu_share,
        gpu_memory=full.gpu_memory,
        gpu_model=full.gpu_model,
    )
    if not fits(shape):
        return Reason(TOO_FEW, "GPU shares" if full.gpu_share else "GPUs of that kind")
    for want in full.wants:
        shape = shape._replace(wants=(*shape.wants, want))
        if not fits(shape):
            return Reason(TOO_FEW, want.type)
    if not fits(shape._replace(memory=full.memory)):
        return Reason(TOO_FEW, "memory")
    rule = full.level or ("spread" if full.spread else "ideal" if full.ideal else "max-distance")
    return Reason("locality", f"enough is free, but not {'whole ' * full.whole_cell}{rule}")


def _in_the_queue(job: Job, book: ReservationBook, now: float) -> Reason:
    group, verdict = job.group, job.group.verdict
    assert verdict.request
    ahead = [r for r in book.plan.values() if r.job.key < job.key]
    beside = [
        r
        for r in ahead
        if r.concerns(verdict.reach, verdict.request) and r.hindered_by(now, now + job.duration)
    ]
    for n, reservation in enumerate(beside, 1):
        if not book.place(group, beside[:n]):
            return Reason("would delay", job=reservation.job.id)
    first = next((r for r in ahead if overlap(r.reach, verdict.reach)), None)
    return Reason("behind", job=first.job.id) if first else Reason("queued", "not yet its turn")


def free_totals(picker: Picker) -> tuple[int, int]:
    """The free cores and GPUs of the nodes that a picker may use."""
    totals = [0, 0]
    for shards in picker.view.families.values():
        for shard in shards:
            nodes = picker.usable(shard)
            for position in (FREE_CORES, FREE_GPUS) if nodes else ():
                totals[position] += shard.total(position, nodes)
    return totals[FREE_CORES], totals[FREE_GPUS]


def _by_count(request: Request, picker: Picker) -> Reason:
    piece = request.piece.bare()
    each = piece.units * piece.cores
    if piece.exclusive:
        each = min(
            [placer.node_type.idle_counts[FREE_CORES] for placer, _ in picker.families(piece)]
        )
    cores, gpus = free_totals(picker)
    if gpus < request.needed * piece.units * piece.gpus:
        return Reason(TOO_FEW, "GPUs")
    if cores < request.needed * each:
        return Reason(TOO_FEW, "nodes" if piece.exclusive else "cores")
    if any(placer.guarded for placer, _ in picker.families(piece)):
        return Reason(TOO_FEW, "cores that are not held back for free GPUs")
    return Reason("fragmentation", "enough is free, but scattered over nodes")
