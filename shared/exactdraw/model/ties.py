"""The sums and the hard constraints that tie a model's discrete elements to each other."""

import math
import operator
from collections.abc import Collection, Sequence
from enum import Enum, auto
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from exactdraw.backend import Array
from exactdraw.model.elements import Elements, ends_of
from exactdraw.model.factors import Factor
from exactdraw.model.families import Family
from exactdraw.model.model import Model, Role, Term
from exactdraw.model.sites import CONTINUOUS, Kind
from exactdraw.tracing import graph
from exactdraw.tracing.dependence import dependence, selection
from exactdraw.tracing.graph import Node
from exactdraw.tracing.linearity import without_copies
from exactdraw.tracing.operations import Op
from exactdraw.tracing.slopes import broadcast_rows, live_elements, slopes
from exactdraw.tracing.violation import requirements

# The parameters that give the masses of a TruncatedSum, a TruncatedBernoulli and a Multinomial.
_MASSES = ("log_masses", "logits", "probs")
# A sum is measured sharply if a step in one element moves it by this many standard deviations.
_SHARP = 3
_COMPARISONS = (Op.EQUAL, Op.UNEQUAL, Op.LESS)


class Relation(Enum):
    ZERO = auto()
    NOT_POSITIVE = auto()
    SOFT = auto()
    """The density depends on the sum, perhaps sharply."""


class Tie(NamedTuple):
    """Weighted sums of integer elements, plus anything that is free of them."""

    node: Node
    weights: csr_array
    """A row for each element of the node, which is empty if that element is masked."""
    relation: Relation
    statement: str | None = None
    """The statement that demands it."""
    site: str | None = None
    """The same, if that statement's own support does."""
    condition: Node | None = None
    """Where it holds, if a comparison states it."""
    is_guess: bool = False
    """Whether the weights overlook some clipping or rounding of a bound."""

    @property
    def joins(self) -> bool:
        """Whether some sum has several elements."""
        return bool(np.diff(self.weights.indptr).max(initial=0) > 1)


