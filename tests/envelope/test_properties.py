"""Random concave functions, with kinks and straight pieces, at any location and scale."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

KINKS = 4


def numbers(low, high, size):
    return st.lists(st.floats(low, high, width=32), min_size=size, max_size=size).map(np.array)


@given(
    kinks=numbers(-4, 4, KINKS),
    turns=numbers(0, 8, KINKS),
    tilt=st.floats(-0.9, 0.9),
    curvature=st.sampled_from([0.0, 0.0, 0.25, 30.0]),
    decades=st.integers(-9, 9),
    shift=st.floats(-1000, 1000),
    cut=st.sampled_from([-np.inf, -1.0, 3.0]),
)
def test_the_target_lies_between_squeeze_and_hull(
    host, kinks, turns, tilt, curvature, decades, shift, cut
):
    scale, turns = 10.0**decades, turns + 0.125
    tilt = float(tilt * turns.sum())

    def standard(xp, z, kinks, turns):
        return tilt * z - curvature * z * z - (turns * xp.abs(z[..., None] - kinks)).sum(-1)

    def log_density(x):
        return standard(host.xp, x / scale - shift, host.array(kinks), host.array(turns))

    draws = host.draw(host.ed.ars, log_density, 1000, low=(cut + shift) * scale)
    z = np.sinh(np.linspace(np.arcsinh(max(cut, -1000)), np.arcsinh(1000), 40_001))
    x, target = host.array((z + shift) * scale)[1::40], standard(np, z, kinks, turns)
    slack = 1e-9 * (1 + np.abs(target[1::40]))
    assert np.all(host.numpy(draws.envelope.squeeze(x)) <= target[1::40] + slack)
    assert np.all(host.numpy(draws.envelope.upper(x)) >= target[1::40] - slack)
    points = draws.envelope.points
    assert np.all(np.diff(host.numpy(points)) >= 0)

    mass = integrate.cumulative_trapezoid(np.exp(target - target.max()), z, initial=0)
    samples = host.numpy(draws.samples) / scale - shift
    assert stats.kstest(samples, lambda t: np.interp(t, z, mass / mass[-1])).pvalue > 1e-5
