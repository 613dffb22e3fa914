"""Each `sample` statement, observed or latent, as a family, parameters, a value and a weight."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array
from exactdraw.model.families import Family
from exactdraw.model.host import Field, Host, Statement
from exactdraw.model.sites import Kind, Site, innermost, is_a
from exactdraw.tracing.graph import Node

_SIDES = {"low": "lower_bound", "high": "upper_bound"}


class Limit(NamedTuple):
    """A condition of positive density: `lesser <= greater` wherever the weight is not 0."""

    lesser: Node
    greater: Node


class Factor(NamedTuple):
    family: Family | None
    observed: bool
    log_prob: Node
    value: Node
    weight: Node
    parameters: dict[str, Node]
    """Those of the family; `at_least` and `at_most`, which bound a sum over the last axis; the
    `logits` of a subset; and the `log_masses` of the counts of a `TruncatedSum` under its base."""
    low: Node | None
    high: Node | None
    """The ends of the support of each element, where it has them."""
    constraints: list[Limit]
    """The constraints on the parameters."""
    mean: Node | None
    """That of a latent count whose support may be long, if its law knows it."""


def read(host: Host, statement: Statement, site: Site | None) -> dict[str, Any]:
    """The arrays that make up the `Factor` of a statement, each under a name of its own."""
    law = statement.law
    fields: dict[str, Any] = {
        "log_prob": statement.log_prob,
        "value": statement.value,
        "weight": statement.weight,
    }
    # First, because reading a parameter that torch computes lazily makes it look like a given one.
    limits = list(_constraints(host, law, statement.weight))
    total = _multinomial_total(host, statement)
    if total is not None:
        fields |= {"parameter at_least": total, "parameter at_most": total}
        sides = (host.be.xp.sum(statement.value, axis=-1)[..., None], total[..., None])
        limits += [sides, sides[::-1]]
    for number, (lesser, greater) in enumerate(limits):
        fields[f"lesser {number}"] = lesser
        fields[f"greater {number}"] = greater
    if site is not None and site.kind is Kind.ANGLE:
        fields |= {"low": -math.pi, "high": math.pi}
    elif statement.family is not Family.DELTA:
        fields |= support_ends(host, innermost(law.support))
    for name in statement.family.parameters if statement.family else ():
        fields[f"parameter {name}"] = getattr(law, name)
    if site is not None and site.kind is Kind.REAL and not (statement.family or law.event_shape):
        # They prove nothing about an unknown class, but they do say roughly where it lies.
        for name in sorted({"loc", "scale"} & vars(law).keys()):
            fields[f"parameter {name}"] = getattr(law, name)
    is_long = "high" not in fields or statement.family is Family.BINOMIAL
    if site is not None and site.kind is Kind.INTEGER and is_long:
        with suppress(NotImplementedError):
            fields["mean"] = law.mean
    if site is not None and site.kind is Kind.SUBSET:
        fields |= {f"parameter {name}": x for name, x in _subset_parameters(host, law).items()}
    if site is not None and site.kind is Kind.COUNTS and total is None:
        fields |= _truncated_sum_fields(host, statement)
    return fields


def assemble(name: str, statement: Statement, nodes: dict[Field, Node]) -> Factor:
    """The factor of statement `name`, from the nodes of what `read` gave."""
    own = {what: node for (what, site), node in nodes.items() if site == name}

    def starting_with(word: str) -> dict[str, Node]:
        return {what.split()[1]: node for what, node in own.items() if what.startswith(f"{word} ")}

    pairs = zip(starting_with("lesser").values(), starting_with("greater").values(), strict=True)
    return Factor(
        statement.family,
        statement.observed,
        own["log_prob"],
        own["value"],
        own["weight"],
        starting_with("parameter"),
        own.get("low"),
        own.get("high"),
        [Limit(*pair) for pair in pairs],
        own.get("mean"),
    )


def support_ends(host: Host, constraint: Any) -> dict[str, Any]:
    """The "low" and the "high" end of each element under a constraint, where it has them."""
    if is_a(constraint, host, "boolean"):
        return {"low": 0, "high": 1}
    if is_a(constraint, host, "simplex"):
        return {"low": 0.0}
    if isinstance(constraint, host.constraints.multinomial):
        return {"low": 0, "high": host.be.asarray(constraint.upper_bound)[..., None]}
    return {
        side: getattr(constraint, end) for side, end in _SIDES.items() if hasattr(constraint, end)
    }


def _constraints(host: Host, law: Any, weight: Array) -> Iterator[tuple[Any, Any]]:
    """Pairs (lesser, greater) that hold the parameters of `law`, shaped to suit its weight."""
    for name, constraint in getattr(law, "arg_constraints", {}).items():
        ends = support_ends(host, innermost(constraint))
        is_given = name in vars(law) or type(getattr(type(law), name, None)) is property
        if not ends or not is_given or getattr(law, name) is None:
            continue
        parameter = host.be.asarray(getattr(law, name))
        rank = parameter.ndim - constraint.event_dim
        for side, end in ends.items():
            extreme = host.be.xp.min if side == "low" else host.be.xp.max
            own_axes = tuple(range(rank, parameter.ndim))
            each = extreme(parameter, axis=own_axes) if own_axes else parameter
            each = each[(..., *(None,) * len(law.event_shape))]
            if _broadcasts(each.shape, weight.shape):
                yield (end, each) if side == "low" else (each, end)
    if hasattr(law, "base_dist") and "base_dist" in vars(law):
        yield from _constraints(host, law.base_dist, weight)


def _broadcasts(*shapes: tuple[int, ...]) -> bool:
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        return False
    return True


def _subset_parameters(host: Host, law: Any) -> dict[str, Any]:
    support = innermost(law.support)
    logits = host.be.as_float(law.logits)
    if support.active is not None:
        logits = host.be.xp.where(support.active, logits, -math.inf)
    return {"logits": logits, "at_least": support.at_least, "at_most": support.at_most}


def _multinomial_total(host: Host, statement: Statement) -> Array | None:
    """The sum that a multinomial support demands, and that the hosts' densities do not check."""
    support = innermost(statement.support)
    if not isinstance(support, host.constraints.multinomial):
        return None
    # To torch, the total of observed counts is a number that they need not reach.
    if statement.observed and isinstance(support.upper_bound, int):
        return None
    return host.be.asarray(support.upper_bound)


def _truncated_sum_fields(host: Host, statement: Statement) -> dict[str, Any]:
    support = innermost(statement.support)
    fields = {"parameter at_least": support.at_least, "parameter at_most": support.at_most}
    value = statement.value
    is_inside = (value >= 0) & (value <= support.upper_bound)
    with host.unvalidated():
        log_masses = statement.law.base.log_prob(host.be.xp.where(is_inside, value, 0))
    if support.active is not None:
        fields["high"] = host.be.xp.where(support.active, support.upper_bound, 0)
        log_masses = host.be.xp.where(support.active, log_masses, 0.0)
    return fields | {"parameter log_masses": log_masses}
