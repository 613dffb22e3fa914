"""Finding a linear predictor whose coefficients are gated by coins, however it is spelled.

The graph proves that the predictor is affine in the coefficients, that each summand rests on one
coin, and that the data see both only through it. The design matrix is then read off in O(np) and
checked against the graph at random points.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array
from exactdraw.gibbs.gaussian import gradient_of
from exactdraw.model import summing
from exactdraw.model.coordinates import Coordinates
from exactdraw.model.elements import Elements
from exactdraw.model.families import Family
from exactdraw.model.host import Values
from exactdraw.model.model import Model, Term
from exactdraw.model.sites import CONTINUOUS, Kind
from exactdraw.tracing import graph
from exactdraw.tracing.dependence import dependence
from exactdraw.tracing.graph import Axes, Node
from exactdraw.tracing.linearity import degree, has_constant_coefficients
from exactdraw.tracing.operations import Op

_MOST_UNGATED = 48
# A scale of 0 is raised to this, so that the precision of an effect stays finite.
_LEAST_SCALE = 1e-12


class _Summands(NamedTuple):
    """A sum along `axis` of `matrix`, or of its product with `vector`."""

    matrix: Node
    axis: int
    vector: Node | None
    places: np.ndarray
    """Where along that axis each coin's column lies."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """The array `offset + ungated @ ungated_columns + (coins * scales * coefficients) @ columns`.

    The product of a scale and a coefficient is called an effect.
    """

    model: Model
    coins: str
    coefficients: str
    ungated: Elements
    """The intercept, and the coefficients of covariates that are always in the model."""
    node: Node
    product: Node
    """The sum over the columns, before anything is added to it."""
    summands: _Summands
    likelihood: Sequence[Term]
    columns: Array
    ungated_columns: np.ndarray

    def scales(self, values: Values) -> Array:
        """What multiplies each coefficient, such as the scale of a non-centred slab."""
        model = self.model
        xp = model.be.xp
        if self.summands.vector is None:
            return model.zeros(len(self.summands.places)) + 1
        ones = _with_ones(model, values, [self.coins, self.coefficients])
        vector = xp.reshape(model.get(ones, self.summands.vector), (-1,))
        if not np.array_equal(self.summands.places, np.arange(self.summands.vector.size)):
            vector = vector[model.index(self.summands.places)]
        return xp.where(xp.abs(vector) < _LEAST_SCALE, _LEAST_SCALE, vector)

    def offset(self, values: Values, on: Array) -> Array:
        """The predictor with just these coins on, and without the ungated coefficients."""
        model = self.model
        xp = model.be.xp
        values = self.ungated.put(values, model.zeros(self.ungated.size))
        values = Elements(model, [self.coins]).put(values, on)
        product = model.be.cond(
            xp.any(on > 0),
            lambda: model.get(values, self.product),
            lambda: model.zeros(*self.product.shape),
        )
        return xp.reshape(model.get(values | {self.product.key: product}, self.node), (-1,))

    def given(self, values: Values, predictor: Array) -> Values:
        """`values` from which terms are evaluated as if the predictor were this vector."""
        return values | {self.node.key: self.model.be.xp.reshape(predictor, self.node.shape)}

    def log_likelihood(self, values: Values, predictor: Array) -> Array:
        return summing.total(self.model, self.given(values, predictor), self.likelihood)

    def expand(
        self, values: Values, predictor: Array, along: Array | None = None
    ) -> tuple[Array, Array]:
        """Each row's slope of the log likelihood, and its curvature alone or `along` a vector."""
        be = self.model.be

        def slopes(x: Array) -> Array:
            return gradient_of(be, lambda x: self.log_likelihood(values, x), x)

        slope, pull_back = be.vjp(slopes, predictor)
        return slope, -pull_back(be.xp.ones_like(predictor) if along is None else along)[0]

    def offset_rests_on(self, name: str) -> bool:
        return _bypasses([self.node], self.product, [name])


def is_uniform(model: Model, name: str) -> bool:
    """Whether the prior of a site is flat between known bounds."""
    factor = model.factors[name]
    are_known = all(model.known(end) is not None for end in factor.parameters.values())
    return factor.family is Family.UNIFORM and are_known


def find(model: Model, coins: str, coefficients: str, names: Collection[str]) -> Predictor | None:
    """The predictor of these sites, if there is one. Any of `names` may be ungated coefficients."""
    pair = [coins, coefficients]
    size = model.sites[coins].size
    if model.opaque or any(len(model.active(name)) != size for name in pair):
        return None
    likelihood = [term for term in model.terms_on([coefficients]) if term.site != coefficients]
    outputs = [term.node for term in likelihood]
    is_traced = not all(model.be.is_concrete(node.value) for node in graph.ancestry(outputs))
    if is_traced or not model.has_gradient:
        return None
    passages = [
        node
        for node in graph.downstream(outputs, [coefficients], lambda node: node.args)
        if node.depends_on([coins]) and not _bypasses(outputs, node, pair)
    ]
    for k, product in enumerate(passages):
        summands = _summands(model, product, coins, coefficients)
        if summands is None:
            continue
        node = product
        for later in passages[k + 1 :]:
            if later.size != product.size or not _only_shifts(model, later, product, coefficients):
                break
            node = later
        free = [name for name in names if name not in pair and coins not in model.parents(name)]
        ungated = _ungated(model, node, free)
        return _read(model, pair, ungated, node, product, summands, likelihood)
    return None


