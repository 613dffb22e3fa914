"""A finished run in the form that ArviZ reads."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from exactdraw.backend import Array
from exactdraw.extras import require
from exactdraw.model.families import Family
from exactdraw.model.host import Host, Statement, Values


def inference_data(
    host: Host,
    samples: Values,
    statistics: Values,
    over_draws: Callable[[Callable[[Values], Any], Values], Any],
    coords: Mapping[str, Any] | None,
    dims: Mapping[str, Sequence[str]] | None,
) -> Any:
    """The posterior, the observed data, their log-likelihoods and the sampler's statistics.

    Args:
        host: the model and the arguments of the run.
        samples: the draws, which start with the axes (chain, draw), as the `statistics` do.
        statistics: of each sweep.
        over_draws: maps a function of one draw over those two axes.
        coords: the labels along each dimension.
        dims: the names of each site's dimensions, where the plates' names will not do.
    """
    require("arviz", extra="arviz")
    import arviz

    example = host.example()
    latent = [name for name, statement in example.statements.items() if not statement.observed]
    observed = [name for name, statement in example.statements.items() if _has_data(statement)]

    def read(values: Values) -> tuple[Values, Values]:
        run = host.run(values)
        missing = {name: x for name, x in run.deterministic.items() if name not in samples}
        return missing, {name: _pointwise(host, run.statements[name]) for name in observed}

    derived: Values = {}
    pointwise: Values = {}
    first = {name: samples[name][0, 0] for name in latent if name in samples}
    if len(first) == len(latent):
        derived, pointwise = over_draws(read, {name: samples[name] for name in latent})
    statements = host.run(first).statements
    groups = {
        "posterior": samples | derived,
        "observed_data": {name: statements[name].value for name in observed},
        "log_likelihood": pointwise,
        "sample_stats": statistics,
    }
    data = {group: _to_numpy(host, arrays) for group, arrays in groups.items() if arrays}
    shapes = {name: x.shape[2:] for name, x in data["posterior"].items()}
    shapes |= {name: x.shape for name, x in data.get("observed_data", {}).items()}
    named = _plate_dimensions(shapes, example.plates) | {
        k: list(v) for k, v in (dims or {}).items()
    }

    # A group whose outcome is certain adds nothing to LOO, but would get an infinite Pareto k.
    coords = dict(coords or {})
    by_group = {}
    for name in filter(lambda name: _has_groups(statements[name]), pointwise):
        terms = data["log_likelihood"][name]
        is_kept = np.count_nonzero(terms.reshape(-1, terms.shape[-1]), axis=0) > 0
        data["log_likelihood"][name] = terms[..., is_kept]
        dimension = f"{name}_group"
        coords[dimension] = np.asarray(coords.get(dimension, range(len(is_kept))))[is_kept]
        by_group[name] = [*named[name][:-1], dimension]

    # A log-likelihood has no axes for an event, and so has only the leading names.
    def convert(group: str) -> Any:
        lead = 0 if group == "observed_data" else 2
        own = {n: named[n][: x.ndim - lead] for n, x in data[group].items() if n in named}
        if group == "log_likelihood":
            own |= by_group
        if arviz.__version__.startswith("0."):  # ArviZ 1 needs Python 3.12, so both are in use.
            return arviz.from_dict(**{group: data[group]}, coords=coords, dims=own)
        return arviz.from_dict({group: data[group]}, coords=coords, dims=own)

    whole = convert("posterior")
    for group in data:
        whole[group] = convert(group)[group]
    return whole


def _has_data(statement: Statement) -> bool:
    """Whether a statement is an observation. A `factor` is observed too, but its value is empty."""
    is_point = statement.family is Family.DELTA
    return statement.observed and 0 not in statement.value.shape and not is_point


def _has_groups(statement: Statement) -> bool:
    return getattr(statement.law.support, "groups", None) is not None


def _pointwise(host: Host, statement: Statement) -> Array:
    """The log-likelihood of each unit that LOO can leave out. For grouped coins that is a group."""
    if not _has_groups(statement):
        return statement.unscaled_log_prob
    terms = statement.law.log_prob_by_group(statement.value)
    return host.be.xp.where(statement.weight != 0, terms, 0.0)


def _to_numpy(host: Host, arrays: Mapping[str, Array]) -> dict[str, np.ndarray]:
    return {name: host.be.to_numpy(host.be.asarray(x)) for name, x in arrays.items()}


def _plate_dimensions(
    shapes: Mapping[str, tuple[int, ...]], plates: Mapping[str, Mapping[int, str]]
) -> dict[str, list[str]]:
    """The plate's name for each axis that has its plate's usual length, and else ArviZ's own."""
    along = {
        (name, axis): (plate, shapes[name][axis])
        for name, own in plates.items()
        for axis, plate in own.items()
        if name in shapes and -axis <= len(shapes[name]) and plate not in shapes
    }
    usual = {
        plate: length for (plate, length), _ in reversed(Counter(along.values()).most_common())
    }
    found = {}
    for name, shape in shapes.items():
        found[name] = [f"{name}_dim_{axis}" for axis in range(len(shape))]
        for axis in range(-len(shape), 0):
            plate, length = along.get((name, axis), ("", 0))
            if plate and length == usual[plate]:
                found[name][axis] = plate
    return found
