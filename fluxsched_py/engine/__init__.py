"""The scheduler itself: events and the time go in, decisions come out.

Drivers import only what is named here.
"""

from fluxsched_py.engine import report
from fluxsched_py.engine.core import Engine
from fluxsched_py.engine.decisions import (
    Annotate,
    Answer,
    Cancelled,
    Decision,
    Deny,
    Extend,
    Fault,
    Preempt,
    Promoted,
    Reason,
    Spare,
    Start,
    Warn,
)
from fluxsched_py.engine.matching.feasibility import Refusal, Verdict
from fluxsched_py.engine.model.advance import REPEATS, AdvanceReservation
from fluxsched_py.engine.model.member import Member
from fluxsched_py.engine.model.reader import JobspecReader
from fluxsched_py.engine.model.request import Ask
from fluxsched_py.engine.model.site import Machine, NodeInheritance
from fluxsched_py.engine.model.succession import Succession
from fluxsched_py.engine.pending.jobs import MAX_JOB_ID, MAX_PRIORITY
from fluxsched_py.engine.questions import Question
from fluxsched_py.engine.report import answers, booking, record
from fluxsched_py.engine.state.inventory import InstanceInheritance, Inventory

__all__ = [
    "MAX_JOB_ID",
    "MAX_PRIORITY",
    "REPEATS",
    "AdvanceReservation",
    "Annotate",
    "Answer",
    "Ask",
    "Cancelled",
    "Decision",
    "Deny",
    "Engine",
    "Extend",
    "Fault",
    "InstanceInheritance",
    "Inventory",
    "JobspecReader",
    "Machine",
    "Member",
    "NodeInheritance",
    "Preempt",
    "Promoted",
    "Question",
    "Reason",
    "Refusal",
    "Spare",
    "Start",
    "Succession",
    "Verdict",
    "Warn",
    "answers",
    "booking",
    "record",
    "report",
]
