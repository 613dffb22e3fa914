"""What can be wrong with a target. Each lane carries a code, which becomes an error or a NaN."""

from enum import IntEnum

import numpy as np

from exactdraw.backend import Array, Backend


class Fault(IntEnum):
    """The code of a lane."""

    NONE = 0
    BAD_INPUT = 1
    NO_SUPPORT = 2
    NOT_INTEGRABLE = 3
    IMPRECISE = 4
    NOT_CONCAVE = 5
    UNSETTLED = 6
    OTHER_ENVELOPE = 7
    OVERFLOW = 8


_MESSAGES = {
    Fault.BAD_INPUT: "low must be below high, and no bound or parameter may be NaN",
    Fault.NO_SUPPORT: (
        "log_density, or its derivative, is NaN or infinite at every point tried. Check it and "
        "its parameters, and if its support is narrow, give that as low and high"
    ),
    Fault.NOT_INTEGRABLE: (
        "exp(log_density) is not integrable: it falls too slowly towards an infinite bound, or "
        "has too strong a pole. Check the signs in log_density, or give a finite low and high"
    ),
    Fault.IMPRECISE: (
        "precision is lost: log_density is too large at its mode, or too narrow for its location, "
        "to be resolved in this dtype. Drop its constant terms, centre x, or use float64"
    ),
    Fault.NOT_CONCAVE: (
        "log_density is not concave. Use arms, which takes any smooth target. If it is concave on "
        "paper, then its derivative is wrong or precision is lost as large terms cancel in it: "
        "try float64"
    ),
    Fault.UNSETTLED: (
        "log_density is too rough to follow. Check that it is integrable and that its derivative "
        "is right and not NaN, and try float64"
    ),
    Fault.OTHER_ENVELOPE: (
        "envelope was built for another log_density or other bounds. Leave it out to build anew"
    ),
    Fault.OVERFLOW: (
        "exp(log_density) is not integrable, or log_density overflows where there is still mass. "
        "Check that it falls on both sides, and write it with stable functions such as softplus, "
        "log_sigmoid and logaddexp. If its support does end there, give that end as low or high"
    ),
}


class TargetError(ValueError):
    """A target cannot be drawn from or integrated."""


def flag(be: Backend, fault: Array, where: Array, kind: Fault) -> Array:
    """`fault`, with `kind` recorded `where` it was found. An earlier one is the likelier cause."""
    return be.xp.where(where & (fault == 0), int(kind), fault)


def or_nan(be: Backend, x: Array, fault: Array) -> Array:
    """`x`, with NaN in the lanes that have a fault."""
    return be.xp.where(fault == 0, x, be.xp.nan)


def raise_any(be: Backend, fault: Array) -> None:
    """Raise the first fault of a batch, unless the host is tracing."""
    if not be.is_concrete(fault):
        return
    codes = be.to_numpy(fault)
    if not codes.any():
        return
    first = tuple(np.argwhere(codes)[0].tolist())
    kind = Fault(int(codes[first]))
    place = f"In batch element {first} ({np.count_nonzero(codes)} in all), " if first else ""
    raise TargetError(f"{place}{_MESSAGES[kind]}.")
