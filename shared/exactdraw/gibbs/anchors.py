"""Windows for summing out counts, which follow the parameters while those move.

The integers are cut into windows of equally spaced values, starting from an anchor just below the
bulk. The anchor is a fixed function of the other sites. So the number of a count's window can be
held while they move, and the sum over that window is nearly the whole marginal. Now and then the
windows are shifted and stretched at random, so that no border between them holds the chain back.
"""

from typing import NamedTuple

from exactdraw.backend import Array, Key
from exactdraw.gibbs.candidates import Candidates, Window
from exactdraw.gibbs.moments import Moments, blend, learning_rate
from exactdraw.gibbs.update import Clock
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values

# The shares of the updates in which windows are shaken: of consecutive values, and of spaced ones.
_SHAKEN = (1 / 16, 1 / 2)


class Regression(NamedTuple):
    """Of each count on the mean of its prior, over warm-up."""

    counts: Moments
    means: Moments
    covariance: Array


class Held(NamedTuple):
    """What stays the same through one update."""

    regression: Regression
    stride: Array
    offset: Array
    """Of each window from its anchor."""


class Anchors:
    """The windows of some `candidates` for the `elements`."""

    def __init__(self, elements: Elements, candidates: Candidates) -> None:
        self._elements = elements
        self._candidates = candidates
        self._model = model = elements.model
        others = model.sites.keys() - set(elements.names)
        means = {name: model.factors[name].mean for name in elements.names}
        self._means = {name: x for name, x in means.items() if x and x.inputs <= others}

    def init(self, values: Values) -> Regression:
        """Until more is known, a count follows as much of its prior mean as it has reached."""
        xp = self._model.be.xp
        counts = self._candidates.init(values)
        means = self._prior_means(values)
        variance = xp.abs(means) + 1
        slope = xp.clip(xp.abs(means) / (xp.abs(counts.mean) + 1), max=1.0)
        return Regression(counts, Moments(means, variance), slope * variance)

    def learn(self, values: Values, old: Regression, clock: Clock) -> Regression:
        model = self._model

        def learned() -> Regression:
            rate = learning_rate(model, clock)
            counts, means = self._elements.take(values), self._prior_means(values)
            product = (1 - rate) * (counts - old.counts.mean) * (means - old.means.mean)
            return Regression(
                old.counts.add(model, counts, rate, 0.1),
                old.means.add(model, means, rate, 0.1),
                blend(model, old.covariance, product, rate),
            )

        return clock.learn(model, learned, old)

    def hold(self, key: Key, values: Values, regression: Regression) -> Held:
        model = self._model
        xp = model.be.xp
        mean, variance = regression.counts
        # Given its rate a count is about as wide as a Poisson, however widely that rate ranges.
        stride = xp.ceil(xp.sqrt(xp.minimum(variance / 4, xp.abs(mean) + 1)))
        luck, shift, stretch = model.be.uniform(key, (3,), model.like)
        is_shaken = luck < xp.where(xp.any(stride > 1), _SHAKEN[1], _SHAKEN[0])
        stride = xp.where(is_shaken, xp.ceil(stride * xp.sqrt(1 / stretch - 1)), stride)
        counts = model.array(self._candidates.counts)
        beyond = self._elements.take(values) - self._anchor(values, regression, stride)
        place = xp.floor(beyond / stride + xp.where(is_shaken, xp.floor(shift * counts), 0.0))
        return Held(regression, stride, beyond - stride * (place % counts))

    def window(self, values: Values, held: Held) -> Window:
        first = self._anchor(values, held.regression, held.stride) + held.offset
        return self._candidates.unless_listed(Window(first, held.stride))

    def _anchor(self, values: Values, regression: Regression, stride: Array) -> Array:
        """A multiple of the stride, so that a shift changes only the ends of a window."""
        model = self._model
        xp = model.be.xp
        counts, means, covariance = regression
        slope = xp.clip(covariance / means.variance, min=0.0, max=1.0)
        centre = counts.mean + slope * (self._prior_means(values) - means.mean)
        start = centre - stride * model.array(self._candidates.counts / 2)
        start = xp.maximum(start, model.array(self._elements.ends[0]))
        return stride * xp.floor(model.be.stop_gradient(start) / stride)

    def _prior_means(self, values: Values) -> Array:
        """0 where a prior has no mean that the other sites decide."""
        model = self._model
        known = {name: model.get(values, node) for name, node in self._means.items()}
        means = self._elements.join(dict.fromkeys(self._elements.names, 0.0) | known)
        return model.be.xp.where(model.be.xp.isfinite(means), means, 0.0)