def _bypasses(outputs: Sequence[Node], passage: Node, names: Collection[str]) -> bool:
    """Whether some sites reach the `outputs` other than through one node."""
    reached = graph.ancestry(outputs, lambda node: () if node is passage else node.args)
    return any(node.run is None and node.depends_on(names) for node in reached)


def _only_shifts(model: Model, node: Node, product: Node, name: str) -> bool:
    """Whether `node` is `product` times constants, plus anything else."""
    between = graph.ancestry([node], lambda each: () if each is product else each.args)
    for each in between:
        if each is product or not each.depends_on([name]):
            continue
        others = [operand for operand in each.operands if not operand.depends_on([name])]
        is_scaled = each.op in (Op.MULTIPLY, Op.DIVIDE) and not any(x.inputs for x in others)
        if not (is_scaled or each.op in (Op.ADD, Op.SUBTRACT, Op.NEGATE, Op.COPY)):
            return False
    return degree(model.be, [node], [name]) == [1]


def _summands(model: Model, node: Node, coins: str, name: str) -> _Summands | None:
    links = [link for link in graph.links_of(node) if isinstance(link, Axes)]
    if node.op not in (Op.PRODUCT, Op.SUM) or degree(model.be, [node], [name]) != [1]:
        return None
    summed = {
        link.source: [
            k for k, t in enumerate(link.targets) if t is None and link.source.shape[k] > 1
        ]
        for link in links
    }
    if not summed or any(len(axes) != 1 for axes in summed.values()):
        return None
    matrix, *rest = sorted(summed, key=lambda source: -source.size)
    (axis,) = summed[matrix]
    length = matrix.shape[axis]
    vector = rest[0] if len(rest) == 1 and rest[0].size == length else None
    if (rest and not vector) or matrix.size != node.size * length or matrix.inputs - {coins, name}:
        return None

    varying = [source for source in summed if source.depends_on([coins])]
    found = dependence(model.be, varying, coins, model.seed_incidence(coins))
    if any(x is None or np.diff(x.indptr).max() > 1 for x, _ in found):
        return None
    places = np.arange(model.sites[coins].size)
    if varying == [vector]:
        by_coin = found[0].incidence.T.tocsr()  # type: ignore[union-attr]
        if np.diff(by_coin.indptr).max() > 1:
            return None
        if by_coin.nnz == len(places):
            return _Summands(matrix, axis, vector, by_coin.indices)
    return _Summands(matrix, axis, vector, places) if length == len(places) else None


def _ungated(model: Model, node: Node, names: Sequence[str]) -> Elements:
    """The smallest sites that add to the predictor, and to nothing else but their own priors."""
    chosen: list[str] = []
    for name in sorted(names, key=lambda name: model.sites[name].size):
        together = [*chosen, name]
        others = [term.node for term in model.terms_on([name]) if term.site != name]
        if (
            _has_plain_prior(model, name)
            and node.depends_on([name])
            and Elements(model, together).size <= _MOST_UNGATED
            and not _bypasses(others, node, [name])
            and degree(model.be, [node], together) == [1]
            and has_constant_coefficients(node, together)
        ):
            chosen = together
    return Elements(model, chosen)


def has_location_and_scale(model: Model, name: str) -> bool:
    """Whether the elements of a site have independent priors, each with a location and a scale."""
    parameters = model.factors[name].parameters
    return "scale" in parameters and not any(x.depends_on([name]) for x in parameters.values())


def _has_plain_prior(model: Model, name: str) -> bool:
    """Whether a normal law can stand in for the prior. That of a single value may count as flat."""
    if model.sites[name].kind is not Kind.REAL:
        return is_uniform(model, name)
    is_plain = model.sites[name].size == 1 or has_location_and_scale(model, name)
    is_flat = not any(term.site == name for term in model.terms_on([name]))
    return is_plain or is_flat or bool(joint_normal_terms(model, name))


def joint_normal_terms(model: Model, name: str) -> list[Term]:
    """The terms of a prior, if it is a joint normal law such as a random walk."""
    terms = [term for term in model.terms_on([name]) if term.site == name]
    if has_location_and_scale(model, name) or is_uniform(model, name):
        return []
    return terms if max(degree(model.be, [t.node for t in terms], [name]), default=0) <= 2 else []


