"""How the cost of `AutoGibbs` in NumPyro grows with the size of a model."""

import math
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan

import exactdraw_numpyro as ed
from benchmarks.timing import Result, duration, measure

SWEEPS = 20


def hidden_markov(steps):
    rng = np.random.default_rng(0)
    y = 2.0 * (np.cumsum(rng.random(steps) < 0.1) % 2) + rng.normal(size=steps)

    def model():
        stay = numpyro.sample("stay", dist.Beta(2, 2))
        gap = numpyro.sample("gap", dist.HalfNormal(3))

        def step(previous, y):
            state = numpyro.sample("state", dist.Bernoulli(jnp.where(previous, stay, 1 - stay)))
            numpyro.sample("y", dist.Normal(gap * state, 1), obs=y)
            return state, None

        scan(step, jnp.array(0), jnp.asarray(y))

    return model


def local_level(steps):
    rng = np.random.default_rng(0)
    y = np.cumsum(rng.normal(0, 0.3, steps)) + rng.normal(size=steps)

    def model():
        drift = numpyro.sample("drift", dist.HalfNormal(1))
        noise = numpyro.sample("noise", dist.HalfNormal(1))
        level = numpyro.sample("level", dist.GaussianRandomWalk(drift, steps))
        numpyro.sample("y", dist.Normal(level, noise), obs=y)

    return model


def lattice(cells):
    side = math.isqrt(cells)
    y = np.random.default_rng(0).normal(size=(side, side))

    def model():
        spin = 2 * numpyro.sample("up", dist.Bernoulli(0.5).expand(y.shape)) - 1
        agreement = jnp.sum(spin[1:] * spin[:-1]) + jnp.sum(spin[:, 1:] * spin[:, :-1])
        numpyro.factor("neighbours", 0.3 * agreement)
        numpyro.sample("y", dist.Normal(spin, 1), obs=y)

    return model


def scalar_sites(count):
    y = np.random.default_rng(0).poisson(4, count)

    def model():
        mean = numpyro.sample("mean", dist.Normal(0, 2))
        for k in range(count):
            effect = numpyro.sample(f"effect_{k}", dist.Normal(mean, 1))
            numpyro.sample(f"y_{k}", dist.Poisson(jnp.exp(effect)), obs=y[k])

    return model


def costs(model):
    """The seconds until the first sweeps are done, and those of a later sweep."""
    kernel = ed.AutoGibbs(model)
    run = jax.jit(lambda state: jax.lax.fori_loop(0, SWEEPS, lambda _, s: kernel.sample(s), state))
    began = time.perf_counter()
    state = jax.block_until_ready(run(kernel.init(jax.random.key(0), 0)))
    set_up = time.perf_counter() - began
    return set_up, measure(lambda: jax.block_until_ready(run(state))).seconds / SWEEPS


def result(work, small, large, most):
    ratio = large / small
    outcome, goal = f"{ratio:.1f}x its time", f"at most {most}x"
    return Result(work, "numpyro", duration(large), duration(small), outcome, goal, ratio <= most)


def growth():
    for work, make_model in [
        ("a hidden Markov chain of 10,000 steps", hidden_markov),
        ("a random walk of 10,000 steps", local_level),
        ("a lattice of 10,000 cells", lattice),
    ]:
        small, large = (costs(make_model(size))[1] for size in (1_000, 10_000))
        yield result(f"a sweep of {work}, beside 1,000", small, large, most=12)
    small, large = (costs(scalar_sites(count))[0] for count in (10, 40))
    yield result("set-up of 40 scalar sites in a loop, beside 10", small, large, most=2)


ROWS = {"L1": growth}
MEMBERS = []
