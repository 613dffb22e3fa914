"""What an adapter supplies so that the core can read a model."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeVar

from exactdraw.backend import Array, Backend, Key
from exactdraw.model.families import Family
from exactdraw.tracing.graph import Node

Values = dict[str, Array]
"""The value of every latent site, on the constrained scale. An update may add other entries."""
Field = tuple[str, str]
"""What is wanted and of which site, such as ("log_prob", "theta")."""
Function = TypeVar("Function", bound=Callable[..., Any])


class Statement(NamedTuple):
    """One executed `sample` statement."""

    value: Array
    observed: bool
    log_prob: Array
    """With the handlers' scale and mask applied."""
    unscaled_log_prob: Array
    """With the mask alone."""
    law: Any
    """The host's distribution, without wrappers that only reshape or mask it."""
    support: Any
    """That of the law, which may compute it, and so cannot be asked once a trace has ended."""
    family: Family | None
    weight: Array
    """Scale times mask, in a shape that broadcasts with `value`."""


class Run(NamedTuple):
    """One execution of a model."""

    statements: dict[str, Statement]
    deterministic: dict[str, Array]
    plates: dict[str, dict[int, str]]
    """For each site, the name of the plate along some of its axes, counted from the right."""


class Simulation(NamedTuple):
    """The latent values that a real run of the model chose, and what it made of them."""

    values: Values
    log_densities: Values
    """The total of each statement, which is -inf if its value is outside its support."""


class Host(Protocol):
    """A model with its arguments."""

    be: Backend
    constraints: Any
    """The host's module of constraints."""
    index_dtype: Any
    runs_in_python: bool
    """Whether Python sees the values in a run, so that an opaque model cannot be compiled."""
    call_cost: int
    """The fixed cost of evaluating a density, in elements that could be computed in that time."""

    def example(self) -> Run:
        """A run that is read only for its sites, shapes and dtypes."""

    def run(self, values: Values) -> Run:
        """The run in which the latent sites take these values."""

    def simulate(self, key: Key, given: Values, moderate: Collection[str]) -> Simulation:
        """A run that draws each site not `given` from its prior, in order.

        A continuous site in `moderate` is drawn near 0 on the unconstrained scale instead.
        """

    def trace(self, fn: Callable[[Values], dict[Field, Any]], example: Values) -> dict[Field, Node]:
        """The graph of `fn`. Raises `UntraceableError` if no graph can stand for it."""

    def compile(self, fn: Function) -> Function:
        """Speed up a function of trees of arrays, whose shapes are the same in every call."""

    def can_differentiate(self, fn: Callable[..., Array], first: Values, second: Values) -> bool:
        """Whether a scalar `fn` has a gradient in its first argument, for arrays of the example."""

    def unvalidated(self) -> AbstractContextManager[Any]:
        """A block in which distributions do not raise for the values that they are given."""

    def biject_to(self, support: Any) -> Any:
        """The host's transform from unconstrained arrays to `support`."""

    def zero(self, like: Array) -> Array:
        """A concrete scalar zero like an array of the example."""

    def argument(self, x: Any, like: Array) -> Array:
        """A NumPy array in the dtype of `like`, as a compiled function takes it fastest."""

    def seed(self, key: Key) -> int:
        """A seed for NumPy, from a concrete key."""


class UntraceableError(RuntimeError):
    """The model does something that a graph of array operations would miss."""
