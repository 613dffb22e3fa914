"""One spelling for what NumPyro and Pyro spell differently, so that a model is written once.

`host.sample`, `host.plate`, `host.dist` and the like are the host's own. The tests, the benchmarks
and the checks of an install share this file.
"""

import numpy as np


class NumPyro:
    name = "numpyro"

    def __init__(self, dtype="float64", seed=0):
        import jax
        import numpyro
        from numpyro import distributions, infer

        import exactdraw_numpyro

        numpyro.enable_x64(dtype == "float64")
        self.ed, self.ppl, self.dist, self.xp = exactdraw_numpyro, numpyro, distributions, jax.numpy
        self.sample, self.plate, self.factor = numpyro.sample, numpyro.plate, numpyro.factor
        self.deterministic, self.handlers = numpyro.deterministic, numpyro.handlers
        self.NUTS, self.Gibbs, self.kl = infer.NUTS, infer.Gibbs, distributions.kl_divergence
        self.grad, self.hessian, self.jit = jax.grad, jax.hessian, jax.jit
        self.dtype, self._random, self._key = dtype, jax.random, jax.random.key(seed)

    def array(self, x):
        """`x` as the host's array, with floats in the chosen precision."""
        return self.xp.asarray(np.asarray(x))

    def numpy(self, x):
        return np.asarray(x)

    def key(self):
        self._key, key = self._random.split(self._key)
        return key

    def draw(self, fn, *args, **kwargs):
        """Call a function that draws, with a fresh key if the host wants one."""
        return fn(self.key(), *args, **kwargs)

    def mcmc(self, kernel, *args, warmup, samples, chains=1, progress=False, **kwargs):
        """Run the host's MCMC and return it."""
        mcmc = self.ppl.infer.MCMC(
            kernel,
            num_warmup=warmup,
            num_samples=samples,
            num_chains=chains,
            chain_method="sequential",
            progress_bar=progress,
        )
        mcmc.run(self.key(), *args, **kwargs)
        return mcmc

    def predict(self, model, samples, *args):
        return self.ppl.infer.Predictive(model, samples)(self.key(), *args)


class Pyro:
    name = "pyro"

    def __init__(self, dtype="float64", seed=0):
        import array_api_compat.torch as xp
        import pyro
        import torch
        from pyro import distributions, infer

        import exactdraw_pyro

        torch.set_default_dtype(getattr(torch, dtype))
        pyro.set_rng_seed(seed)
        pyro.clear_param_store()
        self.ed, self.ppl, self.dist, self.xp = exactdraw_pyro, pyro, distributions, xp
        self.sample, self.plate, self.factor = pyro.sample, pyro.plate, pyro.factor
        self.deterministic, self.handlers = pyro.deterministic, pyro.poutine
        self.NUTS, self.kl = infer.NUTS, torch.distributions.kl_divergence
        self.dtype, self._torch = dtype, torch

    def Gibbs(self, blocks):
        return self.ed.Gibbs(blocks)

    def grad(self, fn):
        return lambda x: self._torch.autograd.functional.jacobian(fn, x)

    def hessian(self, fn):
        return lambda x: self._torch.autograd.functional.hessian(fn, x)

    def jit(self, fn):
        return fn

    def array(self, x):
        x = np.asarray(x)
        return self._torch.tensor(x.astype(self.dtype) if x.dtype.kind == "f" else x)

    def numpy(self, x):
        return self._torch.as_tensor(x).numpy(force=True)

    def draw(self, fn, *args, **kwargs):
        return fn(*args, **kwargs)

    def mcmc(self, kernel, *args, warmup, samples, chains=1, progress=False, **kwargs):
        mcmc = self.ppl.infer.MCMC(
            kernel, samples, warmup, num_chains=chains, disable_progbar=not progress
        )
        mcmc.run(*args, **kwargs)
        return mcmc

    def predict(self, model, samples, *args):
        return self.ppl.infer.Predictive(model, samples)(*args)


HOSTS = {"numpyro": NumPyro, "pyro": Pyro}
