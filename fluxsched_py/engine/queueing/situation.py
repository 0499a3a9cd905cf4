"""All the state that decisions and answers rest on."""

from __future__ import annotations

from fluxsched_py.engine.matching.feasibility import Judge
from fluxsched_py.engine.matching.matcher import Matcher
from fluxsched_py.engine.model.demand import Demand
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.queueing.book import ReservationBook
from fluxsched_py.engine.queueing.queue import Queue
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.inventory import Inventory
from fluxsched_py.engine.state.ledger import Ledger


class Situation:
    """One piece of work uses it at a time. While that is paused, only `now` moves."""

    def __init__(self, inventory: Inventory) -> None:
        self.now = 0.0  # as the driver last said
        self.meter = meter = WorkMeter()
        self.cluster = Cluster(inventory, meter)
        self.ledger = Ledger(self.cluster.index, meter)
        self.demand = Demand()
        self.matcher = Matcher(self.cluster, self.demand, meter)
        self.judge = Judge(self.cluster, self.matcher, meter)
        self.queue = Queue(meter)
        self.book = ReservationBook(self.cluster, self.ledger, self.matcher, meter)
