"""A user's model, traced once, as functions of its latent values."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeVar

from exactdraw.backend import Array, Backend, Key
from exactdraw.gibbs import edges, refusals, sites
from exactdraw.gibbs.sites import BINARY, CONTINUOUS, Field, Kind, Statement
from exactdraw.tracing.graph import Node, Program, fixed_parts

Values = dict[str, Array]
"""The value of every latent site, on the constrained scale."""
Fn = TypeVar("Fn", bound=Callable[..., Any])

# Evaluations are batched while their arrays together hold no more elements than this.
_BATCH_ELEMENTS = 200_000


class Run(NamedTuple):
    """One execution of a model."""

    statements: dict[str, Statement]
    deterministic: dict[str, Array]


class Host(Protocol):
    """A model with its arguments, as an adapter presents it."""

    be: Any
    biject_to: Any
    trials_at_once: int
    """How many Metropolis trials repay making together, though most may be thrown away."""
    traceable: bool
    """False if the model needs Python to see its values, and so runs anew for each evaluation."""

    def example(self) -> Run:
        """A run that is read only for its sites, shapes and dtypes."""

    def zero(self, like: Array) -> Array:
        """A concrete scalar zero like an array of the example."""

    def run(self, values: Values) -> Run:
        """The run in which the latent sites take these values."""

    def trace(
        self, fn: Callable[[dict[Any, Array]], dict[Field, Any]], inputs: dict[Any, Array]
    ) -> dict[Field, Node]:
        """The graph of `fn`. The values of `inputs` do not matter."""

    def draw(self, key: Key, law: Any, shape: tuple[int, ...]) -> Array:
        """Independent draws from a host distribution that fill `shape`."""

    def compile(self, fn: Fn) -> Fn:
        """Speed up a function without loops or branches, whose varying inputs are its arguments."""


class Model:
    """The latent `sites` in the order of their statements, and a graph of every `Field`."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.be: Backend = host.be
        example = host.example()
        self._structure = _structure(example)
        latent = {name: s for name, s in example.statements.items() if not s.observed}
        if not latent:
            raise ValueError("The model has no latent site, so there is nothing to sample.")
        self.sites = {name: sites.classify(name, s, host.biject_to) for name, s in latent.items()}
        self._fixed_supports = {
            name for name, s in example.statements.items() if sites.has_fixed_support(s.law)
        }
        self.deterministic = tuple(example.deterministic)
        self.like = host.zero(_widest_term(self.be, example))
        """A zero in the dtype and on the device of the computation."""
        self._free: dict[Any, Array] = {
            ("free", name): self.be.xp.broadcast_to(host.zero(latent[name].value), site.free_shape)
            for name, site in self.sites.items()
            if site.kind in CONTINUOUS
        }
        self.edged = [name for name, s in latent.items() if edges.has_edges(s.law)]
        for name in self.edged:
            self._free[edges.depth_key(name)] = self._free["free", name]
        values = {name: statement.value for name, statement in latent.items()}
        self.nodes = host.trace(self._read, {**values, **self._free})
        for name, site in self.sites.items():
            if site.kind in CONTINUOUS and name in self.parents(name, "low", "high"):
                raise refusals.own_support(name)
        self._program = cache(lambda fields: Program([self.nodes[field] for field in fields]))

    def _read(self, inputs: dict[Any, Array]) -> dict[Field, Any]:
        run = self.host.run({name: inputs[name] for name in self.sites})
        changed = {name for name, *_ in self._structure ^ _structure(run)}
        if changed:
            raise refusals.changing_structure(changed)
        fields = {("deterministic", name): x for name, x in run.deterministic.items()}
        for name, statement in run.statements.items():
            found = sites.read_density(self.be, statement)
            if name in self.sites:
                found |= sites.read_bounds(statement)
                if self.sites[name].kind in BINARY:
                    found |= sites.read_coins(self.be, statement)
                elif self.sites[name].kind in CONTINUOUS:
                    free = inputs["free", name]
                    clipped = edges.clip(self.be, statement, free)
                    found |= sites.read_continuous(statement, clipped, self.host.biject_to)
                    depth = inputs.get(edges.depth_key(name))
                    found = edges.extend(self.be, statement, free, depth, found)
            fields |= {(what, name): x for what, x in found.items()}
        return fields

    def get(self, inputs: Mapping[Any, Array], *fields: Field) -> list[Array]:
        """Compute some fields, and nothing else."""
        return self.run(self._program(fields), inputs)

    def run(self, program: Program, inputs: Mapping[Any, Array]) -> list[Array]:
        return program({**self._free, **inputs})

    def parents(self, name: str, *whats: str) -> set[str]:
        """The latent sites on which these fields of a site depend."""
        nodes = [self.nodes[what, name] for what in whats if (what, name) in self.nodes]
        return {key for node in nodes for key in node.inputs if key in self.sites}

    def support_parents(self, name: str) -> set[str]:
        """The other latent sites on which the support of a site depends."""
        return set() if name in self._fixed_supports else self.parents(name, "inside") - {name}

    def terms(self, names: Collection[str], without: Collection[Field] = ()) -> list[Field]:
        """The terms of the log density that depend on some sites."""
        return [
            field
            for field, node in self.nodes.items()
            if field[0] in ("log_prob", "inside")
            and field not in without
            and not node.inputs.isdisjoint(names)
        ]

    def precomputer(self, changing: Collection[str]) -> Callable[[Values], Values]:
        """A function for the work on the other sites, to do once and add to the values."""
        parts = fixed_parts([self.nodes[field] for field in self.terms(changing)], changing)
        program = Program(parts)

        def precompute(values: Values) -> Values:
            return dict(zip([part.key for part in parts], program(values), strict=True))

        return self.host.compile(precompute) if parts else precompute

    def constrain(self, values: Values, name: str, free: Array) -> tuple[Array, Array]:
        """A site's value from its unconstrained one, and the log Jacobian."""
        if self.sites[name].kind is Kind.REAL:
            return free, self.zeros(*free.shape)
        inputs: dict[Any, Array] = {("free", name): free}
        inputs |= values
        value, log_jacobian = self.get(inputs, ("constrained", name), ("log_jacobian", name))
        return value, log_jacobian

    def unconstrain(self, values: Values, name: str) -> Array:
        if self.sites[name].kind is Kind.REAL:
            return values[name]
        return self.get(values, ("unconstrained", name))[0]

    def depths(self, key: Key, names: Collection[str]) -> Values:
        """Fresh random inputs for `unconstrain` on sites that have `edges`."""
        be, found = self.be, {}
        for name, here in zip(names, be.split(key, len(names)), strict=True):
            like = self._free["free", name]
            found[edges.depth_key(name)] = -be.xp.log(be.uniform(here, like.shape, like))
        return found

    def derived(self, values: Values) -> Values:
        """The deterministic sites."""
        found = self.get(values, *(("deterministic", name) for name in self.deterministic))
        return dict(zip(self.deterministic, found, strict=True))

    def total(self, values: Values, terms: Sequence[Field]) -> Array:
        """The sum of some terms."""
        return sum((self.be.xp.sum(x) for x in self.get(values, *terms)), self.like)

    def size(self, name: str) -> int:
        return math.prod(self.sites[name].shape)

    def batch_size(self, work: int) -> int:
        """How many evaluations of this cost are worth making at once."""
        return max(_BATCH_ELEMENTS // max(work, 1), 1) if self.host.traceable else 1

    def map(self, fn: Callable[[Array], Array], xs: Array, work: int) -> Array:
        """`fn` over the leading axis of `xs`, at once unless that takes too much memory."""
        if xs.shape[0] == 1:
            return fn(xs[0])[None]
        if self.host.traceable and (xs.shape[0] <= 8 or xs.shape[0] <= self.batch_size(work)):
            return self.be.vmap(fn)(xs)
        return self.be.scan(lambda _, x: (None, fn(x)), None, xs)[1]

    def zeros(self, *shape: int) -> Array:
        return self.be.xp.broadcast_to(self.like, shape)

    def identity(self, size: int) -> Array:
        return self.be.asarray(self.be.xp.eye(size), self.like)

    def arange(self, size: int) -> Array:
        return self.be.asarray(self.be.xp.arange(size), self.like, dtype=int)


def _structure(run: Run) -> set[tuple[str, bool, tuple[int, ...]]]:
    return {(name, s.observed, tuple(s.value.shape)) for name, s in run.statements.items()}


def _widest_term(be: Backend, run: Run) -> Array:
    terms = [statement.log_prob for statement in run.statements.values()]
    return max(terms, key=lambda term: be.xp.finfo(term.dtype).bits)
