"""Maximum likelihood by Newton's method, with standard errors from the Hessian."""

from typing import NamedTuple

import numpy as np


class Fit(NamedTuple):
    estimate: np.ndarray
    covariance: np.ndarray
    log_likelihood: float

    @property
    def standard_error(self):
        return np.sqrt(np.diag(self.covariance))


def maximize(host, log_likelihood, size, steps=12):
    """Climb a concave `log_likelihood` of `size` parameters from zero."""
    gradient, hessian = host.grad(log_likelihood), host.hessian(log_likelihood)
    expand = host.jit(lambda theta: (log_likelihood(theta), gradient(theta), hessian(theta)))
    estimate = np.zeros(size)
    for _ in range(steps):
        value, slope, curvature = map(host.numpy, expand(host.array(estimate)))
        covariance = np.linalg.inv(-curvature)
        if slope @ covariance @ slope < 1e-18:
            return Fit(estimate, covariance, float(value))
        estimate = estimate + covariance @ slope
    raise RuntimeError(f"Newton's method has not converged in {steps} steps.")
