"""Ways to look at a kernel that the Gibbs tests share."""

import numpy as np
from scipy import stats

from exactdraw.gibbs.model import Model
from exactdraw.gibbs.sweep import Sweep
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


class Driver:
    """A kernel's moves on all sites but "y", so that many data sets share one compilation."""

    def __init__(self, host, kernel, warmup):
        self.host, self.model = host, traced(host, kernel.model)
        plan = kernel.plan(self.model, [name for name in self.model.sites if name != "y"])
        self.labels = {task.move.label for task in plan}
        self.sweep = Sweep(self.model, plan, warmup)

    def prior(self, size):
        """Exact draws of all sites, "y" too. Given its "y", each is a draw from the posterior."""
        host = self.host
        simulate = host.ppl.infer.Predictive(self.model.host._model, num_samples=size)
        found = host.draw(host.jit(simulate))
        return {n: host.xp.reshape(found[n], (size, *s.shape)) for n, s in self.model.sites.items()}

    def run(self, key, values, tuning, first, sweeps):
        """The last chain, and the values after each sweep."""
        be, chain = self.model.be, self.sweep.init(key, values)

        def advance(state, step):
            key, here = be.split(state[0])
            chain = self.sweep.step(here, state[1], step)
            return (key, chain), chain.values

        start = key, chain._replace(tuning=chain.tuning if tuning is None else tuning)
        (_, chain), path = be.scan(advance, start, first + self.host.xp.arange(sweeps))
        return chain, path

    def each(self, fn, init, xs):
        """`scan` over a dict of arrays, with a key for each item."""
        be, names = self.model.be, list(xs)

        def step(state, item):
            key, here = be.split(state[0])
            carried, found = fn(here, state[1], dict(zip(names, item, strict=True)))
            return (key, carried), found

        key = self.host.draw(lambda key=None: key)
        found = be.scan(step, (key, init), tuple(xs.values()))[1]
        return {name: self.host.numpy(x) for name, x in found.items()}
