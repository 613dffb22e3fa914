"""The count-truncated laws beside their peers, and each of their members."""

from functools import cache, partial
from itertools import chain, product

import jax
import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import expit

from benchmarks.timing import (
    Member,
    Result,
    drawing,
    duration,
    measure,
    once,
    peak_megabytes,
    speedup,
)
from tests.hosts import HOSTS


def logits_for(size, count):
    """Standard normal logits, shifted so that `count` coins are expected."""
    logits = np.random.default_rng(size).normal(size=size)
    return logits + brentq(lambda shift: expit(logits + shift).sum() - count, -40, 40)


def timed(host, fn, *arrays):
    """The timing of `fn(host, draw, *arrays)`."""
    return measure(drawing(host, partial(fn, host), *map(host.array, arrays)), budget=0.5)


def race(work, peer_name, peer_seconds, goals, ours, *arrays, dtype="float64"):
    """Time `ours(host, draw, *arrays)` in each host."""
    for make_host, goal in zip(HOSTS.values(), goals, strict=True):
        host = make_host(dtype)
        yield speedup(work, host, timed(host, ours, *arrays), peer_name, peer_seconds, goal)


def plain_class(probs, draws):
    """At least one, as it is written directly in torch."""
    size = len(probs)
    coins = torch.empty(draws, size, dtype=probs.dtype).bernoulli_(probs)
    none_before = torch.cat([probs.new_ones(1), torch.cumprod(1 - probs, 0)[:-1]])
    first = torch.multinomial(probs * none_before, draws, replacement=True)[:, None]
    return coins.mul_(torch.arange(size) > first).scatter_(1, first, 1.0)


def at_least_one():
    def ours(draws, host, draw, probs):
        return draw(host.ed.NonZeroBernoulli(probs).sample, (draws,))

    for (size, draws), p in product([(10, 10**6), (1000, 10**4)], [1e-6, 0.3]):
        probs = expit(logits_for(size, p * size))
        peer = measure(partial(plain_class, torch.tensor(probs, dtype=torch.float32), draws), 0.3)
        work = f"at least 1 of {size:,} near p = {p:g}: {draws:,} draws"
        timed = partial(ours, draws)
        yield from race(work, "plain class", peer.seconds, (2, 2), timed, probs, dtype="float32")


def fixed_size_draws(size, count, draws, goals):
    from cps_sampling import draw_matrix, sample_from_matrix

    def peer():
        table = draw_matrix(expit(logits), count)
        return [sample_from_matrix(table, seed) for seed in range(draws)]

    def ours(host, draw, logits):
        return draw(host.ed.TruncatedBernoulli(logits=logits, exactly=count).sample, (draws,))

    logits = logits_for(size, count)
    work = f"exactly {count:,} of {size:,}: {draws:,} draw{'s' * (draws > 1)}"
    yield from race(work, "cps-sampling", measure(peer, 0.3).seconds, goals, ours, logits)


def marginals(size, count, goals):
    from cps_sampling import draw_matrix, inclusion_from_matrix

    def ours(host, draw, logits):
        return host.ed.TruncatedBernoulli(logits=logits, exactly=count).mean

    logits = logits_for(size, count)
    peer = measure(lambda: inclusion_from_matrix(draw_matrix(expit(logits), count)), 0.3)
    work = f"exactly {count:,} of {size:,}: marginals"
    yield from race(work, "cps-sampling", peer.seconds, goals, ours, logits)


