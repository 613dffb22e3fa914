"""Whether any element's conditional has a second mode, which trajectories would miss."""

from collections.abc import Sequence

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs.coordinatewise import Coordinatewise
from exactdraw.gibbs.integrals.integral import Collapse
from exactdraw.model.host import Values

_MOST_TURNS = 4
# In standard deviations, far enough to reach the mirror image of a very sharp mode.
_DISTANCES = 0.5 * 1.5 ** np.arange(26)
# A rise of this many nats after a fall is another mode.
_RISE = 1.0
_DEPTH = 30.0


class Roughness:
    """A probe of some sites of the reduced model along each of their coordinates."""

    def __init__(self, collapse: Collapse, names: Sequence[str]) -> None:
        self._collapse = collapse
        self._model = collapse.reduced
        lines = (Coordinatewise(self._model, [name]) for name in names)
        self._lines = [line for line in lines if line.conditionals.turns <= _MOST_TURNS]
        self._flatten = self._model.compile(self._free)
        self._profile = self._model.compile(self._log_densities)

    def finds_other_modes(self, key: Key, draws: Sequence[Values], integrals: object) -> bool:
        if not self._lines:
            return False
        model = self._model
        be = model.be
        free = [[be.to_numpy(x) for x in self._flatten(key, values)] for values in draws]
        spreads = [np.std(history, axis=0) for history in zip(*free, strict=True)]
        distances = np.concatenate([-_DISTANCES[::-1], [0], _DISTANCES])
        # Far from its mode, a shared parameter has a profile that is mostly rounding.
        sizes = np.concatenate([np.full(len(x), len(x)) for x in spreads])
        depths = np.where(sizes == 1, _DEPTH, np.inf)
        for turn in range(max(line.conditionals.turns for line in self._lines)):
            chosen = [line.conditionals.colours == turn for line in self._lines]
            profiles = []
            for distance in distances:
                points = [
                    x + distance * sd * flags
                    for x, sd, flags in zip(free[-1], spreads, chosen, strict=True)
                ]
                arguments = tuple(model.host.argument(x, model.like) for x in points)
                profiles.append(be.to_numpy(self._profile(key, draws[-1], integrals, arguments)))
            flags = np.concatenate(chosen)
            if _has_valley(np.array(profiles, float)[:, flags], depths[flags], model.eps):
                return True
        return False

    def _free(self, key: Key, values: Values) -> tuple[Array, ...]:
        return tuple(line.coordinates.flatten(key, values) for line in self._lines)

    def _log_densities(
        self, key: Key, values: Values, integrals: object, points: Sequence[Array]
    ) -> Array:
        names = [name for line in self._lines for name in line.coordinates.names]
        context = self._collapse.prepare(key, values, integrals, names)
        found = [
            line.log_densities(line.conditionals.prepare(context), point)
            for line, point in zip(self._lines, points, strict=True)
        ]
        return self._model.be.xp.concat(found)


def _has_valley(profiles: np.ndarray, depths: np.ndarray, eps: float) -> bool:
    """Whether any column has a value that lies well below one on each side of it."""
    profiles = np.where(np.isfinite(profiles), profiles, -np.inf)
    from_left = np.maximum.accumulate(profiles)
    from_right = np.maximum.accumulate(profiles[::-1])[::-1]
    rim = np.minimum(from_left, from_right)
    is_valley = profiles < rim - _RISE - np.sqrt(eps) * np.abs(rim)
    return bool(np.any(is_valley & (rim > profiles.max(axis=0) - depths)))
