"""The calibration's own parts: the two readings of a model agree, and the checks can fail."""

import numpy as np
import pytest
from scipy import signal, special

from tests.calibration import errors, hosted, ranks
from tests.calibration.checks import DRAWS, Result, Trial, to_standard_units
from tests.calibration.hosted import Layout
from tests.calibration.program import Units
from tests.calibration.reference import Reference, log_density
from tests.hosts import HOSTS


def host_log_density(host, seed, reference, layout):
    """The host's log density at the reference's values, less that of any imputed values."""
    values = {name: hosted.to_host(host, reference, name, layout) for name in reference.values}
    data = {name: hosted.to_host(host, reference, name, layout) for name in reference.data}
    model = hosted.hosted_model(host, seed, layout)
    if host.name == "pyro":
        trace = host.handlers.trace(host.handlers.condition(model, values)).get_trace(data)
        return float(trace.log_prob_sum(lambda name, _: not name.endswith("_unobserved")))
    steps = {}
    for name, site in reference.latent.items():
        if site.in_scan:
            steps.setdefault(name.split("@")[0], []).append(values.pop(name))
    values |= {name: host.xp.stack(x) for name, x in steps.items()}

    def total(values):
        seeded = host.handlers.seed(model, 0)
        terms, _ = host.ppl.infer.util.compute_log_probs(seeded, (data,), {}, values)
        return sum(x for name, x in terms.items() if not name.endswith("_unobserved"))

    return float(host.jit(total)(values))


def assert_readings_agree(host, seed):
    rows = Reference(seed, 1).rows.size
    order = np.append(np.arange(rows)[::-1], [0, 0, 3])
    layout = [Layout(), Layout(Units(100.0, 300.0), order), Layout(copies=3)][seed % 3]
    reference = Reference(seed, layout.copies or 1, units=layout.units)
    found = host_log_density(host, seed, reference, layout)
    assert found == pytest.approx(reference.log_density().sum(), abs=1e-6), seed


def test_hosts_and_reference_have_one_density(host):
    for seed in range(120 if host.name == "pyro" else 4):
        assert_readings_agree(host, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4, 120))
def test_numpyro_and_reference_have_one_density(seed):
    assert_readings_agree(HOSTS["numpyro"](), seed)


def test_units_change_nothing_else():
    units = Units(1e-4, 3e-3)
    for seed in range(60):
        standard = Reference(seed, 3)
        changed = Reference(seed, 3, units=units)
        for name, x in to_standard_units(seed, changed.values, units).items():
            np.testing.assert_allclose(x, standard.values[name], atol=1e-6, err_msg=str(seed))
        jacobian = changed.log_density() - standard.log_density()
        assert np.ptp(jacobian) < 1e-6, seed


def test_errors_allow_for_autocorrelation():
    noise = np.random.default_rng(0).normal(size=(2000, 500))
    chains = np.tanh(signal.lfilter([0.3], [1, -0.95], noise, axis=0))
    z = errors.z_of_zero_mean(chains, least_size=np.inf)
    assert 0.85 < z.std() < 1.1


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (0.05, 1), (0, 0.95)])
def test_pooled_ranks_see_a_few_percent(shift, scale):
    rng = np.random.default_rng(0)
    results = []
    for seed in range(40):
        noise = rng.normal(size=(500, 100, 5))
        chain = signal.lfilter([0.6], [1, -0.8], noise, axis=0)[100:]
        scores = ranks.scores(shift + scale * chain, rng.normal(size=(100, 5)), rng)
        means = {kind: x.mean() for kind, x in scores.items()}
        results.append(Result(seed, "pyro", "ARS", "copies", "", scores=means))
    lines, passed = ranks.pooled(results)
    assert len(lines) == 4
    assert passed == ((shift, scale) == (0, 1)), lines


def test_every_model_gives_its_own_draws_a_density():
    for seed in range(300):
        assert np.isfinite(Reference(seed, 20).log_density()).all(), seed


class Resampled(Trial):
    """Draws by importance resampling from the prior, with the likelihood raised to `power`."""

    power = 1.0

    def draw(self, reference, layout=hosted.PLAIN):
        proposals = Reference(self.seed, 200_000, stream=1, observing=False)
        joint = log_density(self.seed, proposals.values, reference.data)
        weights = special.softmax(self.power * (joint - proposals.log_density()))
        chosen = np.random.default_rng(0).choice(len(weights), DRAWS["pyro"], p=weights)
        return {name: x[chosen, None] for name, x in proposals.values.items()}


# Model 54 is a regression on 12 rows.
@pytest.mark.parametrize(("power", "passes"), [(1.0, True), (0.6, False)])
def test_balance_tells_the_posterior_from_its_neighbours(power, passes):
    trial = Resampled(54, "pyro", "AutoGibbs")
    trial.power = power
    result = trial.run("posterior")
    assert result.z
    assert (not result.faults) == passes, result
