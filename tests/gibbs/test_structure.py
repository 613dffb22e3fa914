"""What is proved about a model before any sampling, and the near-misses that prove nothing."""

import math
from functools import partial

import numpy as np
import pytest
from numpyro.contrib.control_flow import scan

from exactdraw.gibbs.integrals import conjugate, discrete, normal, thresholds
from exactdraw.model.conditionals import Conditionals
from exactdraw.model.elements import Elements
from exactdraw.tracing.linearity import degree
from tests.gibbs.support import traced

N = 6
GROUP = np.array([0, 3, 3, 1, 5, 2, 4, 0])
MATRIX = np.random.default_rng(0).normal(size=(N, N))
DATA = np.array([1.0, 0.0, 1.0, 1.0, 0.0, 1.0])


def conditionals(model, *names):
    return Conditionals(Elements(model, names))


def vector(h, name, size=N):
    return h.sample(name, h.dist.Normal(h.xp.zeros(size), 1.0))


def observe(h, law):
    h.sample("y", law, obs=h.xp.ones(law.batch_shape))


def lattice(side):
    cells = np.arange(side**2).reshape(side, side)
    pairs = [(cells[1:], cells[:-1]), (cells[:, 1:], cells[:, :-1])]
    return np.concatenate([np.reshape(pair, (2, -1)) for pair in pairs], axis=1)


def ring(size):
    return np.array([np.arange(size), np.roll(np.arange(size), 1)])


@pytest.mark.parametrize(
    ("edges", "turns"),
    [(lattice(30), 2), (ring(50), 2), (ring(51), 3)],
    ids=["lattice", "even ring", "odd ring"],
)
def test_a_sparse_field_takes_as_few_turns_as_it_can(host, edges, turns):
    def model():
        x = vector(host, "x", int(edges.max()) + 1)
        host.factor("field", -host.xp.sum((x[host.array(edges[0])] - x[host.array(edges[1])]) ** 2))

    found = conditionals(traced(host, model), "x")
    assert found.turns == turns
    assert np.all(found.colours[edges[0]] != found.colours[edges[1]])


@pytest.mark.parametrize(("law", "turns"), [("Dirichlet", 2), ("MultivariateNormal", 3)])
def test_a_plate_of_vectors_takes_the_turns_of_one(host, law, turns):
    rest = {"scale_tril": host.array(np.tri(3))} if law == "MultivariateNormal" else {}

    def model():
        with host.plate("rows", 40):
            x = host.sample("x", getattr(host.dist, law)(host.xp.ones(3), **rest))
            observe(host, host.dist.Normal(x[:, 0] * x[:, 2], 1.0))

    assert conditionals(traced(host, model), "x").turns == turns


@pytest.mark.parametrize(("second", "turns"), [([0, 2, 2, 1], 1), ([0, 2, 1, 1], 3)])
def test_means_that_labels_look_up_are_independent_unless_two_meet(host, second, turns):
    def model():
        mu = vector(host, "mu", 3)
        z = host.sample("z", host.dist.Categorical(host.xp.ones((2, 4, 3)) / 3))
        observe(host, host.dist.Normal(mu[z[0]] + mu[z[1]], 1.0))

    found = conditionals(traced(host, model), "mu")

    @host.jit
    def update(values):
        context = found.prepare(values)
        taken = found.each_colour(context, lambda _, count: count + 1, host.xp.zeros(()))
        moved = found.log_densities({**context, "mu": host.array([1.0, 2.0, 3.0])})
        return taken, moved - found.log_densities(context)

    taken, change = update({"mu": host.xp.zeros(3), "z": host.array([[0, 2, 2, 1], second])})
    assert taken == turns
    if turns == 1:
        mu = np.array([1.0, 2.0, 3.0])
        expected = -(mu**2) / 2 + np.array([1, 1, 2]) * (1 - (2 * mu - 1) ** 2) / 2
        np.testing.assert_allclose(host.numpy(change), expected)


def walk_step(h, name, last):
    return h.sample(name, h.dist.Normal(0.9 * last, 1.0))


