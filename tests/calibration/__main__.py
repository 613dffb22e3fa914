"""Checks the Gibbs kernels on generated models, and prints a line for each check.

Every model is run under each kernel. The hosts and the checks take turns, and Pyro, which is much
slower, has every fourth. `--host` and `--check` name those that every model is to get.
"""

import argparse
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import tests.conftest  # noqa: F401  It sets JAX's options, so it comes first.

# isort: split
from tests.calibration import ranks
from tests.calibration.checks import CHECKS, Trial
from tests.calibration.kernels import KERNELS
from tests.calibration.workers import run_apart
from tests.hosts import HOSTS


def show(seed, hosts, kernels):
    trials = [Trial(seed, host, kernel) for host in hosts for kernel in kernels]
    truth = trials[0].truth
    print(f"Model {seed}: {trials[0].summary}\n")
    for label, option in truth.choices:
        print(f"  {label:16} {option}")
    print()
    for name, site in truth.sites.items():
        axis = f" on {site.axis.size} {site.axis.name}" if site.axis else ""
        role = f", observed ({site.spelling})" if site.spelling else ""
        print(f"  {name} ~ {site.law.name}{axis}{role}")
    for trial in trials:
        host, kernel, data = trial.prepare(trial.truth)
        print(f"\n{trial.kernel} in {host.name}\n{host.ed.explain(kernel, data)}")


def seed_range(text):
    first, _, last = text.partition(":")
    return range(int(first), int(last or int(first) + 1))


def host_in_turn(seed, kernel):
    return "numpyro" if (seed + KERNELS.index(kernel)) % 4 else "pyro"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.calibration", description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default=range(200), metavar="A:B")
    parser.add_argument("--host", choices=HOSTS, action="append")
    parser.add_argument("--kernel", choices=KERNELS, action="append")
    parser.add_argument("--check", choices=[*CHECKS, "all"], action="append")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--limit", type=int, default=600, help="seconds for one check")
    parser.add_argument("--show", type=int, metavar="SEED", help="describe one model")
    options = parser.parse_args()
    kernels = options.kernel or KERNELS
    if options.show is not None:
        show(options.show, options.host or HOSTS, kernels)
        return 0

    checks = CHECKS if "all" in (options.check or ()) else options.check
    tasks = [
        (seed, host, kernel, checks, options.limit)
        for seed, kernel in itertools.product(options.seeds, kernels)
        for host in options.host or [host_in_turn(seed, kernel)]
    ]
    with ThreadPoolExecutor(options.jobs) as pool:
        trials = list(pool.map(lambda task: run_apart(*task), tasks))

    results = list(itertools.chain(*trials))
    lines, uniform = ranks.pooled(results)
    print("\nPooled ranks", *(lines or ["too few runs"]), sep="\n")
    failed = [result for result in results if result.faults]
    seeds = sorted({result.seed for result in failed})
    print(f"\n{len(failed)} of {len(results)} checks failed. Their seeds: {seeds}")
    return int(bool(failed) or not uniform)


if __name__ == "__main__":
    sys.exit(main())
