"""Every way of drawing, against exact cdfs."""

import numpy as np
import pytest
from scipy import stats

from tests.envelope.targets import (
    CASES,
    CONCAVE,
    IMPRECISE,
    IMPROPER,
    NOT_CONCAVE,
    arguments,
    assert_follows,
    without,
)

FEW, MANY = 5000, 200_000


def ars(host, name, count=MANY, **options):
    log_density, bounds = arguments(host, name)
    return host.draw(host.ed.ars, log_density, count, **(bounds | options))


def arms(host, name):
    log_density, bounds = arguments(host, name)
    return host.draw(host.ed.arms, log_density, 20_000, **bounds)


def fresh_hulls(host, name):
    log_density, bounds = arguments(host, name)
    low = host.array(np.full(20_000, bounds["low"], float))
    return host.draw(host.ed.LogConcave(log_density, low=low, high=bounds["high"]).sample)


@pytest.mark.parametrize("name", CONCAVE)
def test_one_hull_and_many_draws(any_host, name):
    samples = ars(any_host, name).samples
    assert_follows(any_host, samples, CASES[name].law)
    assert CASES[name].low <= samples.min() <= samples.max() <= CASES[name].high


@without("numpyro-float64")
@pytest.mark.parametrize("name", CONCAVE)
def test_a_fresh_hull_for_each_draw(any_host, name):
    assert_follows(any_host, fresh_hulls(any_host, name), CASES[name].law)


@pytest.mark.parametrize("name", CONCAVE)
def test_adapting_in_small_batches(host, name):
    samples = host.xp.concat([ars(host, name, FEW).samples for _ in range(4)])
    assert_follows(host, samples, CASES[name].law)


@pytest.mark.parametrize("name", ["log rate", "straight", "NaN outside"])
def test_the_remainder_beside_the_boxes_has_its_mass(host, name):
    """The boxes stop short of the tails, which a KS test would hardly notice."""
    samples = np.concatenate([host.numpy(ars(host, name).samples) for _ in range(10)])
    cuts = np.array([0, 1e-5, 1e-4, 5e-4, 1e-3, 3e-3, 1e-2, 0.1, 0.5])
    cuts = np.append(cuts, 1 - cuts[-2::-1])
    counts, _ = np.histogram(CASES[name].law.cdf(samples).clip(0, 1), cuts)
    assert stats.chisquare(counts, np.diff(cuts) * len(samples)).pvalue > 1e-4
    assert abs(np.corrcoef(samples[1:], samples[:-1])[0, 1]) < 4 / np.sqrt(len(samples))


def test_few_evaluations_and_proposals(host):
    runs = [ars(host, "log rate", FEW) for _ in range(21)]
    assert np.median([int(run.num_evals) for run in runs]) <= 60
    assert all(FEW <= run.num_proposals <= 1.01 * FEW for run in runs)


def test_every_evaluation_is_counted(pyro_host):
    seen = []

    def log_density(x):
        seen.append(x.numel())
        return -x * x / 2

    for count in (1, FEW, MANY):
        seen.clear()
        draws = pyro_host.ed.ars(log_density, count)
        assert draws.num_evals + draws.num_probes == sum(seen)
    seen.clear()
    assert pyro_host.ed.arms(log_density, FEW).num_evals == sum(seen)


def test_an_envelope_goes_on_tightening(pyro_host):
    host = pyro_host
    first = ars(host, "steep edge", FEW)
    second = ars(host, "steep edge", FEW, envelope=first.envelope, low=-np.inf)
    assert_follows(host, second.samples, CASES["steep edge"].law)
    assert set(first.envelope.points.tolist()) < set(second.envelope.points.tolist())
    assert second.num_evals < first.num_evals / 2
    for name, bounds in [("straight", {}), ("steep edge", {"low": 1.0})]:
        with pytest.raises(ValueError, match="built for another"):
            ars(host, name, FEW, envelope=first.envelope, **bounds)


