"""What every integral has in common, and several of them applied one after another."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs.update import Assignment, Clock
from exactdraw.model import summing
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values
from exactdraw.model.model import Model, Term
from exactdraw.model.structure import Layout
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Node, Scattered


class Redraw(NamedTuple):
    values: Values
    log_prob: Array
    """Of the new values under the full conditional, as the integral understands it."""


class Integral:
    """A transform of a model into one without some sites, and the way back.

    Args:
        elements: the sites to integrate out.
        layout: their independent lanes, if the integral has a result for each.
    """

    label: str
    """The name of the exact draw, for `explain`."""
    how: str
    """How the sites are integrated out and redrawn, in plain words."""
    has_labels = False
    """Whether the sites are discrete, so that the sum may have several modes."""
    is_whole = True
    """False if it covers only a window, so that the sites need another update as well."""
    passes = 1
    """How many evaluations of the terms one integral costs."""

    def __init__(self, elements: Elements, layout: Layout | None = None) -> None:
        self.elements = elements
        self.layout = layout
        self.model = elements.model
        self.be = self.model.be
        self.xp = self.model.be.xp
        self.names = tuple(elements.names)

    @property
    def work(self) -> int:
        return self.passes * graph.work(term.node for term in self.elements.terms)

    def init(self, values: Values) -> Any:
        """The tuning to start from."""
        return ()

    def prepare(self, key: Key, values: Values, tuning: Any) -> Values:
        """`values` with the entries that `log_marginal` and `redraw` need during one update."""
        return values

    def log_marginal(self, values: Values) -> Array:
        """The log of the integral: for each lane and then for the rows in no lane, or a scalar."""
        raise NotImplementedError

    def redraw(self, key: Key, values: Values) -> Redraw:
        """An exact draw of the sites from their full conditional."""
        raise NotImplementedError

    def learn(self, values: Values, tuning: Any, clock: Clock) -> Any:
        return tuning

    @cached_property
    def reduced(self) -> Model:
        """The model in which one term stands for all those on the sites."""
        terms = self.elements.terms
        inputs = frozenset().union(*(term.node.inputs for term in terms)) - set(self.names)
        links = [Scattered(term.node, partial(self.lane_of_rows, term)) for term in terms]
        shape = (self.layout.lanes + 1,) if self.layout else (1,)
        node = Node(
            f"integrating out {', '.join(self.names)}",
            shape,
            lambda values: self.xp.reshape(self.log_marginal(values), shape),
            [graph.ALL_INPUTS],
            links=links,
            inputs=inputs,
        )
        marginal = Term(node, self.names[0])
        return self.model.replacing(self.model.terms_on(self.names), marginal, self.names)

    def lane_of_rows(self, term: Term) -> np.ndarray:
        """Where each row of a term goes in the result of `log_marginal`."""
        if self.layout is None:
            return np.zeros(term.node.size, int)
        _, cell = self.layout.reach(self.elements.incidence[term], term.node.size)
        return np.where(cell < 0, self.layout.lanes, cell % self.layout.lanes)

    def entry(self, what: str) -> str:
        """The key of one of this integral's entries among the values."""
        return f"<{what} of {self.names[0]}>"


class Collapse:
    """Integrals of which each works on the model that the one before it left.

    An update of other sites on the `reduced` model is valid if `redraw` follows at once: the pair
    is one blocked Gibbs step (Liu 1994; van Dyk and Park 2008).
    """

    def __init__(self, model: Model, integrals: Sequence[Integral] = ()) -> None:
        self.model = model
        self.integrals = tuple(integrals)
        self.names = tuple(name for integral in integrals for name in integral.names)
        self.reduced = integrals[-1].reduced if integrals else model
        self._marginals = [term for term in self.reduced.terms if term not in model.terms]
        self.is_whole = all(integral.is_whole for integral in integrals)
        self.work = sum(integral.work for integral in integrals)

    def then(self, integral: Integral) -> "Collapse":
        return Collapse(self.model, (*self.integrals, integral))

    def init(self, values: Values) -> tuple[Any, ...]:
        return tuple(integral.init(values) for integral in self.integrals)

    def prepare(self, key: Key, values: Values, tuning: Any, moving: Sequence[str]) -> Values:
        """`values` with all that evaluations share while only the `moving` sites change."""
        changing = (*moving, *self.names)
        values = summing.prepare(self.model, values, self.model.terms_on(changing), changing)
        keys = self.model.be.split(key, len(self.integrals) + 1)
        for k, integral in enumerate(self.integrals):
            values = integral.prepare(keys[k], values, tuning[k])
        return summing.with_baselines(self.model, values, self._marginals)

    def redraw(self, key: Key, values: Values) -> tuple[Values, Array]:
        """The values with all the sites redrawn, and a discrepancy that should be 0.

        That is the joint density over the product of the marginal and the conditionals, in logs.
        """
        model = self.model
        absorbed = [term for each in self.integrals for term in each.elements.terms]
        expected = summing.total(model, summing.without_baselines(values), self._marginals)
        keys = model.be.split(key, len(self.integrals) + 1)
        for k, integral in enumerate(reversed(self.integrals)):
            values, log_prob = integral.redraw(keys[k], values)
            expected = expected + log_prob
        absorbed = [term for term in absorbed if term in model.terms]
        joint = summing.total(model, summing.without_baselines(values), absorbed)
        error = model.be.xp.abs(joint - expected)
        return values, error - 16 * model.eps * model.be.xp.abs(joint)

    def learn(self, values: Values, tuning: Any, clock: Clock) -> tuple[Any, ...]:
        pairs = zip(self.integrals, tuning, strict=True)
        return tuple(integral.learn(values, own, clock) for integral, own in pairs)

    def assignments(self) -> list[Assignment]:
        return [Assignment("integrated out", each.names, each.how) for each in self.integrals]
