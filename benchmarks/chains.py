"""Effective draws per second after warm-up, for a kernel of either host or for JAGS."""

import copy
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import arviz
import jax
import numpy as np
import pandas as pd

WARMUP = 500
CHAINS = 2
# NumPyro's loop is compiled once for this many draws, and called until the time is spent.
CHUNK = 50
LEAST_DRAWS = 500
MOST_DRAWS = 30_000
PYRO_DRAWS = 500


def quantities(draws):
    """The label and the (chain, draw) array of each element of each site."""
    for site, x in draws.items():
        x = np.asarray(x, float).reshape(*x.shape[:2], -1)
        for k in range(x.shape[2]):
            yield (f"{site}[{k}]" if x.shape[2] > 1 else site), x[..., k]


@dataclass
class Run:
    draws: dict
    seconds: float
    """Of sampling after warm-up, in all chains."""
    set_up: float = 0.0
    """The first chain's compilation and warm-up."""

    @cached_property
    def rate(self):
        """Effective draws per second. A spread counts only if the quantity takes many values."""
        sizes = [
            float(arviz.ess(x, method=method)) if x.std() else 0.0
            for _, x in quantities(self.draws)
            for method in (("bulk", "folded") if len(np.unique(x)) > 20 else ("bulk",))
        ]
        return min(sizes) / self.seconds

    def __str__(self):
        return f"{self.rate:,.{0 if self.rate >= 20 else 1}f} ESS/s"


def run_chains(host, kernel, data, sites, seconds=2.0, start=None):
    """Two chains in turn on the keyword arguments `data`. NumPyro samples for about `seconds`."""
    if host.name == "numpyro":
        return _run_numpyro(kernel, data, sites, seconds, start)
    return _run_pyro(host, kernel, data, sites, start)


def _run_numpyro(kernel, data, sites, seconds, start):
    """`MCMC.run` compiles anew at each call, so its loop is compiled here, before the timing."""

    def step(state, _):
        state = kernel.sample(state, (), data)
        values = kernel.postprocess_fn((), data)(getattr(state, kernel.sample_field))
        return state, {site: values[site] for site in sites}

    advance = jax.jit(lambda state: jax.lax.scan(step, state, length=CHUNK))
    chains, spent, set_up = [], 0.0, []
    chunks = None
    for seed in range(CHAINS):
        began = time.perf_counter()
        state = kernel.init(jax.random.key(seed), WARMUP, start, (), data)
        for _ in range(WARMUP // CHUNK):
            state, _ = jax.block_until_ready(advance(state))
        set_up.append(time.perf_counter() - began)
        parts = []
        began = time.perf_counter()
        while len(parts) < (chunks or MOST_DRAWS // CHUNK):
            state, part = jax.block_until_ready(advance(state))
            parts.append(part)
            is_spent = time.perf_counter() - began > seconds / CHAINS
            if not chunks and is_spent and len(parts) * CHUNK >= LEAST_DRAWS:
                break
        spent += time.perf_counter() - began
        chunks = len(parts)
        chains.append(jax.tree.map(lambda *x: np.concatenate(x), *parts))
    return Run(jax.tree.map(lambda *x: np.stack(x), *chains), spent, set_up[0])


def _run_pyro(host, kernel, data, sites, start):
    chains, spent, set_up = [], 0.0, []
    for _ in range(CHAINS):
        ticks = [time.perf_counter()]
        mcmc = host.ppl.infer.MCMC(
            copy.copy(kernel),  # Pyro's NUTS serves only one run.
            PYRO_DRAWS,
            WARMUP // 2,
            initial_params=start,
            disable_progbar=True,
            hook_fn=lambda *_, ticks=ticks: ticks.append(time.perf_counter()),
        )
        mcmc.run(**data)
        spent += ticks[-1] - ticks[-1 - PYRO_DRAWS]
        set_up.append(ticks[-1 - PYRO_DRAWS] - ticks[0])
        posterior = host.ed.to_arviz(mcmc).posterior
        chains.append({site: posterior[site].values[0] for site in sites if site in posterior})
    return Run(
        {site: np.stack([chain[site] for chain in chains]) for site in chains[0]}, spent, set_up[0]
    )


def run_jags_script(model, data, inits, sites, draws):
    """One chain of JAGS, or None if its command is not installed."""
    if shutil.which("jags") is None:
        return None
    script = [
        'model in "model"',
        'data in "data"',
        "compile",
        'parameters in "inits"',
        "initialize",
        f"update {WARMUP}",
        *(f"monitor {site}" for site in sites),
        "system touch started",
        f"update {draws}",
        "system touch finished",
        "coda *",
    ]
    seed = '".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- 1\n'
    texts = {
        "model": model,
        "data": _dump(data),
        "inits": seed + _dump(inits),
        "script": "\n".join(script) + "\n",
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in texts.items():
            (folder / file).write_text(text)
        subprocess.run(["jags", "script"], cwd=folder, check=True, capture_output=True)
        seconds = (folder / "finished").stat().st_mtime - (folder / "started").stat().st_mtime
        values = pd.read_csv(folder / "CODAchain1.txt", sep=r"\s+", header=None)[1].to_numpy()
    return Run({"all": values.reshape(-1, draws).T[None]}, seconds)


def _dump(arrays):
    """R's format for data, which lists a matrix by columns."""
    lines = []
    for name, x in arrays.items():
        x = np.atleast_1d(np.asarray(x, float))
        values, shape = (", ".join(map(str, row)) for row in (x.ravel("F"), x.shape))
        lines.append(f'"{name}" <- structure(c({values}), .Dim = c({shape}))\n')
    return "".join(lines)
