"""Entropy and Kullback-Leibler divergence."""

import math

from exactdraw.arrays import nan_unless, snap
from exactdraw.backend import Array, Backend
from exactdraw.counts.arguments import broadcast
from exactdraw.counts.batching import over_rows
from exactdraw.counts.law import Law, Rows
from exactdraw.counts.moments import Solved, excess_moments, marginals, possible_sides, solve
from exactdraw.counts.tilt import Tilted

NO_FORMULA = (
    "The KL divergence of a TruncatedBernoulli is known only against another one, or against "
    "Bernoulli(...).to_event(1)."
)


def entropy(be: Backend, law: Law) -> Array:
    return over_rows(be, _entropy, law)[0]


def _entropy(be: Backend, law: Law) -> tuple[Array]:
    solved = solve(be, law)
    log_on, log_off = _finite_logs(be, solved.coins)
    on, off = marginals(be, solved)
    total = solved.tilt.shift * _mean_excess(be, law, solved) + be.xp.log(solved.mass)
    return (_not_negative(be, total - be.xp.sum(on * log_on + off * log_off, axis=-1)),)


def kl_divergence(be: Backend, p: Law, q: Law) -> Array:
    """E_p[log p - log q]. Both logs are linear in the coins, so the marginals of p suffice."""
    if p.coins.size != q.coins.size:
        raise ValueError(
            f"A KL divergence needs the same coins on both sides, but p has {p.coins.size} "
            f"and q has {q.coins.size}."
        )
    broadcast({"the batch of p": p.batch_shape, "the batch of q": q.batch_shape})
    xp, ours, theirs = be.xp, solve(be, p), solve(be, q)
    on, off = marginals(be, ours)
    (p_on, p_off), (q_on, q_off) = _finite_logs(be, ours.coins), _finite_logs(be, theirs.coins)
    excess = _mean_excess(be, p, ours)
    their_excess = excess + (ours.tilt.anchor - theirs.tilt.anchor)
    total = xp.sum(on * (p_on - q_on) + off * (p_off - q_off), axis=-1)
    total = total + (theirs.tilt.shift * their_excess - ours.tilt.shift * excess)
    total = _not_negative(be, total + xp.log(theirs.mass / ours.mass))
    total = xp.where(_covers(be, theirs.rows, ours.rows), total, math.inf)
    return nan_unless(be, ours.rows.valid & theirs.rows.valid, total)


def _covers(be: Backend, outer: Rows, inner: Rows) -> Array:
    """Whether every outcome that is possible under `inner` is possible under `outer`."""
    low, high = inner.feasible_counts(be)
    can_be_on, can_be_off = possible_sides(be, inner)
    barred = (can_be_on & (outer.logits == -math.inf)) | (can_be_off & (outer.logits == math.inf))
    return (low >= outer.low) & (high <= outer.high) & ~be.xp.any(barred, axis=-1)


def _mean_excess(be: Backend, law: Law, solved: Solved) -> Array:
    return be.xp.zeros_like(solved.mass) if law.exact else excess_moments(be, solved)[0]


def _finite_logs(be: Backend, coins: Tilted) -> tuple[Array, Array]:
    """The logs of both sides, with 0 for a side that never comes up, since 0 log 0 is 0."""
    log_rare = be.xp.where(coins.log_rare == -math.inf, 0, coins.log_rare)
    return coins._replace(log_rare=log_rare).log_on_and_off(be)


def _not_negative(be: Backend, x: Array) -> Array:
    return snap(be, x, be.xp.where(x < 0, 0, x))
