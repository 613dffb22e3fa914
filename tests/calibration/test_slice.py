"""A few generated models, with each check and kernel at least once. `make calibrate` has more."""

import pytest

from tests.calibration.checks import Trial


@pytest.mark.parametrize(
    ("seed", "host", "kernel", "check"),
    [
        (25, "numpyro", "AutoGibbs", "units"),
        (5, "numpyro", "AutoGibbs", "copies"),
        (33, "numpyro", "Gibbs", "posterior"),
        (25, "numpyro", "ARS", "prior"),
        (25, "pyro", "AutoGibbs", "padded"),
        (37, "numpyro", "AutoGibbs", "permuted"),
        pytest.param(18, "numpyro", "AutoGibbs", "posterior", marks=pytest.mark.slow),
        pytest.param(52, "pyro", "ARS", "permuted", marks=pytest.mark.slow),
    ],
)
def test_generated_model(seed, host, kernel, check):
    trial = Trial(seed, host, kernel)
    assert trial.applies(check)
    result = trial.run(check)
    assert not result.faults, str(result)
