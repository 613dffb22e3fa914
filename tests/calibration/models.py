"""The generator: a response on a linear predictor, a conjugate hierarchy, or a series."""

import numpy as np

from tests.calibration import terms
from tests.calibration.laws import Law
from tests.calibration.program import Axis


def model(m):
    """The model that the program's seed names."""
    structure = m.choose(
        "structure",
        *(measurements, measurements, measurements, measurements, counts, counts),
        *(bounded_normal, occupancy, n_mixture, noisy_or),
        *(gamma_poisson, beta_binomial, dirichlet_categorical),
        *(hidden_markov, hidden_markov, state_space, state_space),
    )
    structure(m)


def record(m, law, name="y", imputable=True):
    """Observes the rows, in any of the ways to write that."""
    spellings = ["plate", "plate", "plate", "event", "factor", "mask", "mask method"]
    if imputable:
        spellings += ["obs_mask", "obs_mask"]
    m.observe(name, law, m.rows, m.choose(f"{name} in", *spellings))


def stray_factor(m, rows):
    """Sometimes adds one factor that spoils a rule. `rows` is free of units, and latent."""
    kind = m.choose("stray", *["none"] * 4, "one row", "total")
    if kind == "none":
        return
    weights = np.eye(m.rows.size)[0] if kind == "one row" else np.full(m.rows.size, 0.2)
    total = m.xp.sum(m.weights(weights) * rows, axis=-1, keepdims=m.copies is not None)
    m.observe("stray", Law("Laplace", total, 0.7), None, "factor")


def predictor(m, unit=1.0, origin=0.0, most=2):
    """An intercept and up to `most` terms, for each row."""
    total = m.sample("intercept", Law("Normal", origin, 0.7 * unit))
    groups = m.rng.choice(3, m.rng.integers(1, most + 1), replace=False, p=[0.25, 0.55, 0.2])
    for group in groups:
        total = total + m.choose("term", *terms.TERMS[group])(m, unit)
    stray_factor(m, (total - origin) / unit)
    return total


def measurements(m):
    mean = predictor(m, m.unit, m.origin)
    scale = terms.noise_scale(m, "noise", m.unit)
    spread = m.choose("spread", *["fixed"] * 4, "by row", "by mean")
    if spread == "by row":
        scale = scale * m.by_row(m.rng.uniform(0.5, 2, m.rows.size))
    if spread == "by mean":
        scale = scale * (0.5 + m.sigmoid((mean - m.origin) / m.unit))
    record(m, terms.location_family(m, "y")(mean, scale))


def counts(m):
    eta = predictor(m)
    family = m.choose("y", "Poisson", "Poisson", "FalsePoisson", "BernoulliLogits", "Binomial")
    if family == "BernoulliLogits":
        record(m, Law(family, eta))
    elif family == "Binomial":
        record(m, Law(family, 5, m.sigmoid(eta)))
    else:
        record(m, Law(family, m.xp.exp(0.7 * eta)))


def bounded_normal(m):
    """A latent normal of which only the side of a threshold is seen."""
    mean = predictor(m, m.unit, m.origin, most=1)
    latent = m.sample("utility", terms.location_family(m, "utility")(mean, m.unit), m.rows)
    thresholds = m.by_row(m.origin + m.unit * m.rng.normal(0, 0.5, m.rows.size))
    spelling = m.choose("wall in", "factor", "plate")
    m.observe("y", Law("Indicator", latent > thresholds), m.rows, spelling)


def occupancy(m):
    eta = predictor(m, most=1)
    chance = m.sample("chance", Law("Beta", 4.0, 3.0))
    if m.choose("presence on", "rows", "groups") == "rows":
        present = m.sample("present", Law("BernoulliLogits", eta), m.rows)
        record(m, Law("Binomial", 3, present * chance))
    else:
        present = m.sample("present", Law("Bernoulli", chance), Axis("places", 8))
        record(m, Law("Bernoulli", m.take(present, terms.grouping(m, 8)) * m.sigmoid(eta)))


def n_mixture(m):
    eta = predictor(m, most=1)
    family = m.choose("abundance", "Poisson", "Poisson", "FalsePoisson")
    typical = m.choose("around", 3.0, 3.0, 20.0)
    if m.choose("abundance on", "rows", "groups") == "rows":
        chance = m.sample("chance", Law("Beta", 8.0, 8.0))
        abundance = m.sample("abundance", Law(family, 2 * typical * m.sigmoid(eta)), m.rows)
        for visit in ("y", "again"):
            record(m, Law("Binomial", abundance, chance), visit, imputable=False)
    else:
        rate = m.sample("rate", Law("Gamma", 20.0, 20.0 / typical))
        abundance = m.sample("abundance", Law(family, rate), Axis("places", 8))
        visited = m.take(abundance, terms.grouping(m, 8))
        record(m, Law("Binomial", visited, m.sigmoid(0.5 * eta)), imputable=False)


