"""Runs each trial in a process of its own, so that a crash or a hang costs only that trial."""

import faulthandler
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from tests.calibration.checks import CHECKS, Result, Trial
from tests.calibration.kernels import KERNELS

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "exactdraw_numpyro", "exactdraw_pyro"])


def run_apart(seed, host, kernel, checks, limit):
    """The results of a trial's checks, each of which may take `limit` seconds."""
    with ProcessPoolExecutor(1, PROCESSES) as pool:
        try:
            return pool.submit(_run, seed, host, kernel, checks, limit).result()
        except BrokenProcessPool:
            result = Result(seed, host, kernel, "next", Trial(seed, host, kernel).summary)
            result.faults.append(f"The process crashed, or a check took over {limit} s.")
            print(result, flush=True)
            return [result]


def _run(seed, host, kernel, checks, limit):
    trial = Trial(seed, host, kernel)
    if checks is None:
        suitable = list(filter(trial.applies, CHECKS))
        checks = [suitable[(seed // 4 + seed + KERNELS.index(kernel)) % len(suitable)]]
    results = []
    for check in filter(trial.applies, checks):
        # Unlike a signal, this also ends a compiled loop. It prints where the check was.
        faulthandler.dump_traceback_later(limit, exit=True)
        results.append(trial.run(check))
        print(results[-1], flush=True)
    faulthandler.cancel_dump_traceback_later()
    return results
