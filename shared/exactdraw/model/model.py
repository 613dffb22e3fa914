"""A user's model, traced once, as terms of a log density in its latent values."""

import copy
import math
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from exactdraw.backend import Array
from exactdraw.loops import in_chunks
from exactdraw.model import edges, factors, refusals, sites
from exactdraw.model.factors import Factor, Limit
from exactdraw.model.host import Field, Function, Host, Run, UntraceableError, Values
from exactdraw.model.opaque import has_true_slope, opaque_graph
from exactdraw.model.sites import BINARY, CONTINUOUS, Kind
from exactdraw.tracing import graph, poles
from exactdraw.tracing.dependence import Dependence, dependence, selection
from exactdraw.tracing.graph import Node
from exactdraw.tracing.intervals import Interval, interval
from exactdraw.tracing.operations import Op
from exactdraw.tracing.sums import split_sums
from exactdraw.tracing.violation import violations

# Evaluations are batched while their arrays together hold no more elements than this.
_BATCH_ELEMENTS = 2**24


class Role(Enum):
    DENSITY = auto()
    WALL = auto()
    """-inf where a value is outside a support, or a parameter outside its constraint."""
    EDGE = auto()
    """The mass beyond the dtype's reach."""


@dataclass(frozen=True, eq=False)
class Term:
    """An array whose total is a part of the log density, and the statement that it comes from."""

    node: Node
    site: str
    role: Role = Role.DENSITY


