"""Starting values at which the model's density is positive."""

from collections.abc import Collection, Mapping
from typing import Any

from exactdraw.backend import Array, Key
from exactdraw.gibbs.lanes import Lanes
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.sites import CONTINUOUS, SCALAR, Kind

_ATTEMPTS = 300
_ATTEMPTS_ON_HINTS = 20


def check_given(model: Model, given: Mapping[str, Any]) -> Values:
    """A user's starting values as arrays of the sites' dtypes."""
    values = {}
    for name, value in given.items():
        if name in model.deterministic:
            continue
        if name not in model.sites:
            raise ValueError(
                f"A starting value is given for {name!r}, but the latent sites are "
                f"{list(model.sites)}."
            )
        site = model.sites[name]
        values[name] = model.be.asarray(value, model.like, dtype=site.dtype)
        if tuple(values[name].shape) != site.shape:
            raise ValueError(
                f"The starting value of {name!r} has shape {tuple(values[name].shape)}, but the "
                f"site has shape {site.shape}."
            )
    return values


def search(model: Model, key: Key, given: Values, fixed: Collection[str]) -> Values:
    """Values for every site. Those `given` are tried first, and the `fixed` ones never change.

    Continuous sites start near 0 on the unconstrained scale and range wider with each attempt.
    In a plate only the elements at fault are redrawn, as all may never be right at once.
    """
    be, xp = model.be, model.be.xp
    plates = {
        name: lanes
        for name, site in model.sites.items()
        if site.kind in (*SCALAR, Kind.COINS, Kind.INTEGER)
        and (lanes := Lanes(model, [name])).independent
        and lanes.count > 1
    }

    def attempt(state: tuple[Array, Key, Values, Array]) -> tuple[Array, Key, Values, Array]:
        tries, key, values, _ = state
        key, *keys = be.split(key, len(model.sites) + 1)
        for name, site_key in zip(model.sites, keys, strict=True):
            if name in fixed:
                continue
            first = _ATTEMPTS_ON_HINTS if name in given else 0
            redraw = tries >= first
            if name in plates:
                sound = xp.isfinite(plates[name].log_density(values, None))
                redraw = redraw & (~xp.reshape(sound, plates[name].shape) | (tries == first))
            candidate = _candidate(model, site_key, values, name, radius=2 + tries / 10)
            values = {**values, name: xp.where(redraw, candidate, values[name])}
        return tries + 1, key, values, is_valid(model, values)

    blank = {
        name: xp.astype(model.zeros(*site.shape), site.dtype) for name, site in model.sites.items()
    }
    start = (model.like, key, {**blank, **given}, model.like > 0)
    return be.while_loop(lambda state: ~state[3] & (state[0] < _ATTEMPTS), attempt, start)[2]


def _candidate(model: Model, key: Key, values: Values, name: str, radius: Array) -> Array:
    xp, site = model.be.xp, model.sites[name]
    if site.kind in CONTINUOUS:
        free = radius * (2 * model.be.uniform(key, site.free_shape, model.like) - 1)
        return model.constrain(values, name, xp.astype(free, site.dtype))[0]
    law = model.host.run(values).statements[name].law
    return xp.astype(model.host.draw(key, law, site.shape), site.dtype)


def faults(model: Model, values: Values) -> dict[str, Array]:
    """For each site, whether its density is zero or not a number."""
    xp = model.be.xp
    terms = [
        field
        for field, node in model.nodes.items()
        if field[0] == "log_prob" or (field[0] == "inside" and node.inputs)
    ]
    found: dict[str, Array] = {}
    for (_, name), term in zip(terms, model.get(values, *terms), strict=True):
        found[name] = ~xp.all(xp.isfinite(term)) | found.get(name, False)
    return found


def is_valid(model: Model, values: Values) -> Array:
    return ~model.be.xp.any(model.be.xp.stack(list(faults(model, values).values())))


def require_valid(model: Model, faults: Mapping[str, Array], fixed: Collection[str]) -> None:
    """Raise if the values can be read and a site is at fault."""
    names = [name for name, x in faults.items() if model.be.is_concrete(x) and x.any()]
    if names:
        remedy = f"the starting values given for {sorted(fixed)}" if fixed else "its data"
        raise ValueError(
            f"Found no valid starting point: the log density of sites {names} stays infinite or "
            f"NaN. Check the model and {remedy}. Starting values are on the constrained scale."
        )