@without("numpyro-float64")
@pytest.mark.parametrize("name", [*NOT_CONCAVE, *CONCAVE])
def test_arms(any_host, name):
    chain = arms(any_host, name)
    assert_follows(any_host, chain.samples, CASES[name].law)
    assert chain.accept_rate > 0.99


@without("numpyro-float64")
@pytest.mark.parametrize("name", ["student", "cauchy"])
def test_arms_reaches_heavy_tails(any_host, name):
    samples = np.concatenate([any_host.numpy(arms(any_host, name).samples) for _ in range(10)])
    beyond = int((np.abs(samples) > CASES[name].law.isf(5e-4)).sum())
    assert stats.binomtest(beyond, len(samples), 1e-3).pvalue > 1e-4


def test_arms_finds_a_spike_that_its_first_points_miss(pyro_host):
    law = stats.norm(2.13, 0.002)

    def log_density(x):
        return pyro_host.xp.logaddexp(-x * x / 18, np.log(750) - ((x - 2.13) / 0.002) ** 2 / 2)

    chain = pyro_host.ed.arms(log_density, 20_000)
    mixed = stats.kstest(chain.samples, lambda x: (2 * stats.norm.cdf(x / 3) + law.cdf(x)) / 3)
    assert mixed.pvalue > 1e-4


def test_arms_finds_every_one_of_many_narrow_modes(pyro_host):
    modes = pyro_host.array(50.0 * np.arange(20))
    chain = pyro_host.ed.arms(lambda x: (-50 * (x[..., None] - modes) ** 2).logsumexp(-1), 20_000)
    counts = np.bincount((chain.samples / 50).round().long(), minlength=20)
    assert stats.chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize("log_density", [lambda x: -x.log1p(), lambda x: -x.log() - x])
def test_arms_refuses_an_integral_that_diverges_slowly(pyro_host, log_density):
    with pytest.raises(ValueError, match="integrable"):
        pyro_host.ed.arms(log_density, 100, low=0)


def test_the_metropolis_step_corrects_a_hull_that_is_too_low(pyro_host, monkeypatch):
    from exactdraw.envelope import mesh

    exact = mesh.hull

    def sunken(be, points):
        hull = exact(be, points)
        dip = np.where(hull.anchor > 0, 1.5, 0.0)
        return hull._replace(peak=hull.peak - dip, log_mass=hull.log_mass - dip)

    monkeypatch.setattr(mesh, "hull", sunken)
    chain = arms(pyro_host, "two modes")
    assert 0.3 < chain.accept_rate < 0.9
    assert_follows(pyro_host, chain.samples[::10], CASES["two modes"].law)


@without("numpyro-float64")
@pytest.mark.parametrize("draw", [ars, fresh_hulls])
@pytest.mark.parametrize("name", NOT_CONCAVE)
def test_a_target_that_is_not_concave_is_sent_to_arms(any_host, name, draw):
    with pytest.raises(ValueError, match=r"not concave\. Use arms"):
        draw(any_host, name)


@without("numpyro-float64")
@pytest.mark.parametrize("draw", [ars, fresh_hulls, arms])
@pytest.mark.parametrize("name", IMPROPER)
def test_an_improper_target_is_refused(any_host, name, draw):
    with pytest.raises(ValueError, match=CASES[name].law):
        draw(any_host, name)


@without("numpyro-float64")
@pytest.mark.parametrize("draw", [ars, fresh_hulls, arms])
@pytest.mark.parametrize("name", IMPRECISE)
def test_lost_precision_is_reported(any_host, name, draw):
    if any_host.dtype == "float64":
        result = draw(any_host, name)
        assert_follows(any_host, getattr(result, "samples", result), CASES[name].law)
    else:
        with pytest.raises(ValueError, match=r"precision is lost.*float64"):
            draw(any_host, name)
