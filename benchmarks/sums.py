"""Counts given their sum beside R's packages, and each member of the two laws.

The peers are Debian's r-cran-biasedurn and r-cran-psychotools, run by `Rscript`.
"""

import shutil
import subprocess
from functools import partial

import numpy as np

from benchmarks.counts import member, race, value_and_grad
from benchmarks.timing import Result

TIMER = """
seconds <- function(call) {
  call()
  cat(median(replicate(11, { start <- Sys.time(); call(); as.numeric(Sys.time() - start) })))
}
"""
URN = """
library(BiasedUrn)
numbers <- matrix(scan("stdin", quiet = TRUE), ncol = 2)
seconds(function() {
  meanMFNCHypergeo(numbers[, 1], 1000, numbers[, 2])
  rMFNCHypergeo(1000, numbers[, 1], 1000, numbers[, 2])
})
"""
# pcmodel hands its likelihood and its gradient to optim, which is swapped for one that times them.
PARTIAL_CREDIT = """
fit <- psychotools::pcmodel
timed <- function(par, fn, gr, ...) { seconds(function() { fn(par); gr(par) }); quit() }
environment(fit) <- list2env(list(optim = timed), parent = environment(fit))
fit(matrix(scan("stdin", quiet = TRUE), ncol = 40))
"""


def against_r(work, package, script, numbers, ours, *arrays):
    """Race `ours` against an R script that reads `numbers` and prints its seconds."""
    command = ["Rscript", "-e", TIMER + script]
    text = " ".join(map(str, np.ravel(numbers)))
    peer = shutil.which("Rscript") and subprocess.run(
        command, input=text, capture_output=True, text=True, check=False
    )
    if not peer or peer.returncode:
        yield Result(work, "", "", f"R's {package} is not installed", "not run", "2x", met=False)
    else:
        yield from race(work, package, float(peer.stdout), (2, 2), ours, *arrays)


def fishers_law():
    rng = np.random.default_rng(0)
    balls = rng.integers(50, 150, 30) * 1.0
    logits = rng.normal(size=30)

    def ours(host, draw, balls, logits):
        law = host.ed.TruncatedSum(host.dist.Binomial(balls, logits=logits), exactly=1000)
        return law.mean, draw(law.sample, (1000,))

    work = "Fisher's law, 1,000 taken of 30 colours: mean and 1,000 draws"
    yield from against_r(work, "BiasedUrn", URN, [balls, np.exp(logits)], ours, balls, logits)


def questionnaire(people):
    """The logits of 40 items with 5 scores, and answers from the partial credit model."""
    rng = np.random.default_rng(people)
    logits = rng.normal(size=(40, 5)) / 2
    traits = rng.normal(size=(people, 1, 1)) / 2
    return logits, (logits + traits * np.arange(5) + rng.gumbel(size=(people, 40, 5))).argmax(-1)


def given_scores(host, logits, answers):
    return host.ed.TruncatedSum(host.dist.Categorical(logits=logits), exactly=answers.sum(-1))


def partial_credit():
    def ours(host, draw, logits, answers):
        return value_and_grad(
            host, lambda t: given_scores(host, t, answers).log_prob(answers).sum(), logits
        )

    logits, answers = questionnaire(5000)
    work = "partial credit, 5,000 people and 40 items of 5 scores: log-likelihood and gradient"
    yield from against_r(work, "psychotools", PARTIAL_CREDIT, answers.T, ours, logits, answers)


ROWS = {"C11": fishers_law, "C12": partial_credit}


def counts(size):
    """Logits, and counts that are a little above what `BASES` expect of them."""
    rng = np.random.default_rng(size)
    return rng.normal(size=size) / 2 - 1, np.resize([4.0, 6.0], size)


BASES = {
    "Binomial": lambda host, logits: host.dist.Binomial(10, logits=logits),
    "GammaPoisson": lambda host, logits: host.dist.GammaPoisson(5.0, host.xp.exp(-logits) / 2),
    "Poisson": lambda host, logits: host.dist.Poisson(8 * host.xp.exp(logits)),
}
CALLS = {
    "sample": lambda law, draw, y: draw(law.sample),
    "log_normalizer": lambda law, draw, y: law.log_normalizer,
    "mean": lambda law, draw, y: law.mean,
    "variance": lambda law, draw, y: law.variance,
    "entropy": lambda law, draw, y: law.entropy(),
    "cdf": lambda law, draw, y: law.cdf(y),
}
GRADIENT = "log_prob and gradient"


def timed(law_name, law_of, size_of, sizes, inputs, names):
    """A `Member` for each of `names`, of the law `law_of(host, logits, y)`."""

    def call(name, host, draw, size, logits, y):
        if name == GRADIENT:
            return value_and_grad(host, lambda t: law_of(host, t, y).log_prob(y).sum(), logits)
        return CALLS[name](law_of(host, logits, y), draw, y)

    return [member(f"{law_name}.{n}", size_of, sizes, partial(call, n), inputs) for n in names]


def of_sum(base, names, sizes=(10, 1000, 10_000)):
    def law_of(host, logits, y):
        return host.ed.TruncatedSum(BASES[base](host, logits), exactly=5 * len(y))

    return timed(f"TruncatedSum({base})", law_of, "counts", sizes, counts, names)


def of_count(names, **bounds):
    def law_of(host, logits, y):
        return host.ed.TruncatedCount(BASES["Poisson"](host, logits), **bounds)

    name = f"TruncatedCount(Poisson, {', '.join(f'{k}={v}' for k, v in bounds.items())})"
    return timed(name, law_of, "counts", (10, 10_000, 100_000), counts, names)


SHARED = [GRADIENT, "sample", "log_normalizer", "mean", "variance", "entropy"]
MEMBERS = [
    *of_sum("Binomial", SHARED),
    *of_sum("GammaPoisson", [GRADIENT, "sample"], sizes=(10, 100, 1000)),
    *timed(
        "TruncatedSum(Categorical)",
        given_scores,
        "people",
        (10, 1000, 10_000),
        questionnaire,
        SHARED,
    ),
    *of_count([*SHARED, "cdf"], at_least=1),
    *of_count([GRADIENT], at_least=1, at_most=9),
]
