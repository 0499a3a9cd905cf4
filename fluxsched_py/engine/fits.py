"""The engine's bounded memory of solved problems. No decision depends on what is in it."""

from __future__ import annotations

from fluxsched_py.engine import assign, whole
from fluxsched_py.engine.layout import Layout
from fluxsched_py.engine.load import IDLE, Load
from fluxsched_py.engine.place import Choice, Fit, Tally
from fluxsched_py.engine.request import Shape
from fluxsched_py.engine.share import Share, Slot

MAX_CHOICES = 40_000
MAX_SHARES = 4_000
_FIT_WEIGHT = 8  # a fit takes about as much memory as this many choices


class Fits:
    """Fits by (layout, shape), and shares by (fit, load)."""

    def __init__(self) -> None:
        self.tally = Tally()
        self._fits: dict[tuple[Layout, Shape], Fit] = {}
        self._shares: dict[tuple[Fit, Load], Share] = {}

    def __len__(self) -> int:
        return self.tally.cached + len(self._shares)

    def get(self, layout: Layout, shape: Shape) -> Fit:
        """The fit of a shape on a type of node."""
        fit = self._fits.get((layout, shape))
        if fit is None:
            self.tally.cached += _FIT_WEIGHT
            fit = self._fits[layout, shape] = Fit(layout, shape, self.tally)
        return fit

    def trim(self) -> None:
        """Forget the oldest fits while there are too many choices; a little at a time."""
        while self.tally.cached > MAX_CHOICES and self._fits:
            self._fits.pop(next(iter(self._fits))).forget()
            self.tally.cached -= _FIT_WEIGHT

    def share(self, fit: Fit, load: Load, choice: Choice) -> Share:
        """The ids for a choice."""
        share = self._shares.get((fit, load))
        if share is None:
            share = assign.share_of(fit, load, choice)
            if fit.shape.exclusive:
                share = whole.widen(share, lambda shape: self._idle_slots(fit.layout, shape))
            if len(self._shares) >= MAX_SHARES:
                self._shares.clear()
            self._shares[fit, load] = share
        return share

    def _idle_slots(self, layout: Layout, shape: Shape) -> list[Slot]:
        fit = self.get(layout, shape)
        assert fit.ideal, "the node has these GPUs, and a core for each slot"
        return self.share(fit, IDLE, fit.ideal).slots
