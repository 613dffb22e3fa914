"""Priors, and the terms from which a linear predictor is summed.

A term takes the program and the unit of the predictor, and returns a value for each row.
"""

import math

import numpy as np

from tests.calibration.laws import Law
from tests.calibration.program import Axis


def noise_scale(m, name, unit):
    """A scale near `unit`. It stays clear of 0, where labels would have many separate modes."""
    return _scale(m, name, unit, "LogNormal", "precision", "variance", "Uniform")


def effect_scale(m, name, unit):
    priors = "HalfNormal", "HalfNormal", "Exponential", "LogNormal", "precision", "Uniform"
    return _scale(m, name, 0.6 * unit, *priors)


def _scale(m, name, unit, *priors):
    prior = m.choose(name, *priors)
    law, power = {
        "HalfNormal": (Law("HalfNormal", unit), 1),
        "Exponential": (Law("Exponential", 1.5 / unit), 1),
        "LogNormal": (Law("LogNormal", math.log(unit), 0.35), 1),
        "Uniform": (Law("Uniform", 0.5 * unit, 1.5 * unit), 1),
        "precision": (Law("Gamma", 3.0, 2.5 * unit**2), -0.5),
        "variance": (Law("InverseGamma", 3.0, 2.5 * unit**2), 0.5),
    }[prior]
    value = m.sample(name, law)
    return value if power == 1 else value**power


def location_family(m, label):
    """A function from a location and a scale to a law, which is most often normal."""
    family = m.choose(label, *["Normal"] * 5, "StudentT", "Laplace", "FalseNormal")
    shape = (5.0,) if family == "StudentT" else ()
    return lambda loc, scale: Law(family, *shape, loc, scale)


def independent(m, name, law, size):
    """Independent elements of one law, in any of the ways to write them."""
    spelling = m.choose(f"{name} in", "plate", "plate", "event", "loop")
    if spelling == "loop":
        return m.join([m.sample(f"{name}_{k}", law) for k in range(size)])
    return m.sample(name, law, Axis(f"{name}_axis", size, as_event=spelling == "event"))


def grouping(m, size):
    """A group for each row. Groups are unequal, and some may be empty."""
    shares = m.rng.dirichlet(np.full(size, 2.0))
    return m.by_row(m.rng.choice(size, m.rows.size, p=shares))


def covariates(m, size):
    """Correlated columns off centre, in the program's unit."""
    shared = m.rng.normal(0.3, 0.5, (m.rows.size, 1))
    return m.by_row(m.unit * (shared + m.rng.normal(0, 0.7, (m.rows.size, size))))


def regression(m, unit):
    law = location_family(m, "beta")(0.0, 0.5 * unit / m.unit)
    return m.dot(covariates(m, 3), independent(m, "beta", law, 3))


def selection(m, unit):
    if m.choose("gates", "Bernoulli", "TruncatedBernoulli") == "Bernoulli":
        gates = m.sample("gates", Law("Bernoulli", 0.4), Axis("columns", 4))
    else:
        law = Law("TruncatedBernoulli", m.constant(np.linspace(-1, 0.5, 4)), 0, 2)
        gates = m.spread(m.sample("gates", law))
    slab = independent(m, "slab", Law("Normal", 0.0, 0.6 * unit / m.unit), 4)
    return m.dot(covariates(m, 4), gates * slab)


def effects(m, unit, name="u", size=6):
    scale = effect_scale(m, f"{name}_scale", unit)
    family = location_family(m, name)
    if m.choose(f"{name} is", "centred", "centred", "standardised") == "centred":
        values = independent(m, name, family(0.0, scale), size)
    else:
        values = scale * independent(m, name, family(0.0, 1.0), size)
    return m.take(values, grouping(m, size))


def crossed(m, unit):
    return effects(m, unit, "rater", 4) + effects(m, unit, "item", 7)


def nested(m, unit):
    outer = Law("Normal", 0.0, effect_scale(m, "school_scale", unit))
    schools = m.sample("school", outer, Axis("schools", 3))
    means = m.take(schools, m.constant(np.array([0, 2, 1, 0, 0, 2, 1, 2])))
    scale = effect_scale(m, "class_scale", unit)
    if m.choose("class spread", "fixed", "fixed", "by school effect") != "fixed":
        scale = scale * (0.5 + m.sigmoid(3 * means / unit))
    classes = m.sample("class", location_family(m, "class")(means, scale), Axis("classes", 8))
    return m.take(classes, grouping(m, 8))


