"""Effective draws per second after warm-up, for a kernel of either host or for JAGS."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import arviz
import jax
import numpy as np
import pandas as pd

from benchmarks.timing import once

WARMUP = 500


class Rate(NamedTuple):
    per_second: float
    compilation: float = 0.0

    def __str__(self):
        return f"{self.per_second:,.{0 if self.per_second >= 20 else 1}f} ESS/s"


def smallest_ess(samples):
    ess = arviz.ess({name: np.asarray(x, float)[None] for name, x in samples.items()})
    return min(float(ess[name].min()) for name in samples)


def chain_rate(host, kernel, *args, draws, warmup=WARMUP, start=None):
    run = _run_numpyro if host.name == "numpyro" else _run_pyro
    samples, seconds, compilation = run(host, kernel, args, draws, warmup, start)
    return Rate(smallest_ess(samples) / seconds, compilation)


def _run_numpyro(host, kernel, args, draws, warmup, start):
    """`MCMC.run` compiles anew at each call, so its loop is compiled here, before the timing."""

    def step(state, _):
        state = kernel.sample(state, args, {})
        return state, kernel.postprocess_fn(args, {})(getattr(state, kernel.sample_field))

    began = time.perf_counter()
    state = kernel.init(host.key(), warmup, start, args, {})
    run = jax.jit(lambda s: jax.lax.scan(step, s, length=draws)).lower(state).compile()
    compilation = time.perf_counter() - began
    for _ in range(-(-warmup // draws)):
        state, _ = jax.block_until_ready(run(state))
    return run(state)[1], min(once(lambda: run(state)) for _ in range(2)), compilation


def _run_pyro(host, kernel, args, draws, warmup, start):
    ticks = [time.perf_counter()]
    mcmc = host.ppl.infer.MCMC(
        kernel,
        draws,
        warmup,
        initial_params=start,
        disable_progbar=True,
        hook_fn=lambda *_: ticks.append(time.perf_counter()),
    )
    mcmc.run(*args)
    return mcmc.get_samples(), ticks[-1] - ticks[warmup], ticks[1] - ticks[0]


def jags_rate(model, data, inits, sites, draws):
    """The rate of JAGS, or None if its command is not installed."""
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
    return Rate(smallest_ess({"all": values.reshape(-1, draws).T}) / seconds)


def _dump(arrays):
    """R's format for data, which lists a matrix by columns."""
    lines = []
    for name, x in arrays.items():
        x = np.atleast_1d(np.asarray(x, float))
        values, shape = (", ".join(map(str, row)) for row in (x.ravel("F"), x.shape))
        lines.append(f'"{name}" <- structure(c({values}), .Dim = c({shape}))\n')
    return "".join(lines)
