"""The `[sched-topo]` table and the module's options."""

from fluxsched_py.config.network import NetworkEntry
from fluxsched_py.config.queues import FAIR, QueueRules
from fluxsched_py.config.resources import Declaration, ItemSpec
from fluxsched_py.config.table import NAME, Config, parse

__all__ = [
    "FAIR",
    "NAME",
    "Config",
    "Declaration",
    "ItemSpec",
    "NetworkEntry",
    "QueueRules",
    "parse",
]