def coin_step(h, name, last):
    return h.sample(name, h.dist.Bernoulli(0.2 + 0.6 * last)) * 1.0


def in_a_loop(h, step):
    last = h.xp.zeros(())
    for time in range(N):
        last = step(h, f"x{time}", last)
        h.sample(f"y{time}", h.dist.Normal(last, 1.0), obs=h.array(DATA[time]))


def in_a_scan(h, step, memory=0.0):
    def transition(last, y):
        x = step(h, "x", last)
        h.sample("y", h.dist.Normal(x, 1.0), obs=y)
        return (x + memory * last if memory else x), None

    scan(transition, h.xp.zeros(()), h.array(DATA))


def chain_integral(model, step):
    names = list(model.sites)
    return normal.match(model, names, names) if step is walk_step else discrete.match(model, names)


@pytest.mark.parametrize("step", [walk_step, coin_step])
def test_a_python_loop_is_a_chain(host, step):
    model = traced(host, partial(in_a_loop, host, step))
    assert conditionals(model, *model.sites).turns == 2
    assert chain_integral(model, step).layout.cells.shape == (N, 1, 1)


@pytest.mark.parametrize("step", [walk_step, coin_step])
def test_a_scan_is_a_chain(numpyro_host, step):
    model = traced(numpyro_host, partial(in_a_scan, numpyro_host, step))
    assert conditionals(model, "x").turns == 2
    assert chain_integral(model, step).layout.cells.shape == (N, 1, 1)


def test_a_scan_whose_carry_remembers_is_no_chain(numpyro_host):
    model = traced(numpyro_host, partial(in_a_scan, numpyro_host, walk_step, memory=0.5))
    assert conditionals(model, "x").turns == N


# A function of x and of another site s, and its degree in x.
DEGREES = {
    "product with a matrix": (lambda h, x, s: h.array(MATRIX) @ x + s, 1),
    "gather": (lambda h, x, s: x[h.array(GROUP)] * h.xp.exp(s), 1),
    "running sum": (lambda h, x, s: h.xp.cumulative_sum(x) / s, 1),
    "centred": (lambda h, x, s: x - h.xp.mean(x), 1),
    "chosen by s": (lambda h, x, s: h.xp.where(s > 0, x, -2 * x), 1),
    "square": (lambda h, x, s: x**2, 2),
    "neighbours' product": (lambda h, x, s: x[1:] * x[:-1], 2),
    "free of x": (lambda h, x, s: h.xp.exp(s), 0),
    "chosen by x": (lambda h, x, s: h.xp.where(x > 0, x, -2 * x), math.inf),
    "looked up by x": (lambda h, x, s: x[h.xp.where(x > 0, 1, 0)], math.inf),
    "absolute": (lambda h, x, s: h.xp.abs(x), math.inf),
    "clipped": (lambda h, x, s: h.xp.clip(x, max=1e6), math.inf),
    "reciprocal": (lambda h, x, s: s / x, math.inf),
    "rounded by a cast": (lambda h, x, s: h.xp.astype(x, h.xp.int32) * 1.0, math.inf),
    "sorted": (lambda h, x, s: h.xp.sort(x), math.inf),
}


def test_degrees(host):
    def model():
        x, s = vector(host, "x"), vector(host, "s", 1)
        for name, (function, _) in DEGREES.items():
            host.deterministic(name, function(host, x, s))

    found = traced(host, model)
    degrees = degree(found.be, [found.deterministic[name] for name in DEGREES], ["x"])
    assert dict(zip(DEGREES, degrees, strict=True)) == {n: d for n, (_, d) in DEGREES.items()}


def tilted(law):
    """A subclass with a `log_prob` of its own."""

    class Tilted(law):
        def log_prob(self, value):
            return 1.5 * super().log_prob(value) - abs(value - self.mean) ** 3

    return Tilted


def stray(h, x, law):
    h.factor("stray", -h.xp.abs(x[0] - 0.3))
    return law


def normal_rule(model):
    return normal.match(model, ["x"], ["x"])


def conjugate_rule(model):
    return conjugate.match(model, "x")


def threshold_rule(model):
    return thresholds.match(model, "x")


