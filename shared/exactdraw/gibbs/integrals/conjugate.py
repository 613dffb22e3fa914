"""Gamma, Beta and Dirichlet sites whose full conditional is in the same family.

Each child must take a plain power of the site as one parameter. Which element of the site a row
uses may depend on other sites, as in `rate[z]`: the rows' statistics reach their elements through
the transpose of that parameter's Jacobian. The integral is the joint density over the conditional
at the conditional mean (Chib 1995).
"""

from collections.abc import Callable
from typing import NamedTuple

from exactdraw.backend import Array, Key
from exactdraw.gibbs import variates
from exactdraw.gibbs.integrals.integral import Integral, Redraw
from exactdraw.model import summing
from exactdraw.model.elements import Elements
from exactdraw.model.factors import Factor
from exactdraw.model.families import Family
from exactdraw.model.host import Values
from exactdraw.model.model import Model, Role
from exactdraw.tracing.graph import Node
from exactdraw.tracing.linearity import monomial, without_normalisation

_GAMMAS = (Family.GAMMA, Family.EXPONENTIAL, Family.INVERSE_GAMMA)
# For each family of child: its parameter, and that parameter's power in a rate or a precision.
_GAMMA_CHILDREN = {
    Family.POISSON: ("rate", 1.0),
    Family.EXPONENTIAL: ("rate", 1.0),
    Family.GAMMA: ("rate", 1.0),
    Family.NORMAL: ("scale", -0.5),
    Family.LOG_NORMAL: ("scale", -0.5),
}
_BETA_CHILDREN = (Family.BERNOULLI, Family.BINOMIAL)
_DIRICHLET_CHILDREN = (Family.CATEGORICAL, Family.MULTINOMIAL)


class _Child(NamedTuple):
    factor: Factor
    parameter: Node
    power: float


class Conjugate(Integral):
    """The conditional's parameters are `shapes`, with a last axis for a Beta's two, and `rates`."""

    label = "conjugate"
    passes = 4

    def __init__(self, elements: Elements, children: list[_Child]) -> None:
        super().__init__(elements)
        (self._name,) = self.names
        self._children = children
        self._factor = self.model.factors[self._name]
        self._shape = self.model.sites[self._name].shape
        family = self._factor.family
        self._is_gamma = family in _GAMMAS
        self._is_beta = family in (Family.BETA, Family.UNIFORM)
        self._sign = -1 if family is Family.INVERSE_GAMMA else 1
        law = "gamma" if self._is_gamma else "beta" if self._is_beta else "Dirichlet"
        self.how = f"a conjugate {law}, integrated out in closed form and redrawn exactly"

    def log_marginal(self, values: Values) -> Array:
        xp = self.xp
        shapes, rates = self._posterior(values)
        value = self._from_gammas(xp.log(shapes), rates)
        joint = summing.total(self.model, self._with(values, value), self.elements.terms)
        return joint - self._log_prob(value, shapes, rates)

    def redraw(self, key: Key, values: Values) -> Redraw:
        shapes, rates = self._posterior(values)
        value = self._from_gammas(variates.log_gamma(self.be, key, shapes), rates)
        value = self.xp.where(self.xp.isfinite(value), value, values[self._name])
        return Redraw(self._with(values, value), self._log_prob(value, shapes, rates))

    def _with(self, values: Values, value: Array) -> Values:
        return self.elements.with_site(values, self._name, value)

    def _from_gammas(self, log_gammas: Array, rates: Array | None) -> Array:
        """The site's value, no closer to its bounds than the dtype resolves."""
        xp = self.xp
        if rates is not None:
            value = xp.exp(self._sign * (log_gammas - xp.log(rates)))
        elif self._is_beta:
            value = self.be.sigmoid(log_gammas[..., 0] - log_gammas[..., 1])
            value = xp.clip(value, max=1 - self.model.eps)
        else:
            value = xp.exp(log_gammas - xp.max(log_gammas, axis=-1, keepdims=True))
            value = value / xp.sum(value, axis=-1, keepdims=True)
        for edge in self.model.edges[self._name]:
            value = xp.where(edge.holds(value), edge.value, value)
        return value

    def _log_prob(self, value: Array, shapes: Array, rates: Array | None) -> Array:
        be, xp = self.be, self.xp
        if rates is not None:
            scaled = rates * value**self._sign
            each = shapes * xp.log(scaled) - scaled - xp.log(value) - be.lgamma(shapes)
            return xp.sum(self.elements.join({self._name: each}))
        logs = (
            xp.stack([xp.log(value), xp.log1p(-value)], axis=-1) if self._is_beta else xp.log(value)
        )
        each = xp.sum((shapes - 1) * logs - be.lgamma(shapes), axis=-1)
        each = each + be.lgamma(xp.sum(shapes, axis=-1))
        if not self._is_beta:
            each = each[..., None] / (self._shape[-1] - 1)
        return xp.sum(self.elements.join({self._name: each}))

    def _posterior(self, values: Values) -> tuple[Array, Array | None]:
        xp = self.xp
        first, second = self._prior(values)
        for child in self._children:
            to_elements, parameter = self._transpose(values, child)
            counts, others = self._statistics(values, child, parameter)
            first = first + to_elements(counts)
            second = second if others is None else second + to_elements(others)
        if len(self.model.active(self._name)) < self.model.sites[self._name].free_size:
            first, second = (xp.where(x > 0, x, 1.0) for x in (first, second))
        if self._is_beta:
            return xp.stack([first, second], axis=-1), None
        return first, second if self._is_gamma else None

    def _prior(self, values: Values) -> tuple[Array, Array]:
        """The two parameters of the prior, raised to the power of its weight."""
        model = self.model
        zeros = model.zeros(*self._shape)
        weight = model.get(values, self._factor.weight)
        given = {name: model.get(values, node) for name, node in self._factor.parameters.items()}

        def shape(name: str) -> Array:
            return zeros + weight * (given.get(name, 1.0) - self._sign) + self._sign

        if self._is_beta:
            return shape("concentration1"), shape("concentration0")
        return shape("concentration"), zeros + weight * given.get("rate", 0.0)

    def _transpose(self, values: Values, child: _Child) -> tuple[Callable[[Array], Array], Array]:
        """A function that adds up a statistic of the rows by element, and the parameter at 1."""
        model, xp = self.model, self.xp
        ones = xp.ones_like(values[self._name])
        parameter, pull_back = self.be.vjp(
            lambda x: model.get({**values, self._name: x}, child.parameter), ones
        )

        def to_elements(statistic: Array) -> Array:
            _, reduce = self.be.vjp(lambda x: x + xp.zeros_like(statistic), parameter)
            (total,) = reduce(statistic + xp.zeros_like(parameter))
            slope = child.power * parameter
            return model.array(
                pull_back(xp.where(slope == 0, 0.0, total / xp.where(slope == 0, 1.0, slope)))[0]
            )

        return to_elements, parameter

    def _statistics(
        self, values: Values, child: _Child, parameter: Array
    ) -> tuple[Array, Array | None]:
        """What each row adds to the first and to the second parameter."""
        model, xp = self.model, self.xp
        factor = child.factor
        value = model.get(values, factor.value)
        weight = model.get(values, factor.weight)

        def other(name: str) -> Array:
            return model.get(values, factor.parameters[name])

        family = factor.family
        if family is Family.CATEGORICAL:
            classes = model.array(xp.arange(parameter.shape[-1]))
            return weight[..., None] * model.array(value[..., None] == classes), None
        if family is Family.MULTINOMIAL:
            return weight * value, None
        pair: tuple[Array | float, Array]
        if family in _BETA_CHILDREN:
            pair = value, (other("total_count") if family is Family.BINOMIAL else 1) - value
        elif family is Family.POISSON:
            pair = value, parameter
        elif family in (Family.EXPONENTIAL, Family.GAMMA):
            pair = other("concentration") if family is Family.GAMMA else 1.0, parameter * value
        else:
            residual = (xp.log(value) if family is Family.LOG_NORMAL else value) - other("loc")
            pair = 0.5, (residual / parameter) ** 2 / 2
        zeros = model.zeros(*factor.log_prob.shape) if factor.log_prob.shape == value.shape else 0
        everywhere = xp.zeros_like(value + parameter + pair[1]) + zeros
        first, second = (xp.where(weight == 0, 0.0, weight * x) + everywhere for x in pair)
        return first, second