class Model:
    """The latent `sites` and all `factors` in the order of their statements, and the `terms`.

    Args:
        host: the model and its arguments.
        opaque: whether to do without a graph, and run the model itself for each evaluation. That
            is also done for a model that cannot be traced.
    """

    def __init__(self, host: Host, opaque: bool = False) -> None:
        self.host = host
        self.be = host.be
        example = host.example()
        latent = {name: s for name, s in example.statements.items() if not s.observed}
        if not latent:
            raise ValueError("The model has no latent site, so there is nothing to sample.")
        self.sites = {name: sites.classify(host, name, s) for name, s in latent.items()}
        log_probs = [statement.log_prob for statement in example.statements.values()]
        self.like = host.zero(max(log_probs, key=lambda x: self.be.xp.finfo(x.dtype).bits))
        """A zero in the dtype and on the device of the computation."""

        self.opaque = opaque
        nodes = self._trace(example)
        self.factors: dict[str, Factor] = {
            name: factors.assemble(name, statement, nodes)
            for name, statement in example.statements.items()
        }
        self.deterministic = {name: nodes["deterministic", name] for name in example.deterministic}
        self._missing = self._fill_missing()
        discrete = [name for name, site in self.sites.items() if site.kind not in CONTINUOUS]
        poles.guard(self.be, (factor.log_prob for factor in self.factors.values()), discrete)

        self.intervals: dict[str, Interval] = {}
        """For each latent site, an interval that holds it whatever the other sites are."""
        for name, site in self.sites.items():
            if site.kind in CONTINUOUS and name in self.support_parents(name):
                raise refusals.own_support(name)
            self.intervals[name] = self._interval_of_support(name)
        self.edges = {
            name: edges.edges_of(self.be, self.factors[name], site.dtype)
            for name, site in self.sites.items()
        }
        self.terms = [term for name in self.factors for term in self._terms_of(name)]
        self._active: dict[str, np.ndarray] = {}
        self._dependence: dict[str, dict[Term, Dependence]] = {}

    # Structure

    def terms_on(self, names: Collection[str]) -> list[Term]:
        """The terms that depend on some sites."""
        return [term for term in self.terms if term.node.depends_on(names)]

    def parents(self, name: str) -> set[str]:
        """The other latent sites on which the statement `name` depends."""
        return set(self.factors[name].log_prob.inputs) - {name}

    def support_parents(self, name: str) -> set[str]:
        """The latent sites on which the ends of the support of `name` depend."""
        factor = self.factors[name]
        return {key for end in (factor.low, factor.high) if end for key in end.inputs}

    def transform_parents(self, name: str) -> set[str]:
        """The latent sites on which the map of `name` to the unconstrained scale depends."""
        powers = {key for edge in self.edges[name] for key in edge.power.inputs}
        return powers | self.support_parents(name)

    def active(self, name: str) -> np.ndarray:
        """The coordinates of a site that matter: all but masked ones on which no term rests."""
        if name not in self._active:
            used = np.ones(self.sites[name].free_size, bool)
            weight = self.known(self.factors[name].weight)
            if weight is not None and not weight.all():
                used[:] = False
                for incidence, _ in self._follow(name).values():
                    used[slice(None) if incidence is None else incidence.indices] = True
            self._active[name] = np.flatnonzero(used)
        return self._active[name]

    def has_traced_weight(self, name: str) -> bool:
        """Whether the mask or the scale of a statement is data that Python cannot read."""
        weight = self.factors[name].weight
        return not weight.inputs and self.known(weight) is None

    def dependence(self, name: str) -> dict[Term, Dependence]:
        """For each term on a site, the `active` coordinates on which each element depends."""
        active = self.active(name)
        if len(active) == self.sites[name].free_size:
            return self._follow(name)
        return {
            term: Dependence(None if incidence is None else incidence[:, active], cause)
            for term, (incidence, cause) in self._follow(name).items()
        }

    def seed_incidence(self, name: str) -> csr_array:
        """The coordinates of a site on which each of its own elements depends."""
        site = self.sites[name]
        width = site.free_size * site.unit // site.size
        elements = np.repeat(np.arange(site.size), width)
        coordinates = elements // site.unit * width + np.tile(np.arange(width), site.size)
        return selection(elements, coordinates, (site.size, site.free_size))

    def replacing(self, old: Collection[Term], new: Term, without: Collection[str]) -> Self:
        """The model in which `new` stands for the `old` terms, and some sites are gone."""
        reduced = copy.copy(self)
        reduced.sites = {name: site for name, site in self.sites.items() if name not in without}
        reduced.terms = [*(term for term in self.terms if term not in old), new]
        reduced._active = {name: self.active(name) for name in reduced.sites}
        reduced._dependence = {
            name: found for name, found in self._dependence.items() if name not in new.node.inputs
        }
        return reduced

    def has_hard_constraint(self, names: Collection[str]) -> bool:
        """Whether a `factor` or an observation gives zero density to some values of these sites."""
        terms = [term for term in self.terms_on(names) if self.factors[term.site].value.size == 0]
        distances = violations(self.be, [term.node for term in terms], self.like)
        return any(node.depends_on(names) for node in distances)

    def known(self, node: Node) -> np.ndarray | None:
        """The values of a node, if it is a constant that Python can read."""
        return graph.known(self.be, node)

    @cached_property
    def has_gradient(self) -> bool:
        """Whether the host can differentiate the density, as it cannot a call into NumPy."""
        statements = self.host.example().statements
        values = {name: statements[name].value for name in self.sites}
        continuous = [name for name, site in self.sites.items() if site.kind in CONTINUOUS]

        def log_density(varied: Values, values: Values) -> Array:
            terms = graph.evaluate([term.node for term in self.terms], values | varied)
            return sum((self.be.xp.sum(term) for term in terms), self.like)

        if not self.host.can_differentiate(log_density, {n: values[n] for n in continuous}, values):
            return False
        if not (self.opaque and self.host.runs_in_python):
            return True
        return all(
            has_true_slope(
                self.be, lambda x, name=name: log_density({name: x}, values), values[name]
            )
            for name in continuous
        )

    # Evaluation

    def get(self, values: Values, node: Node) -> Array:
        """One node as an array in the dtype of the computation."""
        return self.array(graph.evaluate([node], values)[0])

    def derived(self, values: Values) -> Values:
        """The deterministic sites."""
        found = graph.evaluate(list(self.deterministic.values()), values | self._missing)
        return dict(zip(self.deterministic, found, strict=True))

    def map(self, fn: Callable[[Array], Any], xs: Array, work: int) -> Any:
        """`fn` over the leading axis of `xs`, at once as far as memory allows."""
        if self.opaque:
            return self.be.scan(lambda _, x: (None, fn(x)), None, xs)[1]
        return in_chunks(self.be, self.be.vmap(fn), [xs], _BATCH_ELEMENTS // max(work, 1))

    def compile(self, fn: Function) -> Function:
        """Speed up a function of the model, unless the host must run the model in Python."""
        return fn if self.opaque and self.host.runs_in_python else self.host.compile(fn)

    def array(self, x: Any) -> Array:
        """`x` in the dtype and on the device of the computation."""
        return self.be.asarray(x, self.like)

    def index(self, x: Any) -> Array:
        """`x` as integers on the device of the computation."""
        return self.be.asarray(x, self.like, dtype=self.host.index_dtype)

    def zeros(self, *shape: int) -> Array:
        return self.be.xp.broadcast_to(self.like, shape)

    @property
    def eps(self) -> float:
        return float(self.be.xp.finfo(self.like.dtype).eps)

    # Reading the model

    def _trace(self, example: Run) -> dict[Field, Node]:
        values = {name: example.statements[name].value for name in self.sites}
        read = partial(self._read, _outline(example))
        if not self.opaque:
            try:
                nodes = self.host.trace(read, values)
                graph.drop_idle_selections(self.be, nodes.values())
                return nodes
            except UntraceableError:
                self.opaque = True
        return opaque_graph(self.host, read, example)

    def _read(self, outline: set[Any], values: Values) -> dict[Field, Any]:
        run = self.host.run(values)
        if changed := {name for name, *_ in outline ^ _outline(run)}:
            raise refusals.changing_structure(changed)
        fields: dict[Field, Any] = {("deterministic", n): x for n, x in run.deterministic.items()}
        for name, statement in run.statements.items():
            found = factors.read(self.host, statement, self.sites.get(name))
            fields |= {(what, name): x for what, x in found.items()}
        return fields

    def _fill_missing(self) -> Values:
        """Replace NaN in the constants, and return what they were.

        Under a mask a NaN does no harm to the density, but it does to the gradient. Anywhere else
        it makes the real run NaN, which the search for a start reports.
        """
        originals = {}
        for node in graph.ancestry(factor.log_prob for factor in self.factors.values()):
            data = self.known(node)
            if data is not None and data.dtype.kind == "f" and np.isnan(data).any():
                finite = data[np.isfinite(data)]
                filled = np.where(np.isnan(data), finite[0] if finite.size else 1, data)
                originals[node.key] = node.value
                node.value = self.be.asarray(filled, self.be.asarray(node.value))
        return originals

    def _interval_of_support(self, name: str) -> Interval:
        if self.sites[name].kind in (*BINARY, Kind.SIMPLEX, Kind.ONE_HOT):
            return Interval(0.0, 1.0)
        factor = self.factors[name]
        low = interval(self.be, factor.low, self.intervals).low if factor.low else -math.inf
        high = interval(self.be, factor.high, self.intervals).high if factor.high else math.inf
        return Interval(low, high)

    def _terms_of(self, name: str) -> Iterator[Term]:
        factor = self.factors[name]
        for node in split_sums(factor.log_prob, self.array):
            if node.inputs and node.size:
                yield Term(node, name)
        for limit in self._limits(name):
            lesser, greater = (interval(self.be, side, self.intervals) for side in limit)
            if (limit.lesser.inputs or limit.greater.inputs) and lesser.high > greater.low:
                yield Term(self._wall(limit, factor.weight), name, Role.WALL)
        for edge in self.edges.get(name, ()):
            if edge.power.inputs:
                yield Term(edges.tail_mass(self.be, edge, factor.value), name, Role.EDGE)

    def _limits(self, name: str) -> Iterable[Limit]:
        """All that may fail."""
        factor = self.factors[name]
        yield from factor.constraints
        if factor.low and not self._is_kept_within(name, factor.low):
            yield Limit(factor.low, factor.value)
        if factor.high and not self._is_kept_within(name, factor.high):
            yield Limit(factor.value, factor.high)

    def _is_kept_within(self, name: str, end: Node) -> bool:
        """Whether every update respects an end. Those of discrete sites must read it in Python."""
        if name not in self.sites or end.inputs:
            return False
        return self.sites[name].kind in CONTINUOUS or self.known(end) is not None

    def _wall(self, limit: Limit, weight: Node) -> Node:
        def select(condition: Node, if_true: Node, otherwise: Node) -> Node:
            return graph.elementwise(
                "where", self._where, condition, if_true, otherwise, op=Op.SELECT, controls=1
            )

        holds = graph.elementwise("support", operator.le, *limit, op=Op.LESS)
        zero = graph.constant(self.like)
        wall = select(holds, zero, graph.constant(self.array(-math.inf)))
        weights = self.known(weight)
        return wall if weights is not None and weights.all() else select(weight, wall, zero)

    def _where(self, condition: Array, if_true: Array, otherwise: Array) -> Array:
        return self.be.xp.where(condition != 0, if_true, otherwise)

    def _follow(self, name: str) -> dict[Term, Dependence]:
        if name not in self._dependence:
            terms = self.terms_on([name])
            nodes: Sequence[Node] = [term.node for term in terms]
            found = dependence(self.be, nodes, name, self.seed_incidence(name))
            self._dependence[name] = dict(zip(terms, found, strict=True))
        return self._dependence[name]


def _outline(run: Run) -> set[tuple[str, bool, tuple[int, ...]]]:
    return {(name, s.observed, tuple(s.value.shape)) for name, s in run.statements.items()}
