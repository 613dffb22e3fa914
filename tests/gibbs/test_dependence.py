"""Which elements the analysis finds independent, and that its conditionals are the model's."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exactdraw.model.conditionals import Conditionals
from exactdraw.model.elements import Elements
from tests.gibbs.support import traced

N = 6
GROUP = np.array([0, 3, 3, 1, 5, 2, 4, 0])
MATRIX = np.arange(N * N).reshape(N, N) / 30


def assign_into_zeros(h, theta):
    if h.name == "numpyro":
        return h.xp.zeros(N + 1).at[1:].set(theta)[1:] * 2
    padded = h.xp.zeros(N + 1)
    view = padded[1:]
    padded[1:] = theta
    padded *= 2
    return view


def sign(h, x):
    return h.xp.where(x > 0, 1, 0)


def scatter(h, theta, index, add):
    ones, index = h.xp.ones(8), h.array(index)
    if h.name == "pyro":
        return ones.index_put((index,), theta, accumulate=add)
    return ones.at[index].add(theta) if add else ones.at[index].set(theta)


def add_in_place(h, theta):
    total = theta + 0
    total += h.xp.flip(theta, axis=0)
    return total


# The mean of a normal observation as a function of theta and s, and the turns that it needs.
USES = {
    "elementwise": (lambda h, t, s: h.xp.exp(t) * s, 1),
    "gather": (lambda h, t, s: t[h.array(GROUP)], 1),
    "same gather twice": (lambda h, t, s: t[h.array(GROUP)] ** 2 + t[h.array(GROUP)], 1),
    "broadcast": (lambda h, t, s: t[:, None] * h.array(MATRIX), 1),
    "summed over other axis": (lambda h, t, s: h.xp.sum(t * h.array(MATRIX), axis=0), 1),
    "outer product": (lambda h, t, s: t[:, None] @ h.array(MATRIX[:1]), 1),
    "reversed": (lambda h, t, s: h.xp.flip(t, axis=0), 1),
    "concatenated": (lambda h, t, s: h.xp.concat([t, h.xp.zeros(2), t[:2]]), 1),
    "assigned": (lambda h, t, s: assign_into_zeros(h, t), 1),
    "lookup by theta": (lambda h, t, s: h.array(MATRIX)[sign(h, t)], 1),
    "lookup by s": (lambda h, t, s: h.xp.stack([t, -t])[sign(h, s * h.xp.ones(3))], 1),
    "lookup among elements": (lambda h, t, s: t[sign(h, t)], N),
    "differences": (lambda h, t, s: t[1:] - t[:-1], 2),
    "pairs": (lambda h, t, s: h.xp.sum(h.xp.reshape(t, (3, 2)), axis=1), 2),
    "lag 3": (lambda h, t, s: t[3:] * t[:-3], 2),
    "two gathers": (lambda h, t, s: t[h.array([0, 1])] - t[h.array([5, 1])], 2),
    "scattered": (lambda h, t, s: scatter(h, t, [7, 0, 3, 2, 5, 4], add=False), 1),
    "scattered and added": (lambda h, t, s: scatter(h, t, [7, 0, 7, 2, 0, 7], add=True), 3),
    "banded matrix": (lambda h, t, s: h.array(np.eye(N) - np.eye(N, k=1)) @ t, 2),
    "cumsum": (lambda h, t, s: h.xp.cumulative_sum(t), N),
    "matrix": (lambda h, t, s: h.array(MATRIX) @ t, N),
    "hidden by where": (lambda h, t, s: h.xp.where(s > 9, t + h.xp.roll(t, 1), t), 2),
    "centred": (lambda h, t, s: t - h.xp.mean(t), N),
    "sorted": (lambda h, t, s: h.xp.sort(t), N),
    "index from theta": (lambda h, t, s: t[h.xp.argmax(t)] + t, N),
    "added in place": (lambda h, t, s: add_in_place(h, t), 2),
}


def observing(h, use):
    s = h.sample("s", h.dist.Normal(0.0, 1.0))
    with h.plate("plate", N):
        theta = h.sample("theta", h.dist.Normal(s, 1.0))
    mean = use(h, theta, s)
    h.sample("y", h.dist.Normal(mean, 1.0).to_event(mean.ndim), obs=h.xp.ones(mean.shape))


def conditionals(model):
    return Conditionals(Elements(model, ["theta"]))


def assert_conditionals_match_joint(h, model, found):
    """Moving all elements of a colour at once changes each as moving it alone changes the joint."""
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(2, N))
    values = {"s": h.array(0.3), "theta": h.array(old)}

    @h.jit
    def densities(theta):
        moved = {**values, "theta": theta}
        joint = sum(each.log_prob.sum() for each in model.host.run(moved).statements.values())
        return joint, found.log_densities({**found.prepare(values), "theta": theta})

    def change(chosen):
        after, before = (densities(h.array(x)) for x in (np.where(chosen, new, old), old))
        return [h.numpy(a - b) for a, b in zip(after, before, strict=True)]

    alone = np.array([change(np.arange(N) == k)[0] for k in range(N)])
    for colour in range(min(found.turns, 2)):
        chosen = found.colours == colour
        np.testing.assert_allclose(change(chosen)[1][chosen], alone[chosen], atol=1e-9)


@pytest.mark.parametrize("case", USES)
def test_turns(host, case):
    use, turns = USES[case]
    model = traced(host, partial(observing, host, use))
    found = conditionals(model)
    assert found.turns == turns
    assert_conditionals_match_joint(host, model, found)


STEPS = {
    "sin": lambda h, x, index: h.xp.sin(x),
    "gather": lambda h, x, index: x[h.array(index)],
    "add gathered": lambda h, x, index: x + x[h.array(index)],
    "flip": lambda h, x, index: h.xp.flip(x, axis=0),
    "transpose": lambda h, x, index: h.xp.reshape(h.xp.reshape(x, (2, 3)).T, (N,)),
    "shift": lambda h, x, index: x * h.xp.concat([x[1:], h.xp.ones(1)]),
}


@settings(max_examples=5)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(list(STEPS)), st.lists(st.integers(-N, N - 1), min_size=N, max_size=N)
        ),
        max_size=4,
    )
)
def test_any_chain_of_operations_is_analysed_soundly(host, steps):
    def use(h, x, s):
        for name, index in steps:
            x = STEPS[name](h, x, index)
        return x

    model = traced(host, partial(observing, host, use))
    assert_conditionals_match_joint(host, model, conditionals(model))


def test_common_likelihoods_factors_masks_and_scales_keep_a_plate_independent(host):
    D, xp, ones = host.dist, host.xp, host.xp.ones(N)

    def model():
        s = host.sample("s", D.Normal(0.0, 1.0))
        theta = host.sample("theta", D.StudentT(4.0, s * ones, 1.0).to_event(1))
        rate, pair = xp.exp(theta), xp.stack([theta, -theta], axis=-1)
        host.factor("summed", -0.5 * xp.sum(theta**4) + s)
        with host.plate("plate", N), host.handlers.scale(scale=2.0):
            host.sample("poisson", D.Poisson(rate), obs=ones)
            host.sample("bernoulli", D.Bernoulli(logits=theta), obs=ones)
            host.sample("probs", D.Bernoulli(rate / (1 + rate)), obs=ones)
            host.sample("binomial", D.Binomial(5, logits=theta), obs=ones)
            host.sample("categorical", D.Categorical(logits=pair), obs=host.array(GROUP[:N] % 2))
            host.sample("gamma", D.Gamma(rate, 2.0), obs=ones)
            host.sample("beta", D.Beta(rate, 2.0), obs=ones / 3)
            host.sample("overdispersed", D.GammaPoisson(2.0, rate), obs=ones)
            host.sample("lognormal", D.LogNormal(theta, rate), obs=ones)
            host.sample("weibull", D.Weibull(rate, 2 * ones), obs=ones)
            host.sample("inflated", D.ZeroInflatedPoisson(gate=ones / 4, rate=rate), obs=ones)
            with host.handlers.mask(mask=host.array(GROUP[:N] > 1)):
                host.sample("laplace", D.Laplace(theta, 1.0), obs=ones)

    found = traced(host, model)
    assert conditionals(found).turns == 1
    assert_conditionals_match_joint(host, found, conditionals(found))


@pytest.mark.parametrize(
    ("case", "operation"),
    [("cumsum", "cumsum"), ("hidden by where", "add"), ("matrix", "mv|dot_general")],
)
def test_explain_names_the_operation_that_couples(host, case, operation):
    text = host.ed.explain(host.ed.ARS(partial(observing, host, USES[case][0])))
    assert any(f"coupled by {name}" in text for name in operation.split("|"))
    assert ("in 2 interleaved groups" if case == "hidden by where" else "one at a time") in text


@pytest.mark.parametrize(
    "use",
    [
        lambda h, t, s: t + t.roll(1) if s > 9 else t,
        lambda h, t, s: t + h.xp.asarray([t[1]]),
        lambda h, t, s: t + t.tolist()[1],
        lambda h, t, s: t + t[t > 0].sum(),
    ],
)
def test_python_that_reads_a_tensor_couples_everything(pyro_host, use):
    model = traced(pyro_host, partial(observing, pyro_host, use))
    assert conditionals(model).turns == N
    assert_conditionals_match_joint(pyro_host, model, conditionals(model))
