"""The density of a block of continuous sites, as a function of one unconstrained vector."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs.integrals.integral import Collapse
from exactdraw.gibbs.standardisation import Effects, Surrogate, has_unknown_prior
from exactdraw.model import summing
from exactdraw.model.coordinates import Coordinates
from exactdraw.model.host import Values
from exactdraw.tracing import graph

MOST_DENSE = 128
"""How many coordinates of a block may have all their correlations fitted."""


class Point(NamedTuple):
    values: Values
    log_jacobian: Array
    free: tuple[Array, ...]
    """The unconstrained values of each group of effects."""


class Target:
    """The vector holds the plain sites, and then each group of `effects`, standardised.

    Args:
        collapse: what is integrated out of the density.
        names: the sites of the block.
        effects: those among them that are standardised.
    """

    def __init__(
        self, collapse: Collapse, names: Sequence[str], effects: Sequence[Effects] = ()
    ) -> None:
        self.collapse = collapse
        self.model = model = collapse.reduced
        self.effects = tuple(effects)
        standardised = {name for group in effects for name in group.names}
        self.plain = Coordinates(model, set(names) - standardised)
        whole = Coordinates(model, names)
        self.names = whole.names
        self.size = whole.size
        self.terms = whole.terms
        self.work = graph.work(term.node for term in self.terms) + collapse.work
        ends = np.cumsum([self.plain.size, *(group.size for group in effects)]).tolist()
        self.spans = [slice(start, end) for start, end in pairwise(ends)]
        """Where each group of effects lies in the vector."""

    @cached_property
    def site_spans(self) -> dict[str, np.ndarray]:
        """The places of each site in the vector."""
        parts = [(self.plain, 0)]
        parts += [
            (e.coordinates, span.start) for e, span in zip(self.effects, self.spans, strict=True)
        ]
        return {
            name: np.arange(start + own.start, start + own.stop)
            for coordinates, start in parts
            for name, own in coordinates.slices.items()
        }

    @cached_property
    def dense(self) -> np.ndarray:
        """The places of the smallest sites, whose correlations are all fitted."""
        spans = sorted(self.site_spans.values(), key=len)
        fits = np.cumsum([len(span) for span in spans]) <= MOST_DENSE
        return np.sort(np.concatenate([np.zeros(0, int), *spans[: fits.sum()]]))

    @cached_property
    def centred(self) -> np.ndarray:
        """The places of effects that are not standardised. They have no useful joint mode."""
        model = self.collapse.model
        plates = [name for name in self.plain.names if model.sites[name].free_size > 1]
        names = [name for name in plates if has_unknown_prior(model, name, self.names)]
        return np.concatenate([np.zeros(0, int), *(self.site_spans[name] for name in names)])

    @property
    def has_mode(self) -> bool:
        """Whether the peak of the density lies in its bulk, as it need not in a hierarchy."""
        return not self.effects and not len(self.centred)

    def leading(self, number: int) -> np.ndarray:
        """The places whose effect on the likelihood of a group of effects is fitted."""
        return self.dense[self.dense < self.spans[number].start]

    def enter(
        self, key: Key, values: Values, integrals: Any, surrogates: Sequence[Surrogate]
    ) -> tuple[Values, Array]:
        """The context of one update, which is the values and what they share, and the vector."""
        be = self.model.be
        keys = be.split(key, 2 + len(self.effects))
        context = self.collapse.prepare(keys[0], values, integrals, self.names)
        vector = self.plain.flatten(keys[1], values)
        for k, (group, surrogate) in enumerate(zip(self.effects, surrogates, strict=True)):
            free = group.coordinates.flatten(keys[2 + k], values)
            leading = vector[self.model.index(self.leading(k))]
            vector = be.xp.concat([vector, group.standardise(context, surrogate, leading, free)])
        return context, vector

    def locate(
        self,
        context: Values,
        surrogates: Sequence[Surrogate],
        vector: Array,
        fixed: tuple[int, Array] | None = None,
    ) -> Point:
        """The values at `vector`. One group of effects may be `fixed` at unconstrained values."""
        xp = self.model.be.xp
        values, by_coordinate = self.plain.unflatten(context, vector[: self.plain.size])
        log_jacobian = xp.sum(by_coordinate)
        found = []
        for k, (group, surrogate) in enumerate(zip(self.effects, surrogates, strict=True)):
            leading = vector[self.model.index(self.leading(k))]
            if fixed and fixed[0] == k:
                free, log_scale = fixed[1], self.model.like
            else:
                free, log_scale = group.restore(values, surrogate, leading, vector[self.spans[k]])
            values, by_coordinate = group.coordinates.unflatten(values, free)
            log_jacobian = log_jacobian + log_scale + xp.sum(by_coordinate)
            found.append(free)
        return Point(values, log_jacobian, tuple(found))

    def log_density(self, context: Values, surrogates: Sequence[Surrogate], vector: Array) -> Array:
        """The log density at `vector` up to a constant, and -inf where it is not a number."""
        return self.log_density_at(self.locate(context, surrogates, vector))

    def log_density_at(self, point: Point) -> Array:
        total = summing.total(self.model, point.values, self.terms) + point.log_jacobian
        return summing.valid(self.model, total)
