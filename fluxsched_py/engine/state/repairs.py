"""When each node was last repaired. The risk that it fails falls steeply with the time since."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from fluxsched_py.engine.model.advance import DAY
from fluxsched_py.engine.model.ranks import Positions, RankSet, locate
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.gauges import Gauge
from fluxsched_py.steps import Steps

_LATELY = (14 * DAY, DAY)  # before the latest repair


class Repairs:
    """The nodes in the order of their last repairs. It is false while there has been none."""

    def __init__(self) -> None:
        self._times: Mapping[int, float] = {}  # by rank
        self._gauges: defaultdict[int, Gauge] = defaultdict(Gauge)  # by block; 0 is never
        self.lately: list[RankSet] = []  # those repaired lately, by ever stricter measures

    def __bool__(self) -> bool:
        return bool(self._times)

    def follow(self, times: Mapping[int, float], meter: WorkMeter) -> Steps[None]:
        """Catch up with the time of each rank's last repair."""
        if times is self._times:
            return
        for rank, time in times.items() ^ self._times.items():
            block, position = locate(rank)
            self._gauges[block].flip(1 << position, _number(time))
            if meter.spend(4):
                yield
        self._times, latest = times, max(times.values(), default=0.0)
        self.lately = [
            RankSet.from_blocks(
                (block, gauge.at_least(_number(latest - age)))
                for block, gauge in self._gauges.items()
            )
            for age in _LATELY
        ]
        meter.spend(len(times) // 16)

    def soundest(self, block: int, nodes: Positions, how_many: int) -> Positions:
        """Those of some nodes that were repaired longest ago, or never."""
        return self._gauges[block].first(nodes, how_many, highest=False)

    def riskiest(self, block: int, nodes: Positions, how_many: int) -> Positions:
        """Those of some nodes that were repaired last."""
        return self._gauges[block].first(nodes, how_many, highest=True)


def _number(time: float) -> int:
    return max(1, int(time) + (1 << 30))  # a replay has repairs from before its time 0
