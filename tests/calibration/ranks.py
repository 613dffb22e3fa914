"""Ranks of the simulated truth among the draws (Talts et al. 2018), which should be uniform."""

import numpy as np
from scipy import stats

from tests.calibration import errors


def scores(draws, truth, rng):
    """For each copy, the mean over a site's elements of two scores in [-1, 1] with mean 0.

    `draws` has the axes (draw, copy, ...), and `truth` (copy, ...). Ties are broken at random. The
    spread multiplies the ranks in the two halves of the chain, whose errors are independent: the
    square of one rank would grow with the autocorrelation.
    """
    jitter = rng.random(truth.shape)
    first, second = (
        2 * ((half < truth).mean(0) + jitter * (half == truth).mean(0)) - 1
        for half in np.array_split(draws, 2)
    )
    found = {"location": (first + second) / 2, "spread": (first * second - 1 / 3) * 3 / 4}
    return {kind: x.reshape(len(x), -1).mean(1) for kind, x in found.items()}


def z_of_scores(independent):
    """The z of the mean of independent scores. One score in n may be far out and not be seen."""
    count = len(independent)
    error = np.sqrt(np.var(independent) / count + 1 / count**2)
    return errors.z_score(np.mean(independent), error, 5 * (count - 1))


def pooled(results):
    """Lines of text on the ranks of all runs, and whether they pass.

    The ranks within a run are dependent, so each run counts once, by its mean score.
    """
    pools = {}
    for result in results:
        for label, score in result.scores.items():
            for group in ("all", f"{result.host} {result.kernel}"):
                pools.setdefault((group, result.check, label), []).append(score)
    lines = []
    passed = True
    for (group, check, label), found in sorted(pools.items()):
        if len(found) < 10:
            continue
        z = errors.z_score(np.mean(found), stats.sem(found), 5 * (len(found) - 1))
        uniform = abs(z) < errors.limit(len(pools), 1e-4)
        passed &= bool(uniform)
        verdict = "ok  " if uniform else "FAIL"
        lines.append(f"{verdict} {group:17} {check:9} {label:21} {len(found):4} runs  z {z:+.1f}")
    return lines, passed
