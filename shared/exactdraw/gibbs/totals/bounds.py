"""The latent bounds of a `TruncatedBernoulli`, drawn with its coins summed out.

Where the likelihood is a product over the coins, it only shifts their log odds. Up to a constant,
their sum is then the chance that the shifted coins meet the bounds, over that under the prior.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from exactdraw import counts
from exactdraw.backend import Array, Key
from exactdraw.gibbs.selection import prior
from exactdraw.gibbs.update import Assignment, Clock, Step, Update
from exactdraw.gibbs.updates import subset
from exactdraw.gibbs.updates.enumeration import Enumeration
from exactdraw.gibbs.updates.subset import SubsetDraw
from exactdraw.model.host import Field, Values
from exactdraw.model.model import Model, Term
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Node


class BoundDraw(Update):
    """Args:
    model: the model.
    sites: the discrete sites on which the bounds depend.
    draws: the exact draw of each site of coins.
    """

    label = "discrete Gibbs"

    def __init__(self, model: Model, sites: Sequence[str], draws: Sequence[SubsetDraw]) -> None:
        self._draws = {draw.sites[0]: draw for draw in draws}
        self.integrated = tuple(self._draws)
        reduced = model
        for name in self._draws:
            reduced = reduced.replacing(reduced.terms_on([name]), _marginal(model, name), [name])
        self._enumeration = Enumeration(reduced, sites)
        reason = f"{self._enumeration.reason}; with {', '.join(self._draws)} summed out"
        super().__init__(model, sites, reason)

    @property
    def takes(self) -> tuple[str, ...]:
        """Coins that gate coefficients need the later rules too."""
        return self.sites

    def init(self, key: Key, values: Values, num_warmup: int) -> Any:
        return self._enumeration.init(key, values, num_warmup)

    def step(self, key: Key, values: Values, tuning: Any, clock: Clock) -> Step:
        keys = self.be.split(key, len(self._draws) + 1)
        odds = {
            _entry(name): self.xp.stack(
                self.xp.broadcast_arrays(
                    draw.log_odds(values), prior.logits(self.model, values, name)
                )
            )
            for name, draw in self._draws.items()
        }
        step = self._enumeration.step(keys[-1], values | odds, tuning, clock)
        values = step.values
        for k, draw in enumerate(self._draws.values()):
            values = draw.step(keys[k], values, (), clock).values
        return step._replace(values=values)

    def assignments(self) -> list[Assignment]:
        coins = (each for draw in self._draws.values() for each in draw.assignments())
        return [*super().assignments(), *coins]


def match(model: Model, coins: Sequence[str], others: Sequence[str]) -> BoundDraw | None:
    """The draw of the `others` that bound some sites of `coins`, if those can be summed out."""
    bounds = [node for name in coins for node in _bounds(model, name)]
    sites = [name for name in others if any(node.depends_on([name]) for node in bounds)]
    if not sites or any(node.depends_on(coins) for node in bounds):
        return None
    draws = []
    for name in coins:
        factor = model.factors[name]
        weight = model.known(factor.weight)
        if weight is None or (weight != 1).any() or model.sites[name].groups is not None:
            return None
        likelihood = [term.node for term in model.terms_on([name]) if term.site != name]
        moving = {*sites, *coins} - {name}
        draw = subset.match(model, name)
        if draw is None or any(
            x.depends_on(moving) for x in (factor.parameters["logits"], *likelihood)
        ):
            return None
        draws.append(draw)
    return BoundDraw(model, sites, draws)


def _marginal(model: Model, name: str) -> Term:
    """The log of the sum over the coins of each row, as far as it depends on the bounds."""
    least, most = _bounds(model, name)
    shape = model.sites[name].shape

    def log_ratio(given: Values) -> dict[Field, Array]:
        at_least = model.index(given["at_least"])
        at_most = at_least if least is most else model.index(given["at_most"])
        shifted, unshifted = counts.log_chance(model.be, given["odds"], at_least, at_most)
        return {("marginal", name): shifted - unshifted}

    # As a graph it holds no loop that the host could not map over the candidates.
    shapes = {"odds": (2, *shape), "at_least": least.shape, "at_most": most.shape}
    examples = {key: model.array(np.zeros(each)) for key, each in shapes.items()}
    traced = list(model.host.trace(log_ratio, examples).values())

    def run(*arrays: Array) -> Array:
        return graph.evaluate(traced, dict(zip(shapes, map(model.array, arrays), strict=True)))[0]

    odds = graph.input_node(_entry(name), (2, *shape))
    links = graph.broadcasting([least, most], len(shape) - 1)
    return Term(
        Node(f"summing out {name}", shape[:-1], run, [odds, least, most], links=links), name
    )


def _bounds(model: Model, name: str) -> list[Node]:
    return [model.factors[name].parameters[end] for end in ("at_least", "at_most")]


def _entry(name: str) -> str:
    return f"<log odds of {name}>"