def vector_effects(m, unit):
    level = effect_scale(m, "level_scale", unit)
    slope = noise_scale(m, "slope_scale", 0.4 * unit / m.unit)
    rho = m.sample("rho", Law("Uniform", -0.8, 0.8))
    top = m.xp.stack([level, 0 * level], axis=-1)
    bottom = m.xp.stack([rho * slope, (1 - rho**2) ** 0.5 * slope], axis=-1)
    law = Law("MultivariateNormal", m.constant(np.zeros(2)), m.xp.stack([top, bottom], axis=-2))
    lines = m.take(m.sample("line", law, Axis("subjects", 5)), grouping(m, 5))
    return lines[..., 0] + lines[..., 1] * covariates(m, 1)[:, 0]


def bounded_effects(m, unit):
    """Effects whose support depends on another site."""
    width = m.sample("bound", Law("Uniform", 0.5 * unit, 2 * unit))
    values = m.sample("bounded", Law("Uniform", -width, width), Axis("plots", 4))
    return m.take(values, grouping(m, 4))


def autoregression(m, unit):
    """The step of a state-space chain, as a function from a state to the law of the next."""
    scale = effect_scale(m, "step_scale", unit)
    dynamics = m.choose("dynamics", "walk", "AR(1)", "AR(1)", "non-linear", "scale by state")
    if dynamics == "walk":
        return lambda x: Law("Normal", x, 0.6 * scale)
    phi = m.sample("phi", Law("Uniform", -0.5, 0.9))
    if dynamics == "non-linear":
        return lambda x: Law("Normal", phi * unit * m.xp.tanh(2 * x / unit), scale)
    if dynamics == "scale by state":
        return lambda x: Law("Normal", phi * x, scale * (0.5 + m.sigmoid(3 * x / unit)))
    return lambda x: Law("Normal", phi * x, scale)


def transitions(m, size):
    """The step of a finite Markov chain, as a function from a state to the law of the next."""
    kind = m.choose("transitions", "Dirichlet", "fixed", "some forbidden")
    if kind == "Dirichlet":
        law = Law("Dirichlet", m.constant(1.5 + 3 * np.eye(size)))
        matrix = m.sample("transition", law, Axis("origins", size))
        return lambda z: Law("Categorical", m.take(matrix, z))
    table = m.rng.dirichlet(np.full(size, 4.0), size)
    if kind == "some forbidden":
        table[0] = np.append(np.full(size - 1, 1 / (size - 1)), 0)
    return lambda z: Law("Categorical", m.look_up(table, z))


def class_means(m, unit, size):
    """Means whose priors keep the classes in order."""
    law = Law("Normal", m.constant(unit * np.linspace(-1, 1, size)), 0.25 * unit)
    return m.sample("means", law, Axis("components", size))


def trend(m, unit):
    """A state-space chain that the rows see through their times."""
    spelling = m.choose("trend in", "scan", "loop", "cumsum")
    if spelling == "cumsum":
        law = Law("Normal", 0.0, effect_scale(m, "step_scale", 0.6 * unit))
        path = m.xp.cumulative_sum(m.sample("steps", law, Axis("times", 6)), axis=-1)
    else:
        law = autoregression(m, unit)
        first = m.sample("start", Law("Normal", 0.0, 0.5 * unit))
        path = m.chain(lambda x: m.sample("state", law(x)), first, 6, spelling == "scan")
    return m.take(path, grouping(m, 6))


def regimes(m, unit):
    """A finite Markov chain that the rows see through their times."""
    scan = m.choose("regimes in", "scan", "loop") == "scan"
    law = transitions(m, 3)
    first = m.sample("first_regime", Law("Categorical", m.constant(np.array([0.5, 0.3, 0.2]))))
    path = m.chain(lambda z: m.sample("regime", law(z)), first, 6, scan)
    return m.take(class_means(m, 0.7 * unit, 3), m.take(path, grouping(m, 6)))


def mixture(m, unit):
    size = m.choose("classes", 2, 3)
    weights = m.sample("weights", Law("Dirichlet", m.constant(np.full(size, 3.0))))
    means = class_means(m, unit, size)
    if m.choose("labels on", "rows", "rows", "groups") == "rows":
        return m.take(means, m.sample("label", Law("Categorical", weights), m.rows))
    labels = m.sample("label", Law("Categorical", weights), Axis("clusters", 8))
    if m.choose("neighbours", "free", "free", "attract") == "attract":
        agree = 1.0 * (labels[..., 1:] == labels[..., :-1])
        m.observe("bond", Law("BernoulliLogits", 1.5 * agree - 0.5), Axis("bonds", 7), "factor")
    return m.take(means, m.take(labels, grouping(m, 8)))


def outliers(m, unit):
    share = m.sample("share", Law("Beta", 2.0, 5.0))
    return 1.5 * unit * m.sample("outlier", Law("Bernoulli", share), m.rows)


# Terms of one group would share the names of their sites, so a predictor takes at most one of each.
TERMS = (
    (regression, regression, selection),
    (effects, effects, crossed, nested, vector_effects, bounded_effects, trend),
    (mixture, mixture, regimes, outliers),
)
