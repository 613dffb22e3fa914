"""A few generated models, with each check and kernel at least once. `make calibrate` has more."""

import pytest

from tests.calibration.checks import Trial


@pytest.mark.parametrize(
    ("seed", "host", "kernel", "check"),
    [
        (29, "numpyro", "AutoGibbs", "units"),
        (5, "numpyro", "AutoGibbs", "copies"),
        (33, "numpyro", "Gibbs", "posterior"),
        (4, "numpyro", "ARS", "prior"),
        (36, "pyro", "AutoGibbs", "padded"),
        (52, "pyro", "ARS", "permuted"),
    ],
)
def test_generated_model(seed, host, kernel, check):
    trial = Trial(seed, host, kernel)
    assert trial.applies(check)
    result = trial.run(check)
    assert not result.faults, str(result)
