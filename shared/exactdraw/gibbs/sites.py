"""What the samplers need to know about a `sample` statement, read alike from either host."""

from enum import Enum, auto
from typing import Any, NamedTuple

from exactdraw.backend import Array, Backend, Shape

Field = tuple[str, str]
"""What is wanted and of which site, such as ("log_prob", "theta")."""


class Statement(NamedTuple):
    """One executed `sample` statement."""

    value: Array
    observed: bool
    log_prob: Array
    """With the handlers' scale and mask applied."""
    law: Any
    """The host's distribution, without wrappers that only reshape or mask it."""
    weight: Array
    """Scale times mask, in a shape that broadcasts with `value`."""


class Kind(Enum):
    REAL = auto()
    BOUNDED = auto()
    """Continuous elements, each in an interval or on a half-line."""
    JOINT = auto()
    """Continuous elements under one constraint, such as a simplex."""
    COINS = auto()
    SUBSET = auto()
    INTEGER = auto()
    ONE_HOT = auto()


SCALAR = (Kind.REAL, Kind.BOUNDED)
CONTINUOUS = (*SCALAR, Kind.JOINT)
BINARY = (Kind.COINS, Kind.SUBSET)

_LOCATION_SCALE = {"Normal", "StudentT", "Cauchy", "Laplace", "Logistic", "Gumbel", "LogNormal"}


class Site(NamedTuple):
    """What stays the same about a latent site from run to run."""

    kind: Kind
    shape: Shape
    dtype: Any
    free_shape: Shape
    """The shape on the unconstrained scale."""


def support_of(law: Any) -> Any:
    """The support, without the wrapper that joins its elements into events."""
    support = law.support
    while type(support).__name__.startswith("_Independent"):
        support = support.base_constraint
    return support


def has_fixed_support(law: Any) -> bool:
    """Whether the whole family shares one support, which no parameter can then move."""
    return type(law).support is law.support


def classify(name: str, statement: Statement, biject_to: Any) -> Site:
    """Describe a latent site, or refuse one that no move can sample."""
    support, value = support_of(statement.law), statement.value
    kind, shape = _kind(statement.law, support), tuple(value.shape)
    if kind is None:
        raise ValueError(
            f"Site {name!r} is a latent {type(statement.law).__name__}, which exactdraw cannot "
            "sample. Observe it, or write it in terms of other distributions."
        )
    # The statement's arrays are good for their shapes only, and an interval's map would use them.
    free_shape = biject_to(support).inverse_shape(shape) if kind is Kind.JOINT else shape
    return Site(kind, shape, value.dtype, tuple(free_shape))


def _kind(law: Any, support: Any) -> Kind | None:
    family, label = type(law).__name__, type(support).__name__
    if family == "Delta":
        return None
    if not support.is_discrete:
        return Kind.REAL if label == "_Real" else Kind.JOINT if support.event_dim else Kind.BOUNDED
    if hasattr(support, "at_least"):
        return Kind.SUBSET
    if family.startswith("Bernoulli"):
        return Kind.COINS
    if label == "_OneHot":
        return Kind.ONE_HOT
    return None if support.event_dim else Kind.INTEGER


def read_density(be: Backend, statement: Statement) -> dict[str, Array]:
    """The site's terms in the log density."""
    fields = {"log_prob": statement.log_prob}
    support = support_of(statement.law)
    # A host's `log_prob` need not be -inf outside the support, which other sites may move.
    if type(support).__name__ not in ("_Real", "_Dependent", "_DependentProperty"):
        inside = be.asarray(support.check(statement.value))
        inside = be.xp.reshape(inside, (*inside.shape, *(1,) * support.event_dim))
        if statement.observed:
            inside = inside | (statement.weight == 0)
        fields["inside"] = be.xp.log(be.xp.astype(inside, statement.log_prob.dtype))
    return fields


def read_continuous(statement: Statement, free: Array, biject_to: Any) -> dict[str, Array]:
    """The maps to and from the unconstrained scale, and the prior's location and scale there."""
    law = statement.law
    bijection = biject_to(support_of(law))
    constrained = bijection(free)
    fields = {
        "unconstrained": bijection.inv(statement.value),
        "constrained": constrained,
        "log_jacobian": bijection.log_abs_det_jacobian(free, constrained),
    }
    if type(law).__name__ in _LOCATION_SCALE:
        fields |= {"loc": law.loc, "scale": law.scale}
    return fields


def read_bounds(statement: Statement) -> dict[str, Any]:
    support = support_of(statement.law)
    boolean = type(support).__name__ == "_Boolean"
    return {
        "low": getattr(support, "lower_bound", 0 if boolean else -float("inf")),
        "high": getattr(support, "upper_bound", 1 if boolean else float("inf")),
    }


def read_coins(be: Backend, statement: Statement) -> dict[str, Any]:
    """The prior as log odds, and as bounds on the count if it has them."""
    xp, support = be.xp, support_of(statement.law)
    logits = be.as_float(statement.law.logits)
    logits = xp.where(statement.weight == 0, 0.0, logits) * statement.weight
    if not hasattr(support, "at_least"):
        return {"logits": logits}
    if support.active is not None:
        logits = xp.where(support.active, logits, -xp.inf)
    return {"logits": logits, "at_least": support.at_least, "at_most": support.at_most}
