"""`AutoGibbs` on classic models with real data, beside JAGS and the hosts' best stock kernels."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import arviz
import jax
import numpy as np

from benchmarks.chains import Run, quantities, run_chains
from benchmarks.timing import Result, duration
from benchmarks.zoo import models, pyro_models
from tests.hosts import NumPyro, Pyro

HERE = Path(__file__).parent
REFERENCES = json.loads((HERE / "references.json").read_text())
SECONDS = 2.0
FIRST_RESULT = ("eight_schools", "seeds", "eyes")


def chosen(names):
    """The models named in the environment variable MODELS, or all of them."""
    wanted = os.environ.get("MODELS", "").split()
    return [name for name in names if name in wanted or not wanted]


def load(host, name):
    table = json.loads((HERE / "data" / f"{models.ZOO[name][1]}.json").read_text())
    # Pyro's eight models have no index among their data, and want floats.
    return {
        key: host.array(np.asarray(x, float if host.name == "pyro" else None))
        for key, x in table.items()
    }


def monitored(name):
    return models.ZOO[name][2].split()


def run_jags(name):
    """The run of JAGS, or None if it has no model or R is not installed."""
    if not (shutil.which("Rscript") and (HERE / "jags" / f"{name}.bug").exists()):
        return None
    sites = monitored(name)
    module = "noglm" if name == "n_mixture" else "glm"
    with tempfile.TemporaryDirectory() as out:
        arguments = [HERE, name, models.ZOO[name][1], " ".join(sites), 1000, SECONDS, out, module]
        command = ["Rscript", HERE / "jags/run.R", *arguments]
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        info = json.loads(Path(out, "info.json").read_text())
        shape = (info["chains"], info["draws"], -1)
        draws = {site: np.fromfile(Path(out, site)).reshape(shape) for site in sites}
    return Run(draws, info["sampling_s"], info["compile_s"] + info["warmup_s"])


def distance(name, run):
    """The largest distance of a mean from its reference, in Monte Carlo errors."""
    reference = REFERENCES[name]["moments"]
    return max(
        abs(x.mean() - reference[label][0])
        / np.hypot(np.squeeze(arviz.mcse(x)), reference[label][2])
        for label, x in quantities(run.draws)
    )


def compare(name, host, ours, peers, goal):
    """A line of the table, and the ratio to the best of the `peers`."""
    peer, best = max(((label, run) for label, run in peers.items() if run), key=lambda p: p[1].rate)
    ratio = ours.rate / best.rate
    outcome = f"{ratio:.1f}x, z = {distance(name, ours):.1f}"
    line = Result(
        name,
        host.name,
        str(ours),
        f"{peer}, {best}",
        outcome,
        f"{goal:g}x",
        ratio >= goal,
        duration(ours.set_up),
    )
    return line, ratio


def summary(host, ratios, goal):
    mean = np.exp(np.mean(np.log(ratios)))
    return Result(
        f"geometric mean of {len(ratios)}",
        host.name,
        "",
        "",
        f"{mean:.1f}x",
        f"{goal}x",
        mean >= goal,
    )


@cache
def run_ours(name, model):
    host = NumPyro()
    run = run_chains(host, host.ed.AutoGibbs(model), load(host, name), monitored(name), SECONDS)
    jax.clear_caches()
    return run


def z1():
    host = NumPyro()
    ratios = []
    for name in chosen(models.ZOO):
        model, _, _, stock = models.ZOO[name]
        sites = [site for site in monitored(name) if site not in models.SUMMED_OUT]
        peers = {"JAGS": run_jags(name)}
        peers["stock"] = stock and run_chains(host, stock, load(host, name), sites, SECONDS)
        if any(peers.values()):
            line, ratio = compare(
                name, host, run_ours(name, model), peers, 50 if name == "insteval" else 2
            )
            ratios.append(ratio)
            yield line
    yield summary(host, ratios, goal=10)


def z2():
    host = Pyro()
    ratios = []
    for name in chosen(pyro_models.ZOO):
        kernels = host.ed.AutoGibbs(pyro_models.ZOO[name][0]), host.NUTS(pyro_models.ZOO[name][1])
        ours, nuts = (
            run_chains(host, k, load(host, name), monitored(name), SECONDS) for k in kernels
        )
        line, ratio = compare(name, host, ours, {"NUTS": nuts}, goal=3)
        ratios.append(ratio)
        yield line
    yield summary(host, ratios, goal=20)


def z4():
    for name in chosen(models.SPELLINGS):
        spelling = models.SPELLINGS[name]
        first = {"the first spelling": run_ours(name, models.ZOO[name][0])}
        line, _ = compare(name, NumPyro(), run_ours(name, spelling), first, goal=0.5)
        yield line._replace(work=spelling.__name__)


def first_result(name, is_ours, progress_bar):
    """Four chains of 1,000 + 1,000 in turn, as a user's script would run them."""
    host = NumPyro()
    model, _, _, stock = models.ZOO[name]
    kernel = host.ed.AutoGibbs(model) if is_ours else stock
    settings = {"warmup": 1000, "samples": 1000, "chains": 4, "progress": progress_bar}
    began = time.perf_counter()
    jax.block_until_ready(host.mcmc(kernel, **settings, **load(host, name)).get_samples())
    print(time.perf_counter() - began)


def f1():
    def seconds(*arguments):
        script = f"from benchmarks.zoo import first_result; first_result{arguments}"
        done = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
        return float(done.stdout)

    for name in chosen(FIRST_RESULT):
        for progress_bar in (True, False):
            ours, nuts = (seconds(name, is_ours, progress_bar) for is_ours in (True, False))
            work = f"{name}: four chains {'with' if progress_bar else 'without'} a progress bar"
            outcome = f"{ours / nuts:.2f}x its time"
            yield Result(
                work,
                "numpyro",
                duration(ours),
                f"NUTS, {duration(nuts)}",
                outcome,
                "at most 1.25x",
                ours <= 1.25 * nuts,
            )


ROWS = {"Z1": z1, "Z2": z2, "Z4": z4, "F1": f1}
MEMBERS = []