def _read(
    model: Model,
    pair: Sequence[str],
    ungated: Elements,
    node: Node,
    product: Node,
    summands: _Summands,
    likelihood: Sequence[Term],
) -> Predictor | None:
    """The predictor with its design, if that agrees with the graph and the rows are independent."""
    be = model.be
    xp = be.xp
    values = _random_values(model, np.random.default_rng(0))

    def slopes(values: Values) -> tuple[Array, Array]:
        """Those of the predictor in the product, and in each ungated coefficient."""

        def of_product(x: Array) -> Array:
            return model.get(values | {product.key: x}, node)

        def of_ungated(x: Array) -> Array:
            return xp.reshape(model.get(ungated.put(values, x), node), (-1,))

        _, pull_back = be.vjp(of_product, model.zeros(*product.shape))
        by_row = xp.reshape(pull_back(model.zeros(*node.shape) + 1)[0], (-1,))
        if not ungated.size:
            return by_row, model.zeros(0, node.size)
        _, pull_back = be.vjp(of_ungated, ungated.take(values))
        _, push_forward = be.vjp(lambda x: pull_back(x)[0], model.zeros(node.size))
        return by_row, be.vmap(push_forward)(model.array(np.eye(ungated.size)))[0]

    found = model.compile(slopes)(values)
    if not be.is_concrete(found[0]):
        return None
    by_row, ungated_columns = map(be.to_numpy, found)
    matrix = be.to_numpy(model.get(_with_ones(model, values, pair), summands.matrix))
    columns = np.moveaxis(matrix, summands.axis, 0)[summands.places].reshape(-1, node.size)
    columns *= by_row
    nodes = node, product, summands, likelihood
    predictor = Predictor(
        model, pair[0], pair[1], ungated, *nodes, model.array(columns), ungated_columns
    )
    return predictor if _is_borne_out(predictor, columns, by_row, values) else None


def _is_borne_out(
    predictor: Predictor, columns: np.ndarray, by_row: np.ndarray, values: Values
) -> bool:
    """Whether the design gives the graph's arrays, and the likelihood has a diagonal Hessian."""
    model = predictor.model
    coins, coefficients = (Elements(model, [n]) for n in (predictor.coins, predictor.coefficients))
    size, rows = columns.shape
    is_quadratic = (
        max(degree(model.be, [t.node for t in predictor.likelihood], coefficients.names)) <= 2
    )

    @model.compile
    def evaluate(values: Values, on: Array, along: Array) -> dict[str, Array]:
        offset = predictor.offset(values, 0 * on)
        values = coins.put(values, on)
        gated_alone = predictor.ungated.put(values, model.zeros(predictor.ungated.size))
        slope, diagonal = predictor.expand(values, offset + along / 64)
        return {
            "offset": offset,
            "whole": model.get(values, predictor.node),
            "product": model.get(gated_alone, predictor.product),
            "scales": predictor.scales(values),
            "ungated": predictor.ungated.take(values),
            "slope": slope,
            "diagonal": diagonal,
            "along": predictor.expand(values, offset + along / 64, along)[1],
        }

    def cancel(*parts: np.ndarray, beside: Any = 0) -> bool:
        magnitude = sum(map(np.abs, parts)) + np.abs(beside)
        return not np.any(np.abs(sum(parts)) > 256 * model.eps * (magnitude + np.mean(magnitude)))

    # Each column is weighed by its own length, so that none hides behind another's units.
    rng = np.random.default_rng(1)
    lengths = np.sqrt(np.einsum("ij,ij->i", columns, columns) / rows)
    draw = rng.normal(size=size) / np.where(lengths > 0, lengths, 1)
    values = coefficients.put(values, model.array(draw))
    half = rng.random(size) < 0.5
    for on in (half, ~half, np.zeros(size, bool)):
        along = rng.normal(size=rows)
        arrays = evaluate(values, model.array(on), model.array(along))
        found = {name: model.be.to_numpy(x).reshape(-1) for name, x in arrays.items()}
        gated = (on * found["scales"] * draw).astype(columns.dtype) @ columns
        ungated = found["ungated"][:, None] * predictor.ungated_columns
        # Any other curvature is computed with the rounding error of the slope.
        noise = 0 if is_quadratic else found["slope"]
        if not (
            np.isfinite(found["whole"]).all()
            and cancel(gated, -by_row * found["product"], beside=found["scales"].max())
            and cancel(
                gated, found["offset"], *ungated, -found["whole"], beside=found["scales"].max()
            )
            and cancel(found["diagonal"] * along, -found["along"], beside=noise)
        ):
            return False
    return True


def _with_ones(model: Model, values: Values, names: Collection[str]) -> Values:
    return values | {name: model.be.xp.ones_like(values[name]) for name in names}


def _random_values(model: Model, rng: np.random.Generator) -> Values:
    """A value for each site that shows how the graph uses it, whatever its density."""
    values = {
        name: model.be.asarray(rng.integers(2, size=site.shape), model.like, dtype=site.dtype)
        for name, site in model.sites.items()
    }
    continuous = Coordinates(model, [n for n, s in model.sites.items() if s.kind in CONTINUOUS])
    place = model.compile(lambda values, free: continuous.unflatten(values, free).values)
    return place(values, model.array(rng.uniform(-1, 1, continuous.size)))