def noisy_or(m):
    logits = predictor(m, most=1)[..., None] + m.constant(np.array([-1.0, 0.0, 0.5]))
    at_least = m.choose("at least", 0, 1)
    causes = m.sample("causes", Law("TruncatedBernoulli", logits, at_least, 2), m.rows)
    strength = m.sample("strength", Law("Beta", 3.0, 3.0))
    failures = 1 - causes * strength[..., None] * m.constant(np.array([0.9, 0.5, 0.7]))
    record(m, Law("Binomial", 3, 1 - 0.9 * m.xp.prod(failures, axis=-1)))


def on_rows(m, name, law):
    """A latent value for each row: its own, or its group's."""
    if m.choose(f"{name} on", "rows", "groups") == "rows":
        return m.sample(name, law, m.rows)
    return m.take(m.sample(name, law, Axis("groups", 6)), terms.grouping(m, 6))


def gamma_poisson(m):
    shape = 1 + m.sample("shape", Law("Gamma", 3.0, 2.0))
    rate = m.sample("rate", Law("Gamma", 4.0, 4.0 / m.unit))
    family = m.choose("intensity", "Gamma", "Gamma", "Gamma", "FalseGamma")
    intensity = on_rows(m, "intensity", Law(family, shape, rate))
    stray_factor(m, intensity * m.unit)
    mean = intensity * m.by_row(m.unit * m.rng.uniform(0.3, 2, m.rows.size))
    link = m.choose("y", *["Poisson"] * 3, "FalsePoisson", "with background", "Exponential")
    record(m, Law("Poisson", mean + 1.5) if link == "with background" else Law(link, mean))


def beta_binomial(m):
    mean = m.sample("mean", Law("Beta", 3.0, 3.0))
    size = m.sample("size", Law("Gamma", 3.0, 0.5))
    chance = on_rows(m, "chance", Law("Beta", 1 + mean * size, 1 + (1 - mean) * size))
    stray_factor(m, 4 * chance)
    link = m.choose("y", "Binomial", "Binomial", "Bernoulli", "complement", "misclassified")
    trials = m.by_row(m.rng.integers(1, 9, m.rows.size))
    laws = {
        "Binomial": Law("Binomial", trials, chance),
        "Bernoulli": Law("Bernoulli", chance),
        "complement": Law("Binomial", trials, 1 - chance),
        "misclassified": Law("Binomial", trials, 0.2 + 0.7 * chance),
    }
    record(m, laws[link])


def dirichlet_categorical(m):
    size = m.sample("size", Law("Gamma", 3.0, 1.0))
    concentration = 1 + size[..., None] * m.constant(np.array([0.2, 0.5, 1.0]))
    shares = m.sample("shares", Law("Dirichlet", concentration), Axis("groups", 3))
    link = m.choose("y", "Categorical", "Categorical", "misclassified", "latent class")
    if link == "latent class":
        groups = m.sample("group", Law("Categorical", m.constant(np.full(3, 1 / 3))), m.rows)
        record(m, Law("Normal", m.unit * groups, 0.7 * m.unit), "hint")
    else:
        groups = terms.grouping(m, 3)
    probs = m.take(shares, groups)
    stray_factor(m, 4 * probs[..., 0])
    record(m, Law("Categorical", 0.1 + 0.7 * probs if link == "misclassified" else probs))


def series(m, first_law, next_law, emission):
    """One chain, or one for each row, with an observation inside each step."""
    axis = m.rows if m.choose("chains", "one", "one a row") == "one a row" else None
    spelling = "plate" if axis is None else m.choose("y in", "plate", "plate", "mask")
    scan = m.choose("steps in", "scan", "loop") == "scan"

    def step(state):
        state = m.sample("state", next_law(state), axis)
        m.observe("y", emission(state), axis, spelling)
        return state

    first = m.sample("first", first_law, axis)
    m.chain(step, first, 10 if axis is None else 4, scan, stack=False)
    if m.choose("stray", "none", "none", "none", "first state") != "none":
        m.observe("stray", emission(first), axis, "factor")


def hidden_markov(m):
    size = m.choose("states", 2, 3)
    first = Law("Categorical", m.constant(np.full(size, 1 / size)))
    step = terms.transitions(m, size)
    if m.choose("y", "Normal", "Poisson") == "Poisson":
        log_rates = terms.class_means(m, 1.0, size)
        series(m, first, step, lambda z: Law("Poisson", m.xp.exp(m.take(log_rates, z))))
    else:
        means = m.origin + terms.class_means(m, m.unit, size)
        noise = terms.noise_scale(m, "noise", m.unit)
        series(m, first, step, lambda z: Law("Normal", m.take(means, z), noise))


def state_space(m):
    family = m.choose("y", "Normal", "Normal", "Normal", "StudentT", "volatility", "Poisson")
    unit = 1.0 if family in ("volatility", "Poisson") else m.unit
    step = terms.autoregression(m, unit)
    noise = terms.noise_scale(m, "noise", 1.0 if family == "Poisson" else m.unit)
    emissions = {
        "Normal": lambda x: Law("Normal", m.origin + x, noise),
        "StudentT": lambda x: Law("StudentT", 5.0, m.origin + x, noise),
        "volatility": lambda x: Law("Normal", m.origin, noise * m.xp.exp(x / 2)),
        "Poisson": lambda x: Law("Poisson", 2 * noise * m.xp.exp(x / 2)),
    }
    series(m, Law("Normal", 0.0, unit), step, emissions[family])