def conditional_logit():
    from statsmodels.discrete.conditional_models import ConditionalLogit

    strata, size, rng = 10_000, 20, np.random.default_rng(0)
    x, beta = rng.normal(size=(strata, size, 3)), np.array([0.8, -0.5, 0.3])
    ranks = (-x @ beta + rng.logistic(size=(strata, size))).argsort().argsort()
    y = (ranks < rng.integers(1, size // 2 + 1, size=(strata, 1))).astype(float)
    model = ConditionalLogit(y.ravel(), x.reshape(-1, 3), groups=np.repeat(range(strata), size))

    def ours(host, draw, beta, x, y):
        def log_likelihood(beta):
            return host.ed.TruncatedBernoulli(logits=x @ beta, exactly=y.sum(-1)).log_prob(y).sum()

        return value_and_grad(host, log_likelihood, beta)

    peer = once(lambda: (model.loglike(beta), model.score(beta)))
    work = "10,000 strata of 20: log-likelihood and gradient"
    yield from race(work, "statsmodels", peer, (100, 50), ours, beta, x, y)


def poisson_binomial():
    from fast_poibin import PoiBin

    size, count = 100_000, 30_000
    probs = expit(logits_for(size, count))

    def ours(host, draw, probs):
        return host.ed.PoissonBinomial(probs).log_prob(count + 100)

    peer = measure(lambda: np.log(PoiBin(probs).pmf[count + 100]), 0.3)
    work = "Poisson-binomial of 100,000: one log-probability"
    yield from race(work, "fast-poibin", peer.seconds, (2, 2), ours, probs)


def a_million_coins():
    def ours(host, draw, logits):
        law = host.ed.TruncatedBernoulli(logits=logits, exactly=500_000)
        return law.mean, law.log_prob(draw(law.sample))

    logits, work = (
        logits_for(10**6, 500_000),
        "exactly half of a million: marginals, draw, log_prob",
    )
    for host in (make() for make in HOSTS.values()):
        call = drawing(host, partial(ours, host), host.array(logits))
        peak, took = peak_megabytes(call), duration(measure(call).seconds)
        yield Result(work, host.name, took, "", f"{peak:,.0f} MB", "2 GB", peak < 2000)


def at_most_times(work, host, ours, peer_name, peer, goal):
    """The result of a row whose goal is to take at most `goal` times as long as a peer."""
    ratio = ours.seconds / peer.seconds
    result = speedup(work, host, ours, peer_name, peer.seconds, 1 / goal)
    return result._replace(outcome=f"{ratio:.1f}x its time", goal=f"at most {goal}x")


def unequal_strata():
    rng = np.random.default_rng(0)
    ids = np.append(np.repeat(np.arange(3000), 2), np.full(3000, 3000))
    x, beta = rng.normal(size=(9000, 3)), np.array([0.8, -0.5, 0.3])
    y = np.append(np.tile([1.0, 0.0], 3000), rng.random(3000) < 0.3)
    order, cases = rng.permutation(9000), np.bincount(ids, y)

    def grouped(host, draw, beta, x, y, cases):
        def log_likelihood(beta):
            law = host.ed.TruncatedBernoulli(logits=x @ beta, exactly=cases, groups=shuffled_ids)
            return law.log_prob(y)

        return value_and_grad(host, log_likelihood, beta)

    def apart(host, draw, beta, *parts):
        def part(beta, x, y):
            return _conditional(host, x @ beta, y).log_prob(y).sum()

        return value_and_grad(host, lambda b: part(b, *parts[:2]) + part(b, *parts[2:]), beta)

    shuffled_ids = ids[order]
    parts = x[:6000].reshape(3000, 2, 3), y[:6000].reshape(3000, 2), x[6000:], y[6000:]
    work = "3,000 pairs and a stratum of 3,000: log-likelihood and gradient"
    for host in (make() for make in HOSTS.values()):
        ours = timed(host, grouped, beta, x[order], y[order], cases)
        peer = timed(host, apart, beta, *parts)
        yield at_most_times(work, host, ours, "the two parts apart", peer, 2)


def gate():
    host = HOSTS["pyro"]("float32")
    logits, weights = torch.randn(256, 64), torch.randn(256, 64)

    def ours(logits):
        return host.ed.TruncatedBernoulli(logits=logits, exactly=8, straight_through=True).rsample()

    def gumbel_top_k(logits):
        scores = logits - torch.empty_like(logits).exponential_().log()
        soft = scores.softmax(-1)
        hard = torch.zeros_like(logits).scatter_(-1, scores.topk(8).indices, 1.0)
        return hard + soft - soft.detach()

    def with_backward(draw):
        return measure(lambda: value_and_grad(host, lambda t: (draw(t) * weights).sum(), logits))

    work = "a gate of 8 in 64, 256 rows: straight-through draw and backward pass"
    yield at_most_times(
        work, host, with_backward(ours), "Gumbel top-k", with_backward(gumbel_top_k), 4
    )


def joint_inclusion():
    def ours(host, draw, logits, indices):
        return host.ed.TruncatedBernoulli(logits=logits, exactly=1000).pairwise_mean(indices)

    logits = logits_for(100_000, 1000)
    work = "joint inclusion of a sample of 1,000 from 100,000"
    for host in (make() for make in HOSTS.values()):
        law = host.ed.TruncatedBernoulli(logits=logits, exactly=1000)
        timing = timed(host, ours, logits, host.numpy(host.draw(law.sample_indices)))
        took = duration(timing.seconds)
        compilation = duration(timing.first_call_extra) if host.name == "numpyro" else ""
        yield Result(work, host.name, took, "", took, "1 s", timing.seconds < 1, compilation)


def value_and_grad(host, fn, x):
    if host.name == "numpyro":
        return jax.value_and_grad(fn)(x)
    x = x.detach().requires_grad_()
    value = fn(x)
    return value, torch.autograd.grad(value, x)


ROWS = {
    "C1": at_least_one,
    "C2": lambda: fixed_size_draws(1000, 50, 1000, (2, 2)),
    "C3": lambda: chain(
        marginals(10_000, 5000, (100, 50)), fixed_size_draws(10_000, 5000, 1, (20, 20))
    ),
    "C4": lambda: marginals(100_000, 1000, (40, 20)),
    "C5": conditional_logit,
    "C6": poisson_binomial,
    "C7": a_million_coins,
    "C8": unequal_strata,
    "C9": gate,
    "C10": joint_inclusion,
}


def member(name, size_of, sizes, call, inputs):
    """A member that times `call(host, draw, size, *inputs(size))`."""

    def prepare(host, size):
        arrays = map(host.array, inputs(size))
        return drawing(host, lambda draw, *arrays: call(host, draw, size, *arrays), *arrays)

    return Member(name, size_of, sizes, prepare)


def coins(size):
    """Logits that expect a third of the coins, so that a bound at a half is far in the tail."""
    return (logits_for(size, size / 3),)


def table(rows):
    """Logits and outcomes for rows of 20 coins."""
    rng = np.random.default_rng(rows)
    return rng.normal(size=(rows, 20)), rng.permuted(
        np.tile(np.arange(20.0) < 5, (rows, 1)), axis=1
    ) * 1.0


def of_half(name, call, sizes=(100, 10_000, 100_000), bound="exactly"):
    """`call(d, draw)` on the law whose bound is half the coins."""

    def on_law(host, draw, size, logits):
        return call(host.ed.TruncatedBernoulli(logits=logits, **{bound: size // 2}), draw)

    return member(f"TruncatedBernoulli({bound}=m/2).{name}", "coins", sizes, on_law, coins)


def of_count(name, call):
    """`call(d, draw, size)` on the law of the count."""

    def on_law(host, draw, size, logits):
        return call(host.ed.PoissonBinomial(logits=logits), draw, size)

    return member(f"PoissonBinomial.{name}", "coins", (100, 10_000, 100_000), on_law, coins)


def of_rows(name, call):
    """`call(host, draw, logits, y)` on rows that each have their own coins."""
    sizes = (10, 1000, 10_000)
    return member(name, "rows of 20", sizes, lambda h, draw, _, *xs: call(h, draw, *xs), table)


@cache
def strata_of(size):
    """Shuffled ids of groups whose sizes have a heavy tail, and a third of each size."""
    rng = np.random.default_rng(size)
    sizes = np.minimum(2 + rng.pareto(1, size), size // 5).astype(int)
    ids = rng.permutation(np.repeat(np.arange(size), sizes)[:size])
    return ids, (np.bincount(ids) + 2) // 3


def of_groups(name, call):
    """`call(host, draw, logits, options)`, where the options give a law its groups and bounds."""

    def on_options(host, draw, size, logits):
        ids, counts = strata_of(size)
        return call(host, draw, logits, {"groups": ids, "exactly": counts})

    return member(name, "coins", (100, 10_000, 100_000), on_options, coins)


def of_grouped_law(name, call):
    """`call(d, draw)` on a law with groups."""

    def on_law(host, draw, logits, options):
        return call(host.ed.TruncatedBernoulli(logits=logits, **options), draw)

    return of_groups(f"TruncatedBernoulli(groups).{name}", on_law)


def _design(host, draw, logits, options):
    mean = host.ed.inclusion_probabilities(
        host.xp.exp(logits), options["exactly"], options["groups"]
    )
    return host.ed.TruncatedBernoulli.from_mean(mean, **options).logits


def _conditional(host, logits, y):
    return host.ed.TruncatedBernoulli(logits=logits, exactly=y.sum(-1))


def _kl(host, draw, size, logits):
    p, q = (host.ed.TruncatedBernoulli(logits=t, at_least=size // 2) for t in (logits, logits / 2))
    return host.kl(p, q)


def _from_mean(host, draw, size, mean):
    return host.ed.TruncatedBernoulli.from_mean(mean, exactly=size // 5).logits


def _indices(host, draw, size, logits):
    return draw(host.ed.TruncatedBernoulli(logits=logits, exactly=10).sample_indices, (1000,))


def _pad_groups(host, size):
    rng = np.random.default_rng(size)
    labels, x = rng.integers(size // 10, size=size), rng.normal(size=(size, 3))
    return lambda: host.ed.pad_groups(labels, x)


MEMBERS = [
    of_rows(
        "NonZeroBernoulli.sample",
        lambda h, draw, t, y: draw(h.ed.NonZeroBernoulli(logits=t).sample),
    ),
    of_rows(
        "NonZeroBernoulli.log_prob and gradient",
        lambda h, _, t, y: value_and_grad(
            h, lambda t: h.ed.NonZeroBernoulli(logits=t).log_prob(y).sum(), t
        ),
    ),
    of_rows(
        "TruncatedBernoulli(exactly=k[row]).sample",
        lambda h, draw, t, y: draw(_conditional(h, t, y).sample),
    ),
    of_rows(
        "TruncatedBernoulli(exactly=k[row]).log_prob",
        lambda h, _, t, y: _conditional(h, t, y).log_prob(y),
    ),
    of_rows(
        "TruncatedBernoulli(exactly=k[row]).mean",
        lambda h, _, t, y: _conditional(h, t, y).mean,
    ),
    of_half("sample", lambda d, draw: draw(d.sample, (10,))),
    of_half("sample", lambda d, draw: draw(d.sample, (10,)), bound="at_least"),
    of_half("sample_straight_through", lambda d, draw: draw(d.sample_straight_through)),
    of_half("log_normalizer", lambda d, _: d.log_normalizer, bound="at_least"),
    of_half("mean", lambda d, _: d.mean),
    of_half("variance", lambda d, _: d.variance),
    of_half("mode", lambda d, _: d.mode),
    of_half("entropy", lambda d, _: d.entropy(), bound="at_least"),
    of_half("pairwise_mean", lambda d, _: d.pairwise_mean(), sizes=(30, 300, 3000)),
    member(
        "TruncatedBernoulli(exactly=10).sample_indices, 1,000 draws",
        "coins", (100, 10_000, 100_000), _indices, coins,
    ),
    member("KL divergence", "coins", (100, 10_000, 100_000), _kl, coins),
    member(
        "TruncatedBernoulli.from_mean", "coins", (100, 1000, 10_000), _from_mean,
        lambda size: (expit(logits_for(size, size // 5)),),
    ),
    of_grouped_law("sample", lambda d, draw: draw(d.sample)),
    of_grouped_law("sample_indices", lambda d, draw: draw(d.sample_indices)),
    of_grouped_law("log_prob_by_group of the mode", lambda d, _: d.log_prob_by_group(d.mode)),
    of_grouped_law("mean", lambda d, _: d.mean),
    of_grouped_law("pairwise_mean of 100 coins", lambda d, _: d.pairwise_mean(np.arange(100))),
    of_groups(
        "inclusion_probabilities(groups)",
        lambda h, _, t, o: h.ed.inclusion_probabilities(h.xp.exp(t), o["exactly"], o["groups"]),
    ),
    of_groups("TruncatedBernoulli.from_mean(groups)", _design),
    of_count("sample, 1,000 draws", lambda d, draw, _: draw(d.sample, (1000,))),
    of_count("log_prob, 100 counts", lambda d, _, m: d.log_prob(m // 3 - 30 + np.arange(100) % 90)),
    of_count("log_survival", lambda d, _, m: d.log_survival(m // 2)),
    of_count("icdf", lambda d, _, m: d.icdf(0.9)),
    of_count("entropy", lambda d, _, m: d.entropy()),
    Member("pad_groups", "rows", (100, 10_000, 100_000), _pad_groups),
]  # fmt: skip
