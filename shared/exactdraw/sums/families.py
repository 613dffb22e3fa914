"""The binomial, Poisson and negative binomial laws, and their exponential tilts.

Tilting by t multiplies the mass at x by exp(t x) and normalises again. Each family is closed under
it, and counts that are tilted alike keep their law given their sum. A family's arrays all have the
shape (..., m), with the counts on the last axis. Methods that speak of the sum drop that axis.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from exactdraw.arrays import safe_log
from exactdraw.backend import Array, Backend
from exactdraw.newton import Step, find_root
from exactdraw.sums.special import deviance, flushed, stirling_remainder

_LARGEST_EXPONENT = 40.0
"""The square of exp(40), which second derivatives hold, is finite in single precision."""


class Binomial(NamedTuple):
    """The successes in `size` trials that each succeed with probability `on`."""

    size: Array
    on: Array
    off: Array
    log_on: Array
    log_off: Array

    def natural_parameter(self) -> Array:
        return self.log_on - self.log_off

    def extremes(self, be: Backend) -> tuple[Array, Array]:
        """The least and the greatest value that is possible."""
        least = be.xp.where(self.log_off == -math.inf, self.size, 0)
        return least, be.xp.where(self.log_on == -math.inf, 0, self.size)

    def mean(self) -> Array:
        return self.size * self.on

    def variance(self) -> Array:
        return self.size * self.on * self.off

    def mode(self, be: Backend) -> Array:
        return be.xp.minimum(be.xp.floor((self.size + 1) * self.on), self.size)

    def log_zero(self) -> Array:
        """log P(0), where `size` is positive."""
        return self.size * self.log_off

    def log_pmf(self, be: Backend, x: Array) -> Array:
        """log P(x), for real x from 0 to `size`."""
        failures = self.size - x
        log_size = safe_log(be, self.size)
        excess = x * self.off - failures * self.on
        return (
            stirling_remainder(be, self.size)
            - stirling_remainder(be, x)
            - stirling_remainder(be, failures)
            - deviance(be, x, excess, log_size + self.log_on)
            - deviance(be, failures, -excess, log_size + self.log_off)
        )

    def tilted(self, be: Backend, shift: Array) -> "Binomial":
        xp = be.xp
        logits = self.natural_parameter() + shift
        likely = logits > 0
        log_odds = xp.where(likely, -logits, logits)
        # At a probability of 0 or 1 the logs have no derivative, but the odds do.
        certain = xp.isinf(logits)
        odds_before = xp.where(likely, self.off, self.on) / xp.where(
            certain, xp.where(likely, self.on, self.off), 1
        )
        growth = _bounded_exp(be, xp.where(likely, -shift, shift))
        odds = xp.where(certain, odds_before * growth, xp.exp(log_odds))
        common = 1 / (1 + odds)
        log_common = -xp.log1p(odds)
        return Binomial(
            self.size,
            on=xp.where(likely, common, odds * common),
            off=xp.where(likely, odds * common, common),
            log_on=xp.where(likely, 0, log_odds) + log_common,
            log_off=xp.where(likely, log_odds, 0) + log_common,
        )

    def origin(self, be: Backend) -> Array:
        """The end of its range that each count is nearer to, and from which it is measured."""
        return be.xp.where(self.on > self.off, self.size, 0)

    def cumulants(self, be: Backend, u: Array) -> Array:
        """log E[exp(u (x - origin))] of each count, for real or complex `u`.

        The parameters are made complex first, or TorchScript could not differentiate them.
        """
        xp = be.xp
        likely = self.on > self.off
        step = xp.where(likely, xp.expm1(-u), xp.expm1(u))
        rare = flushed(be, xp.where(likely, self.off, self.on))
        return self.size * xp.log1p(be.asarray(rare, u) * step)

    def tilted_mean(self, be: Backend, u: Array) -> Array:
        """The mean after a tilt by the complex `u`."""
        lifted = self.on * be.xp.exp(u)
        return self.size * lifted / (self.off + lifted)

    def log_gain(self, be: Backend, after: "Binomial", shift: Array) -> Array:
        """log E[exp(shift (x - after.origin))] of each count, where `after` is its tilt."""
        xp = be.xp
        likely = after.on > after.off
        change = xp.where(likely, self.log_on - after.log_on, self.log_off - after.log_off)
        # After a small shift the two logs nearly cancel, and their errors add up over the trials.
        small = xp.abs(shift) < 1
        return xp.where(small, -after.cumulants(be, xp.where(small, -shift, 0)), self.size * change)

    def shift_to(self, be: Backend, aim: Array, wanted: Array) -> Array:
        """The tilt that brings the expected sum near `aim`, in the rows where it is `wanted`."""
        xp = be.xp
        logits = self.natural_parameter()
        free = xp.isfinite(logits) & (self.size > 0)
        least, greatest = (xp.sum(x, axis=-1) for x in self.extremes(be))
        level = xp.log((aim - least) / (greatest - aim))
        lower = xp.where(wanted, level - xp.max(xp.where(free, logits, -math.inf), axis=-1), 0)
        upper = xp.where(wanted, level - xp.min(xp.where(free, logits, math.inf), axis=-1), 0)

        def newton_step(_: Array | int, shift: Array) -> Step:
            moved = logits + shift[..., None]
            likely = xp.astype(moved > 0, moved.dtype)
            rare = be.sigmoid(-xp.abs(moved))
            doubt = self.size * rare
            lost = xp.sum(doubt * likely, axis=-1)
            gained = xp.sum(doubt * (1 - likely), axis=-1)
            variance = xp.sum(doubt * (1 - rare), axis=-1)
            surplus = xp.sum(self.size * likely, axis=-1) - aim
            # The log ratio of what lifts the sum to what lowers it is nearly linear in the shift.
            lift = gained + xp.clip(surplus, 0, None)
            drop = lost - xp.clip(surplus, None, 0)
            slope = variance / (gained + lost) * (gained / lift + lost / drop)
            close = 8 * xp.abs(lift - drop) < 1 + xp.sqrt(variance)
            return Step(lift < drop, shift - xp.log(lift / drop) / slope, close)

        start = xp.minimum(xp.clip(lower, 0, None), upper)
        return find_root(be, newton_step, start, (lower - 1, upper + 1), wanted, limit=32)


class Poisson(NamedTuple):
    """See `Binomial` for what the methods mean."""

    rate: Array
    log_rate: Array

    def natural_parameter(self) -> Array:
        return self.log_rate

    def extremes(self, be: Backend) -> tuple[Array, Array]:
        return _unbounded(be, self.log_rate)

    def mean(self) -> Array:
        return self.rate

    def variance(self) -> Array:
        return self.rate

    def mode(self, be: Backend) -> Array:
        return be.xp.floor(self.rate)

    def log_zero(self) -> Array:
        return -self.rate

    def log_pmf(self, be: Backend, x: Array) -> Array:
        return -stirling_remainder(be, x) - deviance(be, x, x - self.rate, self.log_rate)

    def tilted(self, be: Backend, shift: Array) -> "Poisson":
        xp = be.xp
        log_rate = self.log_rate + shift
        moderate = (xp.abs(shift) < _LARGEST_EXPONENT) | (log_rate == -math.inf)
        rate = xp.where(moderate, self.rate * _bounded_exp(be, shift), xp.exp(log_rate))
        return Poisson(rate, log_rate)

    def origin(self, be: Backend) -> Array:
        return be.xp.zeros_like(self.rate)

    def cumulants(self, be: Backend, u: Array) -> Array:
        return be.asarray(self.rate, u) * be.xp.expm1(u)

    def tilted_mean(self, be: Backend, u: Array) -> Array:
        return self.rate * be.xp.exp(u)

    def log_gain(self, be: Backend, after: "Poisson", shift: Array) -> Array:
        xp = be.xp
        small = xp.abs(shift) < 1
        return xp.where(
            small, self.cumulants(be, xp.where(small, shift, 0)), after.rate - self.rate
        )

    def shift_to(self, be: Backend, aim: Array, wanted: Array) -> Array:
        return be.xp.where(wanted, be.xp.log(aim) - be.logsumexp(self.log_rate), 0)


class NegativeBinomial(NamedTuple):
    """The successes, each of probability `on`, that come before a real number `size` of failures.

    See `Binomial` for what the methods mean.
    """

    size: Array
    on: Array
    off: Array
    log_on: Array
    log_off: Array

    def natural_parameter(self) -> Array:
        return self.log_on

    def extremes(self, be: Backend) -> tuple[Array, Array]:
        return _unbounded(be, self.log_on)

    def odds(self) -> Array:
        """The length over which the upper tail falls by a factor e, give or take 1."""
        return self.on / self.off

    def mean(self) -> Array:
        return self.size * self.odds()

    def variance(self) -> Array:
        return self.mean() / self.off

    def mode(self, be: Backend) -> Array:
        return be.xp.where(self.size > 1, be.xp.floor((self.size - 1) * self.odds()), 0)

    def log_zero(self) -> Array:
        return self.size * self.log_off

    def log_pmf(self, be: Backend, x: Array) -> Array:
        trials = self.size + x
        log_trials = safe_log(be, trials)
        excess = x * self.off - self.size * self.on
        return (
            (safe_log(be, self.size) - log_trials)
            + stirling_remainder(be, trials)
            - stirling_remainder(be, x)
            - stirling_remainder(be, self.size)
            - deviance(be, x, excess, log_trials + self.log_on)
            - deviance(be, self.size, -excess, log_trials + self.log_off)
        )

    def tilted(self, be: Backend, shift: Array) -> "NegativeBinomial":
        xp = be.xp
        log_on = self.log_on + shift
        on = xp.where(log_on == -math.inf, self.on * _bounded_exp(be, shift), xp.exp(log_on))
        rare = on < 0.5
        off = xp.where(rare, 1 - on, -xp.expm1(log_on))
        log_off = xp.where(rare, xp.log1p(-xp.where(rare, on, 0)), xp.log(off))
        return NegativeBinomial(self.size, on, off, log_on, log_off)

    def origin(self, be: Backend) -> Array:
        return be.xp.zeros_like(self.size)

    def cumulants(self, be: Backend, u: Array) -> Array:
        odds = be.asarray(flushed(be, self.odds()), u)
        return -be.asarray(self.size, u) * be.xp.log1p(-odds * be.xp.expm1(u))

    def tilted_mean(self, be: Backend, u: Array) -> Array:
        return self.mean() * be.xp.exp(u) / (1 - self.odds() * be.xp.expm1(u))

    def log_gain(self, be: Backend, after: "NegativeBinomial", shift: Array) -> Array:
        xp = be.xp
        change = self.log_off - after.log_off
        small = (xp.abs(shift) < 1) & (xp.abs(change) < 1)
        return xp.where(small, -after.cumulants(be, xp.where(small, -shift, 0)), self.size * change)

    def shift_to(self, be: Backend, aim: Array, wanted: Array) -> Array:
        """The tilt that brings the expected sum, plus the largest odds, near `aim`.

        With the odds counted in, no tail gets longer than `aim`, however small `size` is.
        """
        xp = be.xp
        top = xp.max(self.log_on, axis=-1)
        below_top = self.log_on - top[..., None]

        def newton_step(_: Array | int, log_odds: Array) -> Step:
            largest = xp.exp(log_odds)
            odds = 1 / xp.expm1(xp.log1p(1 / largest)[..., None] - below_top)
            total = largest + xp.sum(self.size * odds, axis=-1)
            variance = largest * (1 + largest) + xp.sum(self.size * odds * (1 + odds), axis=-1)
            slope = variance / (1 + largest) / total
            close = 8 * xp.abs(total - aim) < xp.sqrt(variance)
            return Step(total < aim, log_odds - xp.log(total / aim) / slope, close)

        upper = xp.log(aim)
        lower = upper - xp.log1p(xp.sum(self.size, axis=-1))
        log_odds = find_root(be, newton_step, lower, (lower - 1, upper + 1), wanted, limit=16)
        # Rounding must not carry the largest probability to 1.
        ceiling = -top * (1 - 2 * xp.finfo(top.dtype).eps)
        return xp.where(wanted, xp.minimum(be.log_sigmoid(log_odds) - top, ceiling), 0)


Family: TypeAlias = Binomial | Poisson | NegativeBinomial


def mapped(family: Family, fn: Callable[[Array], Array]) -> Family:
    """The family with `fn` applied to each of its arrays."""
    return type(family)(*map(fn, family))


def with_new_axis(family: Family) -> Family:
    """The family of shape (..., m, 1), which broadcasts against several points for each count."""
    return mapped(family, lambda x: x[..., None])


def tail_length(be: Backend, family: Family) -> Array:
    """The scale of the sum's exponential upper tail, or 0 if that tail is lighter."""
    if isinstance(family, NegativeBinomial):
        return be.xp.max(family.odds(), axis=-1)
    return be.xp.zeros_like(family[0][..., 0])


def lost_derivatives(be: Backend, family: Family, x: Array) -> Array:
    """Zeros with the two derivatives of P(x) that exp(log P(x)) lacks where a count is certain.

    To second order, the mass that leaves the certain value goes one or two steps from it, and the
    mean and the variance say how much goes where.
    """
    xp = be.xp
    origin = family.origin(be)
    steps = xp.where(origin > 0, origin - x, x)
    variance = family.variance()
    moved = xp.where(origin > 0, origin - family.mean(), family.mean())
    two_steps = (variance + moved**2 - moved) / 2
    mass = xp.where(steps == 1, moved - 2 * two_steps, xp.where(steps == 2, two_steps, 0))
    return xp.where(xp.isinf(family.natural_parameter()), mass, 0)


def _unbounded(be: Backend, natural_parameter: Array) -> tuple[Array, Array]:
    zeros = be.xp.zeros_like(natural_parameter)
    return zeros, be.xp.where(natural_parameter == -math.inf, zeros, math.inf)


def _bounded_exp(be: Backend, x: Array) -> Array:
    return be.xp.exp(be.xp.clip(x, None, _LARGEST_EXPONENT))
