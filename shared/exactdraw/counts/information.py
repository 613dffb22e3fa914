"""Entropy and Kullback-Leibler divergence.

A log probability is linear in the coins, so its expectation needs only their marginals.
"""

import math

from exactdraw.arrays import nan_unless, snap
from exactdraw.backend import Array, Backend
from exactdraw.counts.batching import over_rows
from exactdraw.counts.law import Law, Rows
from exactdraw.counts.moments import Solved, excess_moments, marginals, possible_sides, solve
from exactdraw.counts.tilt import Tilted

NO_FORMULA = (
    "The KL divergence of a TruncatedBernoulli is known only against another one with the same "
    "groups, or against Bernoulli(...).to_event(1)."
)


def entropy(be: Backend, law: Law) -> Array:
    """-E[log P(x)] for each row."""
    return over_rows(be, _entropy, law)[0]


def kl_divergence(be: Backend, p: Law, q: Law) -> Array:
    """E_p[log p - log q] for each row. It is infinite where p has an outcome that q has not."""
    xp = be.xp
    solved_p = solve(be, p)
    solved_q = solve(be, q)
    on, off = marginals(be, solved_p)
    p_on, p_off = _finite_logs(be, solved_p.coins)
    q_on, q_off = _finite_logs(be, solved_q.coins)
    of_coins = xp.sum(on * (p_on - q_on) + off * (p_off - q_off), axis=-1)

    excess_p = _mean_excess(be, p, solved_p)
    excess_q = excess_p + (solved_p.tilt.anchor - solved_q.tilt.anchor)
    of_tilts = solved_q.tilt.shift * excess_q - solved_p.tilt.shift * excess_p

    total = _not_negative(be, of_coins + of_tilts + xp.log(solved_q.mass / solved_p.mass))
    total = xp.where(_covers(be, solved_q.rows, solved_p.rows), total, math.inf)
    return nan_unless(be, solved_p.rows.valid & solved_q.rows.valid, total)


def _entropy(be: Backend, law: Law) -> tuple[Array]:
    solved = solve(be, law)
    on, off = marginals(be, solved)
    log_on, log_off = _finite_logs(be, solved.coins)
    of_coins = be.xp.sum(on * log_on + off * log_off, axis=-1)
    of_tilt = solved.tilt.shift * _mean_excess(be, law, solved)
    return (_not_negative(be, of_tilt + be.xp.log(solved.mass) - of_coins),)


def _covers(be: Backend, outer: Rows, inner: Rows) -> Array:
    """Whether every outcome that is possible under `inner` is possible under `outer`."""
    low, high = inner.feasible_counts(be)
    can_be_on, can_be_off = possible_sides(be, inner)
    barred = (can_be_on & (outer.logits == -math.inf)) | (can_be_off & (outer.logits == math.inf))
    return (low >= outer.low) & (high <= outer.high) & ~be.xp.any(barred, axis=-1)


def _mean_excess(be: Backend, law: Law, solved: Solved) -> Array:
    """E[count - anchor]."""
    return be.xp.zeros_like(solved.mass) if law.exact else excess_moments(be, solved)[0]


def _finite_logs(be: Backend, coins: Tilted) -> tuple[Array, Array]:
    """The logs of both sides, with 0 for a side that never comes up, since 0 log 0 is 0."""
    log_rare = be.xp.where(coins.log_rare == -math.inf, 0, coins.log_rare)
    return coins._replace(log_rare=log_rare).log_on_and_off(be)


def _not_negative(be: Backend, x: Array) -> Array:
    return snap(be, x, be.xp.where(x < 0, 0, x))