def match(model: Model, name: str) -> Conjugate | None:
    """The integral over a site, if its prior and all its children are of the conjugate kinds."""
    elements = Elements(model, [name])
    prior = model.factors[name]
    if model.opaque or not elements.size or not _is_conjugate_prior(model, prior, name):
        return None
    if any(term.role is Role.WALL for term in elements.terms):
        return None
    children = []
    for child_name in dict.fromkeys(term.site for term in elements.terms if term.site != name):
        factor = model.factors[child_name]
        is_integrated = not factor.observed and child_name not in model.sites
        child = None if is_integrated else _match_child(model, name, factor)
        if child is None:
            return None
        children.append(child)
    return Conjugate(elements, children)


def _is_conjugate_prior(model: Model, prior: Factor, name: str) -> bool:
    if any(node.depends_on([name]) for node in (prior.weight, *prior.parameters.values())):
        return False
    if prior.family is Family.UNIFORM:
        low, high = (model.known(prior.parameters[end]) for end in ("low", "high"))
        return low is not None and high is not None and not low.any() and bool((high == 1).all())
    return prior.family in (*_GAMMAS, Family.BETA, Family.DIRICHLET)


def _match_child(model: Model, name: str, factor: Factor) -> _Child | None:
    family = model.factors[name].family
    if family in _GAMMAS and factor.family in _GAMMA_CHILDREN:
        which, power = _GAMMA_CHILDREN[factor.family]
        power *= -1 if family is Family.INVERSE_GAMMA else 1
    elif family not in _GAMMAS and factor.family in (
        _DIRICHLET_CHILDREN if family is Family.DIRICHLET else _BETA_CHILDREN
    ):
        which, power = "probs", 1.0
    else:
        return None
    others = [node for key, node in factor.parameters.items() if key not in (which, "logits")]
    if any(node.depends_on([name]) for node in (factor.value, factor.weight, *others)):
        return None
    parameter = without_normalisation(factor.parameters[which])
    form = monomial(model.be, parameter, name)
    if form is None or form.power != power or (which == "probs" and not form.is_copy):
        return None
    if family is Family.DIRICHLET and parameter.shape[-1:] != model.sites[name].shape[-1:]:
        return None  # Some of the shares, scaled up to a whole.
    return _Child(factor, parameter, power)
