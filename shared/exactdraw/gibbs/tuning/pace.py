"""How far the trajectories of one sweep must travel for its draw to be nearly independent."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from exactdraw.gibbs.updates.trajectory import QUARTER_TURN

ENOUGH = 0.4
"""The correlation between sweeps to aim for. A thousand draws are then worth about four hundred."""
CLEARLY_ENOUGH = 0.3
"""An estimate below this holds even if the run was short."""
_MOST_TRAJECTORIES = 4
_LONG_LAG = 5


class Pace(NamedTuple):
    length: float = QUARTER_TURN
    trajectories: int = 1

    def raised(self, correlation_of_centres: float) -> "Pace":
        """Longer trajectories free a slow centre, but only more of them free a slow spread."""
        longest = QUARTER_TURN * (2 if self.trajectories < 3 else 4)
        if correlation_of_centres > ENOUGH and self.length < longest:
            return self._replace(length=2 * self.length)
        return self._replace(trajectories=min(self.trajectories + 1, _MOST_TRAJECTORIES))


def slowest(series: np.ndarray, spans: Collection[np.ndarray]) -> float:
    """The largest correlation between successive rows that the columns of any site show clearly."""
    series = series - series.mean(axis=0)
    power = (series**2).sum(axis=0)
    noise = 1 / math.sqrt(len(series))
    found = []
    for lag in (1, _LONG_LAG):
        each = np.where(power > 0, (series[lag:] * series[:-lag]).sum(axis=0) / power, 1.0)
        for span in spans:
            # The largest of many estimates is too high by about this much.
            largest = each[span].max()
            allowance = noise * math.sqrt(2 * math.log(len(span))) * (1 - largest**2)
            correlation = max(largest - allowance, each[span].mean())
            # Quick moves can hide a slow drift from the first lag.
            if lag == 1 or correlation > 4 * noise:
                found.append(correlation if lag == 1 else correlation ** (1 / lag))
    return max(found)
