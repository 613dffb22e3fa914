"""Ways to look at a kernel that the Gibbs tests share."""

import numpy as np
from scipy import stats

from exactdraw.model.model import Model
from exactdraw_numpyro.infer.host import NumPyroHost
from exactdraw_pyro.infer.host import PyroHost


def traced(host, model, *args):
    return Model({"numpyro": NumPyroHost, "pyro": PyroHost}[host.name](model, args, {}))


def draws(host, kernel, *args, warmup, samples):
    mcmc = host.mcmc(kernel, *args, warmup=warmup, samples=samples)
    return {name: host.numpy(x) for name, x in mcmc.get_samples().items()}


def assert_mean(chain, expected, most_error):
    """The mean of each column is within 4.5 standard errors, which are small enough to matter."""
    batches = np.asarray(chain, float).reshape(50, -1, *np.shape(chain)[1:]).mean(axis=1)
    error = batches.std(axis=0, ddof=1) / np.sqrt(50)
    assert error.max() < most_error
    np.testing.assert_array_less(np.abs(batches.mean(axis=0) - expected), 4.5 * error + 1e-9)


def assert_law(sample, cdf):
    assert stats.kstest(np.ravel(sample), cdf).pvalue > 1e-4


def assert_frequencies(states, probabilities):
    found = np.bincount(np.ravel(states), minlength=len(probabilities))
    possible = probabilities > 0
    assert not found[~possible].any()
    assert stats.chisquare(found[possible], probabilities[possible] * found.sum()).pvalue > 1e-4


def one_sweep(host, kernel, start, *args):
    """The state after one sweep from `start`, with no warm-up."""
    start = {name: host.array(x) for name, x in start.items()}
    if host.name == "numpyro":
        mcmc = host.ppl.infer.MCMC(kernel, num_warmup=0, num_samples=1, progress_bar=False)
        mcmc.run(host.key(), *args, init_params=start)
    else:
        mcmc = host.ppl.infer.MCMC(kernel, 1, 0, initial_params=start, disable_progbar=True)
        mcmc.run(*args)
    return {name: host.numpy(x[0]) for name, x in mcmc.get_samples().items()}
