"""Normal data compressed to their sufficient statistics.

If the residuals are affine with constant coefficients and share one unknown scale, their sum of
squares is a quadratic with a constant Gram matrix. One pass over the rows at the current values
then serves any number of evaluations. Measuring from those values keeps float32 accurate.
"""

from collections.abc import Collection
from typing import Any, NamedTuple, cast

import numpy as np

from exactdraw.backend import Array
from exactdraw.gibbs.gaussian import Cells, Precision, gradient_of
from exactdraw.model import summing
from exactdraw.model.elements import Elements
from exactdraw.model.families import Family
from exactdraw.model.host import Values
from exactdraw.model.model import Model, Role
from exactdraw.model.sites import Kind
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Node
from exactdraw.tracing.linearity import degree, has_constant_coefficients
from exactdraw.tracing.operations import Op

_MOST_COEFFICIENTS = 64


class Matrices(NamedTuple):
    """The Gram matrix, for the integrated effects and for the other coefficients that change."""

    effects: Precision
    cross: Array
    coefficients: Array


class _Statistics(NamedTuple):
    """Half the sum of squares and its gradient at the current values, in units of their scale."""

    matrices: Matrices
    coefficients: Array
    log_scale: Array
    energy: Array
    effect_slope: Array
    coefficient_slope: Array
    omitted: Array


class Gram:
    """The statement `name`, as a function of the `effects`, some `coefficients` and `scale`."""

    def __init__(
        self, effects: Elements, cells: Cells, coefficients: Elements, name: str, scale: Node
    ) -> None:
        self._model = model = effects.model
        self._effects = effects
        self._cells = cells
        self._coefficients = coefficients
        self._factor = model.factors[name]
        self._scale = scale
        self._entry = f"<statistics of {name}>"
        self.terms = [t for t in effects.terms if t.site == name]
        factor = self._factor
        self._shape = np.broadcast_shapes(
            *(node.shape for node in (factor.value, factor.weight, *factor.parameters.values()))
        )
        weights = np.asarray(model.known(factor.weight), float)
        self._rows = float(np.broadcast_to(weights, self._shape).sum())

    def matrices(self, values: Values) -> Matrices:
        model = self._model
        be = model.be
        size = self._effects.size
        point = self._point(values)

        def of_effects(effects: Array) -> Array:
            return -self._energy(values, be.xp.concat([effects, point[size:]]))

        _, effects = self._cells.expand(of_effects, point[:size])
        if not self._coefficients.size:
            return Matrices(effects, model.zeros(0, size), model.zeros(0, 0))
        _, pull_back = be.vjp(
            lambda x: gradient_of(be, lambda x: self._energy(values, x), x), point
        )
        (columns,) = be.vmap(pull_back)(model.array(np.eye(len(point) - size, len(point), size)))
        return Matrices(effects, columns[:, :size], columns[:, size:])

    def prepare(self, values: Values, matrices: Matrices) -> Values:
        model = self._model
        size = self._effects.size
        point = self._point(values)
        energy, pull_back = model.be.vjp(lambda x: self._energy(values, x), point)
        (slope,) = pull_back(model.like + 1)
        omitted = summing.total(model, summing.without_baselines(values), self.terms)
        found = (self._log_scale(values), energy, slope[:size], slope[size:], omitted)
        statistics: Any = _Statistics(matrices, point[size:], *found)
        return values | {self._entry: statistics}

    def add_to(
        self, values: Values, gradient: Array, precision: Precision
    ) -> tuple[Array, Precision]:
        """Add the statement's share of the effects' gradient and precision."""
        known = self._statistics(values)
        weight = self._model.be.xp.exp(-2 * self._log_scale(values))
        slope = self._effect_slope(values)
        return gradient - weight * slope, precision.plus(known.matrices.effects, weight)

    def log_density(self, values: Values, shift: Array) -> Array:
        """The change in each lane, and then in all else, if the effects move by `shift`."""
        model = self._model
        xp = model.be.xp
        known = self._statistics(values)
        by_lane = xp.sum(self._effect_slope(values) * shift, axis=(0, 2))
        by_lane = by_lane + known.matrices.effects.energy(model.be, shift)
        step = self._coefficients.take(values) - known.coefficients
        shared = step @ (known.coefficient_slope + known.matrices.coefficients @ step / 2)
        # Far from the current values, rounding must not make a sum of squares negative.
        least = (64 * model.eps - 1) * known.energy - xp.sum(by_lane)
        changes = xp.concat([by_lane, xp.maximum(shared, least)[None]])

        stretch = self._log_scale(values) - known.log_scale
        weight = xp.exp(-2 * known.log_scale)
        rescaling = known.energy * weight * xp.expm1(-2 * stretch) + self._rows * stretch
        rescaling = xp.concat([xp.zeros_like(by_lane), rescaling[None]])
        return -changes * weight * xp.exp(-2 * stretch) - rescaling

    def omitted(self, values: Values) -> Array:
        """The constant that `log_density` leaves out."""
        return self._statistics(values).omitted

    def _statistics(self, values: Values) -> _Statistics:
        return cast(_Statistics, values[self._entry])

    def _effect_slope(self, values: Values) -> Array:
        known = self._statistics(values)
        slope = known.effect_slope
        if self._coefficients.size:
            step = self._coefficients.take(values) - known.coefficients
            slope = slope + step @ known.matrices.cross
        return self._cells.arrange(slope)

    def _point(self, values: Values) -> Array:
        return self._model.be.xp.concat(
            [self._effects.take(values), self._coefficients.take(values)]
        )

    def _log_scale(self, values: Values) -> Array:
        xp = self._model.be.xp
        return xp.reshape(xp.log(xp.abs(self._model.get(values, self._scale))), ())

    def _energy(self, values: Values, point: Array) -> Array:
        """Half the weighted sum of squares, if the unknown scale were 1."""
        model = self._model
        xp = model.be.xp
        size = self._effects.size
        values = self._coefficients.put(self._effects.put(values, point[:size]), point[size:])
        factor = self._factor
        residual = model.get(values, factor.value) - model.get(values, factor.parameters["loc"])
        at_unit_scale = {self._scale.key: model.zeros(*self._scale.shape) + 1}
        residual = residual / model.get(at_unit_scale, factor.parameters["scale"])
        weight = model.get({}, factor.weight)
        squares = weight * xp.where(weight == 0, 0.0, residual) ** 2
        return xp.sum(xp.broadcast_to(squares, self._shape)) / 2


