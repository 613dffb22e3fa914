"""What `ars` returns, and the check of an envelope that is passed back to it."""

import math
from typing import Any, ClassVar, NamedTuple

from exactdraw.backend import Array, Backend
from exactdraw.envelope import ars, tangent_set
from exactdraw.envelope.faults import Fault, flag, or_nan, raise_any
from exactdraw.envelope.tangent_set import TangentSet
from exactdraw.envelope.target import Target, evaluate


class Envelope:
    """Bounds on a concave log density: its tangents from above and its chords from below."""

    backend: ClassVar[Backend]

    def __init__(self, target: Target, tangents: TangentSet) -> None:
        self._target = target
        self._tangents = tangents

    @property
    def points(self) -> Array:
        """The tangent points, ascending. Under `jit` or `vmap`, NaN pads them to a fixed number."""
        be = self.backend
        x = self._tangents.points.parts[..., 0, :]
        size = self._tangents.size
        if be.is_concrete(size) and size.ndim == 0:
            return x[: int(size)]
        return be.xp.where(be.xp.arange(x.shape[-1]) < size[..., None], x, math.nan)

    def upper(self, x: Any) -> Array:
        """The hull at `x`: the lowest tangent, or -inf where the support is known to have ended."""
        return self._sandwich(x)[1]

    def squeeze(self, x: Any) -> Array:
        """The chord through the points on either side of `x`, or -inf beyond the outer points."""
        return self._sandwich(x)[0]

    def log_density(self, x: Any) -> Array:
        """The target at `x`, or -inf outside its support."""
        be = self.backend
        centre = self._tangents.centre.x
        x = be.asarray(x, centre)
        inside = (x > self._target.low) & (x < self._target.high)
        value = be.without_gradients(evaluate, self._target, be.xp.where(inside, x, centre))
        return be.xp.where(inside, value, -math.inf)

    def _sandwich(self, x: Any) -> list[Array]:
        be = self.backend
        x = be.asarray(x, self._tangents.span)

        def bounds(tangents: TangentSet) -> list[Array]:
            both = tangent_set.sandwich(be, tangents, be.xp.reshape(x, (-1,)))
            return [be.xp.reshape(or_nan(be, bound, tangents.fault), x.shape) for bound in both]

        # An envelope that has come out of `vmap` has leading axes.
        for _ in range(self._tangents.size.ndim):
            bounds = be.vmap(bounds)
        return bounds(self._tangents)


class Draws(NamedTuple):
    """The result of `ars`."""

    samples: Array
    num_evals: Array
    """The points at which this call evaluated the log density to build and tighten the envelope."""
    num_proposals: Array
    """The draws, and the proposals that were rejected on the way to them."""
    envelope: Envelope
    num_probes: Array
    """The further points at which it looked for a second mode, a heavy tail or an overflow."""


def report(envelope_type: type[Envelope], target: Target, run: ars.Run) -> Draws:
    """The result of a run for the user. A fault raises, unless the host is tracing."""
    raise_any(envelope_type.backend, run.tangents.fault)
    envelope = envelope_type(target, run.tangents)
    return Draws(run.samples, run.num_evals, run.num_proposals, envelope, run.num_probes)


def resume(
    be: Backend, target: Target, envelope: Any, num_samples: int
) -> tuple[Target, TangentSet | None]:
    """The target and the tangents to go on from. A bound that was left out is the envelope's."""
    if envelope is None:
        return target, None
    if not isinstance(envelope, Envelope) or envelope.backend is not be:
        raise ValueError(f"envelope must come from an earlier call of ars, but got {envelope!r}.")
    tangents = envelope._tangents
    if tangents.size.ndim or tangents.span.dtype != target.low.dtype:
        raise ValueError(
            f"envelope must be a single one in {target.low.dtype}, but has shape "
            f"{tuple(tangents.size.shape)} and {tangents.span.dtype}. Leave it out to build anew."
        )

    earlier = envelope._target
    low = be.xp.where(target.low == -math.inf, earlier.low, target.low)
    high = be.xp.where(target.high == math.inf, earlier.high, target.high)
    bounds_differ = (low != earlier.low) | (high != earlier.high)
    # While the host traces, the arrays keep their size, so that an envelope can be a loop's state.
    held = int(tangents.size) if be.is_concrete(tangents.size) else 0
    capacity = max(ars.capacity(num_samples, held), tangents.points.x.shape[0])
    tangents = tangents._replace(
        points=tangent_set.resize(be, tangents.points, tangents.size, capacity),
        fault=flag(be, tangents.fault, bounds_differ, Fault.OTHER_ENVELOPE),
    )
    return target._replace(low=low, high=high), tangents