class Ties:
    """What ties the discrete sites of a model. The columns of all weights are the `elements`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.discrete = [name for name, site in model.sites.items() if site.kind not in CONTINUOUS]
        integers = [name for name in self.discrete if model.sites[name].kind is not Kind.ONE_HOT]
        self.elements = Elements(model, integers)
        self._terms = model.terms_on(self.discrete)
        self._bounded = [
            name
            for name, factor in model.factors.items()
            if "at_least" in factor.parameters and factor.log_prob.depends_on(self.discrete)
        ]
        outputs = [term.node for term in self._terms if not self.is_own_density(term)]
        for name in self._bounded:
            factor = model.factors[name]
            outputs += [factor.value, factor.parameters["at_least"], factor.parameters["at_most"]]
        seeds = {name: self._seed(name) for name in self.elements.names}
        self._slopes = slopes(model.be, outputs, seeds, self.discrete)

        self.hard: list[Tie] = []
        """The linear conditions of positive density."""
        self.nonlinear: list[Term] = []
        """The terms that may hold other such conditions, or measure other functions sharply."""
        self.conditions: list[tuple[str, Node]] = []
        """The statements that are known to hold such conditions, and a node for each."""
        for name in self._bounded:
            self._read_support(name)
        for term in self._terms:
            self._read_term(term)
        for name, factor in model.factors.items():
            # Both ends of a support may close in on a sum, as they do for a rounded total.
            ends = [end for end in (factor.low, factor.high) if end and end.inputs]
            if factor.observed and len(ends) == 2 and not model.opaque:
                self.conditions.append((name, ends[0]))

    @cached_property
    def soft(self) -> list[Tie]:
        """The largest affine parts of the terms, through which alone these see the elements."""
        nodes = [term.node for term in self._terms if not self.is_own_density(term)]
        parts: dict[Node, csr_array] = {}
        for node in graph.downstream(nodes, self.discrete, self._operands_unless_affine):
            weights = self._slopes.get(node, self._difference(node))
            if weights is not None:
                parts[node] = weights
        if not any(Tie(node, weights, Relation.SOFT).joins for node, weights in parts.items()):
            return []
        live = live_elements(self.model.be, nodes, self.discrete)
        return [Tie(node, _masked(parts[node], live[node]), Relation.SOFT) for node in parts]

    @property
    def rigid(self) -> list[csr_array]:
        """The weights of the sums that no single element can leave: fixed, or all but fixed."""
        found = [tie.weights for tie in self.hard if tie.relation is Relation.ZERO]
        for factor in self.model.factors.values():
            is_normal = factor.family is Family.NORMAL and factor.observed
            if is_normal and (mean := factor.parameters["loc"]) in self._slopes:
                weights = _masked(self._slopes[mean], np.ones(mean.size))
                scale = self.model.known(factor.parameters["scale"])
                weight = self.model.known(factor.weight)
                if scale is None or weight is None or (weight < 1).any():
                    continue
                if (np.abs(weights.data) > 2 * _SHARP * scale.max()).all():
                    found.append(weights)
        return found

    def widths(self, node: Node, names: Collection[str]) -> np.ndarray:
        """On how many elements of some sites each element of a node depends."""
        model = self.model
        found = np.zeros(node.size)
        for name in node.inputs & set(names):
            ((incidence, _),) = dependence(model.be, [node], name, model.seed_incidence(name))
            found += model.sites[name].free_size if incidence is None else np.diff(incidence.indptr)
        return found

    def is_own_density(self, term: Term) -> bool:
        """Whether a term is of a site whose elements only the bounds on their sum couple."""
        parameters = self.model.factors[term.site].parameters
        is_product = "at_least" in parameters and not parameters.keys().isdisjoint(_MASSES)
        return is_product and term.site in self.model.sites and term.role is Role.DENSITY

    def log_masses(self, name: str) -> Node:
        """A term for each element, which stands for such a density while the sum is kept."""
        be = self.model.be
        factor = self.model.factors[name]

        def of_coin(value: Array, logits: Array) -> Array:
            return be.log_sigmoid(be.xp.where(value > 0, logits, -logits))

        def of_count(value: Array, probs: Array) -> Array:
            count = self.model.array(value)
            return be.xp.where(count > 0, count * be.xp.log(probs), 0.0) - be.lgamma(count + 1)

        def weighted(log_masses: Array, weight: Array) -> Array:
            return weight * be.xp.where(self.model.array(weight) == 0, 0.0, log_masses)

        if factor.family is Family.MULTINOMIAL:
            node = graph.elementwise("counts", of_count, factor.value, factor.parameters["probs"])
        elif "logits" in factor.parameters:
            node = graph.elementwise("coins", of_coin, factor.value, factor.parameters["logits"])
        else:
            node = factor.parameters["log_masses"]
        return graph.elementwise("weight", weighted, node, factor.weight)

    def _seed(self, name: str) -> csr_array:
        columns = np.arange(self.elements.size)[self.elements.slices[name]]
        shape = (self.model.sites[name].size, self.elements.size)
        return 1.0 * selection(self.model.active(name), columns, shape)

    def _weights(self, node: Node, shape: tuple[int, ...]) -> csr_array | None:
        """Those of a node that is broadcast to `shape`, or None if it is not affine."""
        if not node.depends_on(self.discrete):
            return csr_array((math.prod(shape), self.elements.size))
        return broadcast_rows(self._slopes[node], node, shape) if node in self._slopes else None

    def _difference(self, node: Node) -> csr_array | None:
        """The weights of the first side of a comparison less the second."""
        if node.op not in _COMPARISONS:
            return None
        if not all(
            side in self._slopes or not side.depends_on(self.discrete) for side in node.operands
        ):
            return None
        first, second = (self._weights(side, node.shape) for side in node.operands)
        return csr_array(first - second)  # type: ignore[operator]

    def _operands_unless_affine(self, node: Node) -> Sequence[Node]:
        is_affine = node in self._slopes or self._difference(node) is not None
        return () if is_affine else graph.linked(node)

    def _minus(self, first: Node, second: Node) -> Node:
        floats = (graph.elementwise("tie", self.model.array, side) for side in (first, second))
        return graph.elementwise("tie", operator.sub, *floats)

    def _read_support(self, name: str) -> None:
        """The bounds on the sums of a statement's value."""
        model = self.model
        factor = model.factors[name]
        shape = factor.value.shape
        groups = model.sites[name].groups if name in model.sites else None
        ids = np.zeros(shape[-1], int) if groups is None else groups
        least, most = (factor.parameters[end] for end in ("at_least", "at_most"))
        rows = shape[:-1]
        if groups is not None:
            rows = np.broadcast_shapes((*rows, ids.max() + 1), least.shape, most.shape)
        count = math.prod(rows) // max(math.prod(shape[:-1]), 1)
        row = (np.arange(math.prod(shape[:-1]))[:, None] * count + ids).reshape(-1)

        def add_up(value: Array) -> Array:
            sums = model.be.segment_sum(model.array(value), model.index(ids), count)
            return model.be.xp.reshape(sums, rows)

        values = self._weights(factor.value, shape)
        if values is None:
            self.nonlinear += [term for term in self._terms if term.site == name]
            return
        total = Node("sum", rows, add_up, [factor.value])
        sums = selection(row, np.arange(len(row)), (total.size, len(row))) @ values
        weight = model.known(factor.weight)
        counted = np.broadcast_to(True if weight is None else weight != 0, shape).reshape(-1)
        live = np.bincount(row, counted, total.size) > 0
        least = least if factor.parameters.keys() & {"logits", "log_masses"} else most
        is_exact = live & _are_equal(model, least, most, rows)
        bounds = [self._guess(end, rows) for end in (least, most)]
        if any(bound is None for bound in bounds):
            self.nonlinear += [term for term in self._terms if term.site == name]
            if is_exact.any() and not model.opaque:
                self.conditions.append((name, self._minus(total, most)))
        lower, upper = (sums if bound is None else sums - bound for bound in bounds)
        found = [
            Tie(self._minus(total, most), _masked(upper, is_exact), Relation.ZERO),
            Tie(self._minus(total, most), _masked(upper, live & ~is_exact), Relation.NOT_POSITIVE),
            Tie(
                self._minus(least, total), _masked(-lower, live & ~is_exact), Relation.NOT_POSITIVE
            ),
        ]
        is_guess = any(self._weights(end, rows) is None for end in (least, most))
        self.hard += [
            tie._replace(statement=name, site=name, is_guess=is_guess)
            for tie in found
            if tie.weights.nnz
        ]

    def _guess(self, bound: Node, shape: tuple[int, ...]) -> csr_array | None:
        """The weights of a bound before it was clipped and cast. A mistake can only waste moves."""
        if self.model.opaque and self.model.host.runs_in_python and bound.depends_on(self.discrete):
            return self._differences(bound, shape)
        while bound.depends_on(self.discrete) and bound not in self._slopes:
            varying = [each for each in bound.operands if each.depends_on(self.discrete)]
            is_guard = bound.op in (Op.OTHER, Op.COPY, Op.SELECT, Op.EXTREME)
            if not (is_guard and len(varying) == 1 and varying[0].shape == bound.shape):
                break
            (bound,) = varying
        return self._weights(bound, shape)

    def _differences(self, bound: Node, shape: tuple[int, ...]) -> csr_array | None:
        """What a step in each scalar integer site adds to a bound that has no graph."""
        model = self.model
        values = {name: model.host.example().statements[name].value for name in model.sites}
        found = np.zeros((bound.size, self.elements.size))
        for name in bound.inputs & self.elements.slices.keys():
            if model.sites[name].size == 1:
                low = max(ends_of(model, name)[0].item(), 0.0)
                before, after = (
                    model.be.to_numpy(model.get(values | {name: 0 * values[name] + int(x)}, bound))
                    for x in (low, low + 1)
                )
                found[:, self.elements.slices[name]] = np.reshape(after - before, (-1, 1))
        return broadcast_rows(csr_array(found), bound, shape) if found.any() else None

    def _read_term(self, term: Term) -> None:
        """The conditions in a `factor` or an observed `Delta`, and what an observation measures."""
        model = self.model
        factor = model.factors[term.site]
        if factor.family is not Family.DELTA and factor.value.size:
            self.nonlinear += [term] if self._measures_unevenly(factor) else []
            return
        conditions = [
            each for each in requirements(model.be, term.node) if each[0].depends_on(self.discrete)
        ]
        live = live_elements(model.be, [term.node], self.discrete) if conditions else {}
        nonlinear = [term.node] if _looks_up_zeros(model, term.node) else []
        for condition, wanted in conditions:
            tie = self._linear(condition, wanted, live)
            if tie is None:
                nonlinear += [condition] if self._joins(condition) else []
            elif tie.weights.nnz:
                self.hard.append(tie._replace(statement=term.site))
        self.nonlinear += [term] if nonlinear or model.opaque else []
        self.conditions += [(term.site, node) for node in nonlinear]
        # Without a graph, a `factor` may be anything, but an observed `Delta` is still hard.
        if model.opaque and factor.family is Family.DELTA:
            self.conditions.append((term.site, term.node))

    def _measures_unevenly(self, factor: Factor) -> bool:
        """Whether data may pin down a function of discrete sites that trades of units change."""
        mean = factor.parameters.get("loc") if factor.observed else None
        if mean is None or not mean.inputs or not mean.inputs <= set(self.discrete):
            return False
        if mean not in self._slopes:
            return True
        sizes = abs(_masked(self._slopes[mean], np.ones(mean.size)))
        scale = self.model.known(factor.parameters["scale"])
        if scale is None or not sizes.nnz or np.median(sizes.data) < _SHARP * scale.min():
            return False
        largest = np.repeat(sizes.max(axis=1).toarray().reshape(-1), np.diff(sizes.indptr))
        return not np.allclose(sizes.data, largest, atol=0)

    def _joins(self, node: Node) -> bool:
        """Whether some element of a node depends on several discrete elements."""
        return bool((self.widths(node, self.discrete) > 1).any())

    def _linear(self, condition: Node, wanted: bool, live: dict[Node, np.ndarray]) -> Tie | None:
        weights = self._difference(condition)
        if weights is None or (
            condition.op is not Op.LESS and wanted != (condition.op is Op.EQUAL)
        ):
            return None
        relation = Relation.NOT_POSITIVE if condition.op is Op.LESS else Relation.ZERO
        sign = 1 if wanted else -1
        node = self._minus(*condition.operands[::sign])
        holds = graph.elementwise("tie", partial(operator.eq, wanted), condition)
        return Tie(node, _masked(sign * weights, live[condition]), relation, condition=holds)


def _masked(weights: csr_array, live: np.ndarray) -> csr_array:
    found = csr_array(diags_array(1.0 * live) @ weights)
    found.eliminate_zeros()
    found.sort_indices()
    return found


def _are_equal(model: Model, first: Node, second: Node, shape: tuple[int, ...]) -> np.ndarray:
    values = [model.known(node) for node in (first, second)]
    equal = first is second if any(x is None for x in values) else values[0] == values[1]
    return np.broadcast_to(equal, shape).reshape(-1)


def _looks_up_zeros(model: Model, output: Node) -> bool:
    """Whether a log density picks from a table that holds -inf, or takes the log of a picked 0."""

    def picks(node: Node, value: float) -> bool:
        tables = (model.known(without_copies(operand)) for operand in node.operands)
        return any(table is not None and (table == value).any() for table in tables)

    for node in graph.ancestry([output]):
        if node.op is Op.MOVE and node.inputs and picks(node, -math.inf):
            return True
        source = without_copies(node.operands[0]) if node.op is Op.LOG else node
        if node.op is Op.LOG and source.op in (Op.MOVE, Op.SELECT) and picks(source, 0):
            return True
    return False