def match(effects: Elements, cells: Cells, name: str, changing: Collection[str]) -> Gram | None:
    """The compressed form of a statement, if it has one that is shorter than its rows."""
    model = effects.model
    factor = model.factors[name]
    terms = [term for term in model.terms if term.site == name and term.role is Role.DENSITY]
    is_whole = terms == [term for term in effects.terms if term.site == name]
    if factor.family is not Family.NORMAL or not is_whole or model.known(factor.weight) is None:
        return None
    if name not in model.sites and not factor.observed:
        return None  # An earlier integral has left a term under this name.
    sides = [factor.value, factor.parameters["loc"]]
    linear = {key for node in sides for key in node.inputs if key in changing} | set(effects.names)
    if any(key not in model.sites or model.sites[key].kind is not Kind.REAL for key in linear):
        return None
    coefficients = Elements(model, linear - set(effects.names))
    is_affine = max(degree(model.be, sides, linear)) <= 1
    scale = _unknown_scale(model, factor.parameters["scale"])
    if not is_affine or scale is None or coefficients.size > _MOST_COEFFICIENTS:
        return None
    if not all(has_constant_coefficients(node, linear) for node in sides):
        return None
    rows = sum(term.node.size for term in terms)
    return Gram(effects, cells, coefficients, name, scale) if rows > effects.size else None


def _unknown_scale(model: Model, node: Node) -> Node | None:
    """The single number of which `node` is a constant multiple."""
    if not node.inputs:
        return graph.constant(model.array(1.0))
    while node.size > 1:
        varying = [operand for operand in node.operands if operand.inputs]
        is_scaled = node.op is Op.MULTIPLY or (node.op is Op.DIVIDE and node.operands[0].inputs)
        if (
            len(varying) != 1
            or varying[0] not in node.args
            or not (node.op is Op.COPY or is_scaled)
        ):
            return None
        node = varying[0]
    return node
