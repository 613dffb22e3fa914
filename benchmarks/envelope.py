"""Adaptive rejection beside SciPy's UNU.RAN sampler, on the log-rate of Poisson counts."""

import math
from functools import partial

import jax
import numpy as np
from scipy.stats.sampling import TransformedDensityRejection

from benchmarks.timing import Member, Result, drawing, duration, measure, once, speedup
from tests.hosts import HOSTS

PEER = "SciPy TransformedDensityRejection"


def log_rate(xp):
    """The posterior of the log-rate t, after `events` in time `exposure`, under N(0, 2^2)."""
    return lambda t, events=40.0, exposure=8.0: events * t - exposure * xp.exp(t) - t * t / 8


class PeerTarget:
    def __init__(self, events=40.0, exposure=8.0):
        self.events, self.exposure, self.mode = events, exposure, math.log(events / exposure)
        self.top = log_rate(math)(self.mode, events, exposure)

    def logpdf(self, t):
        return self.events * t - self.exposure * math.exp(min(t, 50)) - t * t / 8 - self.top

    def pdf(self, t):
        return math.exp(self.logpdf(t))

    def dpdf(self, t):
        return self.pdf(t) * (self.events - self.exposure * math.exp(min(t, 50)) - t / 4)


def many_targets(size):
    rng = np.random.default_rng(0)
    return 1.0 + rng.poisson(rng.uniform(10, 70, size)), rng.uniform(4, 12, size)


def hosts(*goals):
    return ((make("float32"), goal) for make, goal in zip(HOSTS.values(), goals, strict=True))


def one_target_many_draws():
    rng, target = np.random.default_rng(0), PeerTarget()
    peer = measure(
        lambda: TransformedDensityRejection(target, mode=target.mode, random_state=rng).rvs(10**6)
    )
    for host, goal in hosts(2, 1.2):
        ours = measure(run_sampler("ars", log_rate)(host, 10**6))
        yield speedup("a million draws", host, ours, PEER, peer.seconds, goal)


def many_targets_one_draw():
    rng, size, timed_share = np.random.default_rng(0), 10_000, 20
    events, exposure = (x[: size // timed_share].tolist() for x in many_targets(size))
    targets = list(map(PeerTarget, events, exposure))

    def with_hints():
        for target in targets:
            mode, sd = target.mode, target.events**-0.5
            TransformedDensityRejection(
                target, mode=mode, construction_points=[mode - sd, mode, mode + sd],
                c=0.0, use_dars=False, random_state=rng,
            ).rvs()  # fmt: skip

    peer = measure(with_hints).seconds * timed_share
    for host, goal in hosts(45, 20):
        ours = measure(sample_batch(host, size))
        yield speedup("10,000 targets, a draw each", host, ours, f"{PEER} with hints", peer, goal)


def evaluations():
    for host, _ in hosts(None, None):
        runs = [host.draw(host.ed.ars, log_rate(host.xp), 5000) for _ in range(21)]
        evals = np.median([int(run.num_evals) for run in runs])
        ratio = np.median([int(run.num_proposals) for run in runs]) / 5000
        probes = np.median([int(run.num_probes) for run in runs])
        ours = f"{evals:.0f} evaluations and {probes:.0f} probes, {ratio:.4f} proposals a draw"
        yield Result(
            "5,000 draws, median of 21 runs", host.name, ours,
            "probjax, not rerun: 48 tangents, 1.004", f"{evals:.0f}, {ratio:.4f}",
            "at most 60, 1.01", evals <= 60 and ratio <= 1.01,
        )  # fmt: skip


def first_calls():
    """The wait for a first result in NumPyro, which is nearly all compilation."""
    host = HOSTS["numpyro"]("float32")
    density = log_rate(host.xp)
    key = host.key()

    def law(events):
        return host.ed.LogConcave(density, events)

    def ars(count):
        return lambda key, events: host.ed.ars(key, lambda t: density(t, events), count).samples

    calls = {
        "ars, 5,000 draws": ars(5000),
        "ars, a million draws": ars(10**6),
        "sample": lambda key, events: law(events).sample(key, (100,)),
        "log_prob": lambda key, events: law(events).log_prob(1.5),
        "mean": lambda key, events: law(events).mean,
        "mode": lambda key, events: law(events).mode,
        "cdf": lambda key, events: law(events).cdf(1.5),
        "icdf": lambda key, events: law(events).icdf(0.3),
    }
    for work, call in calls.items():
        for how, fn in (("", call), (" under jit", host.jit(call))):
            jax.clear_caches()
            seconds = once(partial(fn, key, 40.0))
            wait = duration(seconds)
            yield Result(f"first call{how}: {work}", host.name, wait, "", wait, "2 s", seconds <= 2)


def two_modes(xp):
    return lambda x, at=3.0: xp.logaddexp(-((x + at) ** 2) / 2, -((x - at) ** 2) / 2)


def run_sampler(name, density):
    def prepare(host, size):
        sampler, log_density = getattr(host.ed, name), density(host.xp)
        argument = host.array(log_density.__defaults__[0])

        def run(draw, argument):
            return draw(sampler, lambda x: log_density(x, argument), size).samples

        return drawing(host, run, argument)

    return prepare


def on_batch(call):
    """Prepare `call(host, draw, build, events)`, where `build(events)` is a batch of laws."""

    def prepare(host, size):
        def run(draw, events, exposure):
            def build(events):
                return host.ed.LogConcave(log_rate(host.xp), events, exposure)

            return call(host, draw, build, events)

        return drawing(host, run, *map(host.array, many_targets(size)))

    return prepare


def on_values(method):
    def prepare(host, size):
        def run(_, events, values):
            return getattr(host.ed.LogConcave(log_rate(host.xp), events), method)(values)

        values = np.random.default_rng(0).random(size) + (method != "icdf")
        return drawing(host, run, host.array(40.0), host.array(values))

    return prepare


def log_prob_gradient(host, _, build, events):
    return host.grad(lambda x: build(x).log_prob(1.5).sum())(events)


def rsample_gradient(host, draw, build, events):
    return host.grad(lambda x: draw(build(x).rsample).sum())(events)


def summary(name):
    def call(host, draw, build, events):
        member = getattr(build(events), name)
        return member() if callable(member) else member

    return Member(f"LogConcave.{name}", "targets", TARGETS, on_batch(call))


sample_batch = on_batch(lambda host, draw, build, events: draw(build(events).sample))
TARGETS, DRAWS = (1, 1000, 10_000), (1, 100_000, 1_000_000)
ROWS = {
    "A1": one_target_many_draws,
    "A2": many_targets_one_draw,
    "A3": evaluations,
    "F2": first_calls,
}
MEMBERS = [
    Member("LogConcave.sample", "targets", (1, 10_000, 100_000), sample_batch),
    Member("LogConcave.rsample and gradient", "targets", TARGETS, on_batch(rsample_gradient)),
    Member("LogConcave.log_prob and gradient", "targets", TARGETS, on_batch(log_prob_gradient)),
    *map(summary, ("log_normalizer", "mean", "variance", "mode", "entropy")),
    Member("LogConcave.cdf", "values", (1, 10_000, 100_000), on_values("cdf")),
    Member("LogConcave.icdf", "values", (1, 10_000, 100_000), on_values("icdf")),
    Member("ars", "draws", DRAWS, run_sampler("ars", log_rate)),
    Member("arms", "draws", (100, 10_000, 100_000), run_sampler("arms", two_modes)),
]