def sign(h, x):
    return h.dist.Normal(h.xp.where(x > 0, 1.0, -1.0), 1.0)


# Each rule, the prior of x and its parameters, a likelihood that suits it, and some that nearly do.
RULES = {
    "normal": (
        normal_rule,
        ("Normal", 0.0, 1.0),
        lambda h, x: h.dist.Normal(2 * x + 1, 3.0),
        {
            "subclass": lambda h, x: tilted(h.dist.Normal)(x, 1.0),
            "scale of the effect": lambda h, x: h.dist.Normal(x, 1 + 1e-6 * x**2),
            "stray factor": lambda h, x: stray(h, x, h.dist.Normal(x, 1.0)),
            "product of effects": lambda h, x: h.dist.Normal(x * h.xp.roll(x, 1), 1.0),
            "far kink": lambda h, x: h.dist.Normal(h.xp.where(x > 50, 0.0, x), 1.0),
            "nearly normal": lambda h, x: h.dist.StudentT(1e6, x, 1.0),
        },
    ),
    "gamma": (
        conjugate_rule,
        ("Gamma", 2.0, 1.0),
        lambda h, x: h.dist.Poisson(3 * x),
        {
            "subclass": lambda h, x: tilted(h.dist.Poisson)(x),
            "stray factor": lambda h, x: stray(h, x, h.dist.Poisson(x)),
            "offset": lambda h, x: h.dist.Poisson(x + 1e-6),
            "wrong power": lambda h, x: h.dist.Normal(0.0, x),
            "mean of the effect": lambda h, x: h.dist.Normal(x, x**-0.5),
            "shape of the effect": lambda h, x: h.dist.Gamma(x, x),
            "product of effects": lambda h, x: h.dist.Poisson(x * h.xp.roll(x, 1)),
        },
    ),
    "beta": (
        conjugate_rule,
        ("Beta", 2.0, 3.0),
        lambda h, x: h.dist.Binomial(4, x),
        {
            "stray factor": lambda h, x: stray(h, x, h.dist.Bernoulli(x)),
            "thinned": lambda h, x: h.dist.Bernoulli(0.9 * x),
            "as logits": lambda h, x: h.dist.Bernoulli(logits=x),
        },
    ),
    "thresholds": (
        threshold_rule,
        ("Normal", 0.0, 1.0),
        sign,
        {
            "stray factor": lambda h, x: stray(h, x, sign(h, x)),
            "curved bound": lambda h, x: sign(h, x**2 - 1),
            "bound on two": lambda h, x: sign(h, x - h.xp.roll(x, 1)),
            "two signs in a row": lambda h, x: h.dist.Normal(
                sign(h, x).loc + h.xp.roll(sign(h, x).loc, 1), 1.0
            ),
        },
    ),
}


def integral(h, rule, likelihood, wrap=lambda law: law):
    match, (law, *parameters) = RULES[rule][:2]

    def model():
        x = h.sample("x", wrap(getattr(h.dist, law))(*(p * h.xp.ones(N) for p in parameters)))
        observe(h, likelihood(h, x))

    return match(traced(h, model))


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_takes_its_own_model_but_no_subclass_of_its_prior(host, rule):
    likelihood = RULES[rule][2]
    assert integral(host, rule, likelihood).names == ("x",)
    assert integral(host, rule, likelihood, tilted) is None


@pytest.mark.parametrize(("rule", "case"), [(r, case) for r in RULES for case in RULES[r][3]])
def test_a_near_miss_is_not_integrated_out(host, rule, case):
    assert integral(host, rule, RULES[rule][3][case]) is None


def test_one_stray_factor_joins_labels_that_were_independent(host):
    def model(is_stray):
        on = host.sample("on", host.dist.Bernoulli(host.xp.ones(40) / 2))
        observe(host, host.dist.Normal(on * 1.0, 1.0))
        if is_stray:
            host.factor("stray", -((host.xp.sum(on) - 3.0) ** 2))

    assert discrete.match(traced(host, model, False), ["on"]).layout.lanes == 40
    assert discrete.match(traced(host, model, True), ["on"]) is None
