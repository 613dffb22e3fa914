"""Rejection with a learned proposal: its cost per draw, its training time, and NUTS beside it."""

import functools
import time

import arviz as az
import jax
import numpy as np

from benchmarks import shapes
from benchmarks.timing import Member, Result, duration, measure, once
from tests.hosts import HOSTS

DRAWS = 100_000


def hosts():
    return (make("float32") for make in HOSTS.values())


def learn(host, shape):
    target = shape(host)
    init = host.array(np.full(target.dim, 0.5))
    return host.draw(host.ed.learn_proposal, target.log_density, init, progress_bar=False)


def draw(host, shape, proposal, size, **options):
    log_density = shape(host).log_density
    return host.draw(host.ed.rejection, log_density, proposal, size, progress_bar=False, **options)


def cost(work, host, draws, most=None, peer=""):
    """The result of a row whose goal, if it has one, is at `most` so many proposals per draw."""
    per_draw = int(draws.num_proposals) / len(draws.samples)
    return Result(
        work,
        host.name,
        ours=f"{len(draws.samples):,} draws",
        peer=peer,
        outcome=f"{per_draw:.2f} per draw, {int(draws.num_violations)} violations",
        goal="" if most is None else f"at most {most:g}",
        met=most is None or per_draw <= most,
    )


def banana():
    for host in hosts():
        train = functools.partial(learn, host, shapes.banana)
        first_seconds = once(train)
        seconds = once(train)

        draws = draw(host, shapes.banana, train(), DRAWS)
        peer = "probjax, as published: 4.4 per draw, 8 violations in 5,000"
        result = cost("banana, learned proposal", host, draws, 1.6, peer)
        clean = int(draws.num_violations) == 0
        yield result._replace(goal="at most 1.6, and none", met=result.met and clean)
        yield Result(
            "banana, training",
            host.name,
            ours=duration(seconds),
            peer="",
            outcome=duration(seconds),
            goal="10 s",
            met=seconds < 10,
            compilation=duration(first_seconds - seconds) if host.name == "numpyro" else "",
        )


def other_shapes():
    for host in hosts():
        for shape in (shapes.ring, shapes.two_modes, shapes.triangle, shapes.badly_scaled):
            draws = draw(host, shape, learn(host, shape), DRAWS)
            yield cost(shape.__name__.replace("_", " "), host, draws, 4)


def nuts_rate(host):
    """Effective draws per second of NUTS on the banana, after warm-up and compilation."""

    def model():
        x = host.sample("x", host.dist.Normal(0.0, 2.0))
        host.sample("y", host.dist.Normal(x**2 / 2 - 2, 0.5))

    if host.name == "numpyro":
        kernel = host.NUTS(model)
        start = host.mcmc(kernel, warmup=1000, samples=1).last_state

        def step(state, _):
            return kernel.sample(state, (), {}), state.z

        chain = jax.jit(lambda state: jax.lax.scan(step, state, length=50_000)[1])
        seconds = measure(lambda: chain(start)).seconds
        samples = chain(start)
    else:
        ticks = []
        mcmc = host.ppl.infer.MCMC(
            host.NUTS(model, jit_compile=True),
            num_samples=300,
            warmup_steps=100,
            disable_progbar=True,
            hook_fn=lambda *_: ticks.append(time.perf_counter()),
        )
        mcmc.run()
        seconds = ticks[-1] - ticks[-1 - mcmc.num_samples]
        samples = mcmc.get_samples()
    return min(float(az.ess(host.numpy(x))) for x in samples.values()) / seconds


def beside_nuts():
    for host in hosts():
        proposal = learn(host, shapes.banana)
        ours = DRAWS / measure(drawer(shapes.banana, proposal)(host, DRAWS)).seconds
        # A chain of NUTS now and then sticks in the banana's tails.
        peer = max(nuts_rate(host) for _ in range(3))
        yield Result(
            "banana, effective draws per second after training",
            host.name,
            ours=f"{ours:,.0f}",
            peer=f"NUTS, best of 3 chains, {peer:,.0f}",
            outcome=f"{ours / peer:,.0f}x",
            goal="10x",
            met=ours >= 10 * peer,
        )


def dimensions():
    for host in hosts():
        for dim in (2, 5, 10, 15, 20):
            shape = functools.partial(shapes.logistic_regression, dim=dim)
            draws = draw(host, shape, learn(host, shape), 2000)
            yield cost(f"logistic regression, {dim} dimensions", host, draws)


ROWS = {"R1": banana, "R2": other_shapes, "R3": beside_nuts, "R4": dimensions}


@functools.cache
def learned(name):
    return learn(HOSTS[name]("float32"), shapes.banana)


def gaussian(host):
    return host.dist.Normal(host.array([0.0, 0.0]), 4.0).to_event(1)


def drawer(shape, proposal):
    return lambda host, size: lambda: draw(host, shape, proposal, size).samples


def with_gaussian(host, size):
    return drawer(shapes.banana, gaussian(host))(host, size)


def with_flow(host, size):
    return drawer(shapes.banana, learned(host.name))(host, size)


def with_bound(host, size):
    proposal = learned(host.name)
    log_bound = draw(host, shapes.banana, proposal, 1, margin=0.1).log_bound
    return lambda: draw(host, shapes.banana, proposal, size, log_bound=log_bound).samples


def training(host, rows):
    shape = functools.partial(shapes.logistic_regression, dim=2, rows=rows)
    return lambda: learn(host, shape).history


def sampling(host, size):
    return functools.partial(host.draw, learned(host.name).sample, (size,))


def scoring(host, size):
    return functools.partial(learned(host.name).log_prob, sampling(host, size)())


SIZES = (100, 100_000, 1_000_000)
MEMBERS = [
    Member(
        "rejection, Gaussian proposal", "draws", (100, 10_000, 100_000), with_gaussian, "float32"
    ),
    Member("rejection, learned proposal", "draws", SIZES, with_flow, "float32"),
    Member("rejection, given bound", "draws", SIZES, with_bound, "float32"),
    Member("learn_proposal", "rows of data", (10, 100, 1000), training, "float32"),
    Member("learned proposal: sample", "draws", SIZES, sampling, "float32"),
    Member("learned proposal: log_prob", "points", SIZES, scoring, "float32"),
]
