"""Normals on the unconstrained scale that stand in for priors which are not normal.

They serve only to standardise effects, so any choice is valid. They are taken from the parameters,
because the curvature of a heavy-tailed or skewed density says little about where its mass is.
"""

from exactdraw.backend import Array
from exactdraw.model.families import Family
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.sites import Kind

_BOUNDED = (
    Family.LOG_NORMAL,
    Family.GAMMA,
    Family.INVERSE_GAMMA,
    Family.EXPONENTIAL,
    Family.HALF,
    Family.BETA,
)


def exists(model: Model, name: str) -> bool:
    """Whether the prior of a site has a stand-in."""
    factor = model.factors[name]
    if model.sites[name].kind is Kind.REAL:
        return {"loc", "scale"} <= factor.parameters.keys()
    return factor.family in _BOUNDED


def location(model: Model, name: str, values: Values) -> Array:
    xp = model.be.xp
    family = model.factors[name].family
    given = _parameters(model, name, values)
    if family is Family.BETA:
        return xp.log(given["concentration1"] / given["concentration0"])
    if family is Family.HALF:
        return xp.log(given["scale"])
    if "rate" not in given:
        return given["loc"]
    log_mean = xp.log(given.get("concentration", 1.0) / given["rate"])
    return -log_mean if family is Family.INVERSE_GAMMA else log_mean


def precision(model: Model, name: str, values: Values) -> Array:
    given = _parameters(model, name, values)
    if "loc" in given:
        return given["scale"] ** -2
    # The log of a gamma with shape a has a variance of about 1 / a + 1 / a^2.
    shapes = [x for key, x in given.items() if key.startswith("concentration")]
    variances = (1 / shape + shape**-2 for shape in shapes or [model.like + 1.5])
    return 1 / sum(variances, model.like)


def _parameters(model: Model, name: str, values: Values) -> Values:
    return {key: model.get(values, node) for key, node in model.factors[name].parameters.items()}
