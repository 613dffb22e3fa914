"""The kinds of latent site, told apart by their supports."""

import math
from enum import Enum, auto
from typing import Any, NamedTuple

from exactdraw.backend import Shape
from exactdraw.model import refusals
from exactdraw.model.families import Family
from exactdraw.model.host import Host, Statement


class Kind(Enum):
    REAL = auto()
    BOUNDED = auto()
    """Continuous elements, each in an interval or on a half-line."""
    ANGLE = auto()
    SIMPLEX = auto()
    JOINT = auto()
    """Continuous elements under any other common constraint, such as an ordered vector."""
    COINS = auto()
    SUBSET = auto()
    """Coins with bounds on their count."""
    INTEGER = auto()
    COUNTS = auto()
    """Counts with bounds on their sum, such as those of a Multinomial."""
    ONE_HOT = auto()


SCALAR = (Kind.REAL, Kind.BOUNDED, Kind.ANGLE)
CONTINUOUS = (*SCALAR, Kind.SIMPLEX, Kind.JOINT)
BINARY = (Kind.COINS, Kind.SUBSET)


class Site(NamedTuple):
    """What stays the same about a latent site from run to run."""

    kind: Kind
    shape: Shape
    dtype: Any
    free_shape: Shape
    """The shape of its coordinates: the unconstrained values, or the class of each one-hot row."""
    unit: int = 1
    """How many consecutive elements share one constraint."""
    bijection: Any = None
    """The host's transform onto a `JOINT` support."""
    groups: Any = None
    """For a `SUBSET` with a bound for each group, the group of each coin."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def free_size(self) -> int:
        return math.prod(self.free_shape)


def innermost(constraint: Any) -> Any:
    """A constraint without the wrappers that join its elements into events."""
    while hasattr(constraint, "reinterpreted_batch_ndims"):
        constraint = constraint.base_constraint
    return constraint


def is_a(constraint: Any, host: Host, name: str) -> bool:
    """Whether `constraint` is the one that the host calls `name`."""
    return type(constraint) is type(getattr(host.constraints, name, None))


def classify(host: Host, name: str, statement: Statement) -> Site:
    """Describe a latent site, or refuse one that no update can sample."""
    support = innermost(statement.support)
    kind = _kind(host, statement, support)
    if kind is None:
        raise refusals.unsupported(name, statement.law)
    shape = tuple(statement.value.shape)
    site = Site(kind, shape, statement.value.dtype, shape)
    if kind is Kind.SUBSET:
        return site._replace(groups=getattr(support, "groups", None))
    if kind is Kind.ONE_HOT:
        return site._replace(free_shape=shape[:-1], unit=shape[-1])
    if kind is Kind.SIMPLEX:
        return site._replace(free_shape=(*shape[:-1], shape[-1] - 1), unit=shape[-1])
    if kind is Kind.JOINT:
        try:
            bijection = host.biject_to(support)
        except NotImplementedError:
            raise refusals.unsupported(name, statement.law) from None
        free_shape = tuple(bijection.inverse_shape(shape))
        unit = math.prod(shape[len(shape) - support.event_dim :])
        return site._replace(free_shape=free_shape, unit=unit, bijection=bijection)
    return site


def _kind(host: Host, statement: Statement, support: Any) -> Kind | None:
    if statement.family is Family.DELTA:
        return None
    if statement.family is Family.VON_MISES or support is getattr(host.constraints, "circular", 0):
        return Kind.ANGLE
    if not support.is_discrete:
        if support.event_dim:
            return Kind.SIMPLEX if is_a(support, host, "simplex") else Kind.JOINT
        return Kind.REAL if is_a(support, host, "real") else Kind.BOUNDED
    if is_a(support, host, "boolean"):
        return Kind.COINS
    if is_a(support, host, "one_hot"):
        return Kind.ONE_HOT
    if hasattr(support, "at_least") and not hasattr(support, "lower_bound"):
        return Kind.SUBSET
    if hasattr(support, "at_least") or isinstance(support, host.constraints.multinomial):
        return Kind.COUNTS
    return None if support.event_dim else Kind.INTEGER
