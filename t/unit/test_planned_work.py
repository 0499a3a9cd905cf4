"""Which reservations excuse the failures of their nodes."""

import pytest

from fluxsched_py.broker.failures import planned
from fluxsched_py.engine import AdvanceReservation


@pytest.mark.parametrize(
    ("whom", "excused"),
    [({}, 0b10), ({"users": (1,)}, 0), ({"groups": (1,)}, 0), ({"banks": ("a",)}, 0)],
)
def test_only_a_reservation_for_nobody_is_planned_work(whom, excused):
    reservation = AdvanceReservation("r", 100, 50, 0b11)._replace(**whom)
    assert planned.in_windows([reservation], 0b110, 120) == excused
