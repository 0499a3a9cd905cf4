"""The `[sched-topo]` table and the module's options."""

from fluxsched_py.config.limits import JobSize, Limits
from fluxsched_py.config.network import NetworkEntry
from fluxsched_py.config.queues import FAIR, QueueRules
from fluxsched_py.config.quotas import Quota, Roll
from fluxsched_py.config.resources import Declaration, ItemSpec
from fluxsched_py.config.table import NAME, Config, parse, read, table_of

__all__ = [
    "FAIR",
    "NAME",
    "Config",
    "Declaration",
    "ItemSpec",
    "JobSize",
    "Limits",
    "NetworkEntry",
    "QueueRules",
    "Quota",
    "Roll",
    "parse",
    "read",
    "table_of",
]
