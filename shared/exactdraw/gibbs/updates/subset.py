"""The exact draw of coins with a bounded count, where the likelihood is a product over them."""

from exactdraw import counts
from exactdraw.backend import Array, Key
from exactdraw.gibbs.selection import prior
from exactdraw.gibbs.update import Clock, Step, Update
from exactdraw.model import summing
from exactdraw.model.conditionals import Conditionals
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.sites import Kind


class SubsetDraw(Update):
    """The likelihood shifts each coin's log odds, so the conditional is of the prior's kind."""

    label = "SubsetGibbs"

    def __init__(self, model: Model, name: str, likelihood: Conditionals) -> None:
        reason = "the likelihood factorises over the coins, so they are drawn exactly and at once"
        super().__init__(model, [name], reason)
        self._likelihood = likelihood

    def log_odds(self, values: Values) -> Array:
        """Those of each coin under the prior and the likelihood, before any bound."""
        model, xp = self.model, self.xp
        (name,) = self.sites
        elements = self._likelihood.elements
        context = self._likelihood.prepare(values)
        off, on = (
            summing.valid(model, self._likelihood.log_densities(elements.put(context, state)))
            for state in (model.zeros(elements.size), model.zeros(elements.size) + 1)
        )
        logits = prior.logits(model, values, name)
        return xp.where(xp.isinf(logits), logits, logits + elements.part(on - off, name))

    def step(self, key: Key, values: Values, tuning: tuple[()], clock: Clock) -> Step:
        model, be = self.model, self.be
        (name,) = self.sites
        site = model.sites[name]
        factor = model.factors[name]
        elements = self._likelihood.elements
        logits = self.log_odds(values)
        if site.kind is Kind.COINS:
            drawn = be.uniform(key, site.shape, logits) < be.sigmoid(logits)
        else:
            bounds = [
                model.index(model.get(values, factor.parameters[b]))
                for b in ("at_least", "at_most")
            ]
            groups = {} if site.groups is None else {"groups": site.groups}
            drawn = counts.draw(be, key, logits, *bounds, **groups)
        return Step(elements.with_site(values, name, drawn), (), {})


def match(model: Model, name: str) -> SubsetDraw | None:
    """The exact draw of a site of coins, if each row of its likelihood rests on one of them."""
    if model.opaque or not prior.has_odds(model, name):
        return None
    elements = Elements(model, [name])
    likelihood = Conditionals(elements, [term for term in elements.terms if term.site != name])
    return SubsetDraw(model, name, likelihood) if likelihood.turns == 1 else None
