"""The checks of one model under one kernel in one host."""

import functools
import time
import traceback
import zlib
from dataclasses import dataclass, field

import numpy as np
from scipy import stats

from tests.calibration import balance, errors, hosted, kernels, ranks
from tests.calibration.hosted import PLAIN, Layout
from tests.calibration.program import Units
from tests.calibration.reference import Reference, log_density
from tests.hosts import HOSTS

CHECKS = "posterior", "prior", "copies", "units", "permuted", "padded"
WARMUP = 500
DRAWS = {"numpyro": 5000, "pyro": 1500}
COPIES = 100
DRAWS_OF_COPIES = 400
# Effective sizes. Blocks that a user chose may mix slowly, but they must move.
LEAST_SIZE = 5
LEAST_SHARE_UNDER_AUTOGIBBS = 0.03


@dataclass
class Result:
    seed: int
    host: str
    kernel: str
    check: str
    summary: str
    seconds: float = 0.0
    least_size: float = np.nan
    z: dict = field(default_factory=dict)
    scores: dict = field(default_factory=dict)
    faults: list = field(default_factory=list)

    def __str__(self):
        worst = max(map(abs, self.z.values()), default=np.nan)
        line = (
            f"{'FAIL' if self.faults else 'ok  '} {self.seed:4} {self.host:7} {self.kernel:9} "
            f"{self.check:9} {self.seconds:5.1f}s  z {worst:4.1f}  ess {self.least_size:4.0f}  "
            f"{self.summary}"
        )
        return "\n        ".join([line, *self.faults])


class Trial:
    """A model with data from its prior, and a kernel for it. Each check is a method.

    The data differ between hosts and kernels, so that the ranks of all trials are independent.
    """

    def __init__(self, seed, host, kernel):
        self.seed = seed
        self.host_name = host
        self.kernel = kernel
        self.dtype = "float64" if seed % 7 == 6 else "float32"
        self.stream = [seed, list(HOSTS).index(host), kernels.KERNELS.index(kernel), 1]
        self.truth = self.simulate()

    def simulate(self, layout=PLAIN, observing=True):
        stream = [*self.stream, layout.copies or 0]
        return Reference(self.seed, layout.copies or 1, None, stream, layout.units, observing)

    def rng(self):
        return np.random.default_rng([*self.stream, 2, 2])

    @property
    def summary(self):
        parts = [option for label, option in self.truth.choices if label in ("structure", "term")]
        marks = "False", "mask", "scan", "loop", "factor"
        parts += [o for _, o in self.truth.choices if any(mark in o for mark in marks)]
        parts += ["stray"] * ("stray" in self.truth.sites)
        return ", ".join([*dict.fromkeys(parts), self.dtype])

    def applies(self, check):
        """Whether a check differs from "posterior" for this model."""
        if check in ("permuted", "padded"):
            return any(site.axis == self.truth.rows for site in self.truth.sites.values())
        if check == "units":
            doubled = self.simulate(Layout(Units(2.0))).sites
            sites = self.truth.sites
            return any(not np.allclose(doubled[name].value, sites[name].value) for name in sites)
        return True

    def run(self, check):
        """The result of a check, in which an exception is one more fault."""
        result = Result(self.seed, self.host_name, self.kernel, check, self.summary)
        started = time.perf_counter()
        try:
            getattr(self, check)(result)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            message = " ".join(str(error).split())[:300]
            result.faults.append(f"{type(error).__name__}: {message}")
            result.faults.append(f"at {place.filename}:{place.lineno}")
        limit = errors.limit(len(result.z) or 1)
        off = [name for name, z in result.z.items() if not abs(z) < limit]
        for name in sorted(off, key=lambda name: -abs(result.z[name]))[:4]:
            result.faults.append(f"z = {result.z[name]:+.1f}, limit {limit:.1f}: {name}")
        result.seconds = time.perf_counter() - started
        return result

    def prepare(self, reference, layout=PLAIN):
        """The host, the kernel and the data."""
        # Chains that are compared must not share their random numbers.
        seed = zlib.crc32(repr((self.stream, layout, reference.observing)).encode())
        host = HOSTS[self.host_name](self.dtype, seed // 2)
        model = hosted.hosted_model(host, self.seed, layout)
        data = {name: hosted.to_host(host, reference, name, layout) for name in reference.data}
        return host, kernels.build(host, self.kernel, model, reference), data

    def draw(self, reference, layout=PLAIN):
        """A chain from the default start, with the axes (draw, copy, ...)."""
        host, kernel, data = self.prepare(reference, layout)
        count = DRAWS_OF_COPIES if layout.copies else DRAWS[host.name]
        mcmc = host.mcmc(kernel, data, warmup=WARMUP, samples=count)
        samples = {name: host.numpy(x) for name, x in mcmc.get_samples().items()}
        return {n: hosted.from_host(samples, reference, n, layout) for n in reference.latent}

    def draw_one(self, reference, layout=PLAIN):
        return {name: x[:, 0] for name, x in self.draw(reference, layout).items()}

    @functools.cached_property
    def plain_draws(self):
        return self.draw_one(self.truth)

    def posterior(self, result):
        """The draws are in balance under the exact density. The truth's ranks go to the pool."""
        draws = self.plain_draws
        self.check_balance(result, draws)
        data = self.truth.data
        density = log_density(self.seed, draws, data)
        self.rank(result, {n: x[:, None] for n, x in draws.items()}, density[:, None], self.truth)

    def prior(self, result):
        """With no data, the prior comes back."""
        draws = self.draw_one(self.simulate(observing=False))
        self.check_moving(result, {name: x[:, None] for name, x in draws.items()})
        exact = Reference(self.seed, 10_000, stream=self.stream, observing=False).values
        self.compare(result, draws, exact, {}, result.least_size)

    def copies(self, result):
        """The ranks are uniform over copies of the model along an outer plate."""
        layout = Layout(copies=COPIES)
        truth = self.simulate(layout)
        draws = self.draw(truth, layout)
        self.check_moving(result, draws)
        flat = {name: x.reshape(-1, *x.shape[2:]) for name, x in draws.items()}
        data = {n: np.concatenate([x] * DRAWS_OF_COPIES) for n, x in truth.data.items()}
        density = log_density(self.seed, flat, data).reshape(-1, COPIES)
        self.check_support(result, density)
        for name, scores in self.rank(result, draws, density, truth).items():
            result.z |= {f"rank of {name}, {k}": ranks.z_of_scores(x) for k, x in scores.items()}

    def units(self, result):
        """Other units, and another origin, leave the posterior as it is."""
        rng = self.rng()
        unit = 10.0 ** int(rng.choice([-6, -4, -2, 2, 4, 6]))
        layout = Layout(Units(unit, unit * float(rng.choice([0, -30, 100]))))
        result.summary += f", unit {unit:g}, origin {layout.units.origin:g}"
        draws = self.draw_one(self.simulate(layout), layout)
        self.check_same(result, to_standard_units(self.seed, draws, layout.units))

    def permuted(self, result):
        """So does another order of the rows."""
        layout = Layout(order=self.rng().permutation(self.truth.rows.size))
        self.check_same(result, self.draw_one(self.truth, layout))

    def padded(self, result):
        """So do more rows under a mask."""
        rows = np.arange(self.truth.rows.size)
        layout = Layout(order=np.sort(np.append(rows, self.rng().choice(rows[:5], len(rows)))))
        self.check_same(result, self.draw_one(self.truth, layout))

    def check_same(self, result, draws):
        self.check_balance(result, draws)
        plain = self.least_size({name: x[:, None] for name, x in self.plain_draws.items()})[0]
        self.compare(
            result, draws, self.plain_draws, self.truth.data, min(result.least_size, plain)
        )

    def check_balance(self, result, draws):
        self.check_moving(result, {name: x[:, None] for name, x in draws.items()})
        density = functools.partial(log_density, self.seed, data=self.truth.data)
        self.check_support(result, density(draws))
        flows = balance.flows(draws, self.truth.latent, density, self.rng())
        z = errors.z_of_zero_mean(np.stack(list(flows.values()), 1), result.least_size)
        result.z |= {f"flow of {name}": x for name, x in zip(flows, z, strict=True)}

    def check_support(self, result, density):
        # A bound is rounded in float32, so a rare draw next to it is outside in float64.
        outside = np.mean(~np.isfinite(density))
        if outside > 1e-3:
            result.faults.append(f"{outside:.1%} of the draws have no density")

    def least_size(self, draws):
        """The least effective size of a continuous element, in the median copy, and its site."""
        return min(
            (np.median(errors.effective_size(stats.rankdata(x, axis=0)), axis=0).min(), name)
            for name, x in draws.items()
            if self.truth.sites[name].continuous
        )

    def check_moving(self, result, draws):
        """No continuous element stands still. A discrete one that does shows in the flows."""
        result.least_size, slowest = self.least_size(draws)
        needed = LEAST_SIZE
        if self.kernel == "AutoGibbs":
            needed = LEAST_SHARE_UNDER_AUTOGIBBS * len(draws[slowest])
        if result.least_size < needed:
            result.faults.append(f"{slowest} has an effective size of {result.least_size:.0f}")
        for name, x in draws.items():
            if not np.isfinite(x).all():
                result.faults.append(f"{name} is not finite")
            moves = (np.diff(x, axis=0) != 0).mean(0).min()
            if self.truth.sites[name].continuous and moves < 0.05:
                result.faults.append(f"an element of {name} moves in {moves:.1%} of the draws")

    def compare(self, result, draws, others, data, least_size):
        """Two chains agree on each element, and on the log density, which sees their dependence."""
        first, second = (
            chain | {"log density": np.nan_to_num(log_density(self.seed, chain, data), neginf=-1e9)}
            for chain in (draws, others)
        )
        for name in first:
            z = errors.z_of_same_law(
                *(chain[name].reshape(len(chain[name]), -1) for chain in (first, second)),
                least_size,
            )
            result.z |= {f"quantile {q} of {name}[{k}]": z[q, k] for q, k in np.ndindex(z.shape)}

    def rank(self, result, draws, density, truth):
        """The scores of the ranks by site, whose means are noted for the pool."""
        rng = self.rng()
        by_site = {name: ranks.scores(draws[name], x, rng) for name, x in truth.values.items()}
        joint = ranks.scores(density, truth.log_density(), rng)
        for kind, score in joint.items():
            result.scores[f"sites, {kind}"] = np.mean([x[kind] for x in by_site.values()])
            result.scores[f"log density, {kind}"] = score.mean()
        return by_site | {"log density": joint}


def to_standard_units(seed, draws, units):
    """Undoes each site's change of units, which is read off prior draws from one stream."""
    standard = Reference(seed, 10, observing=False)
    changed = Reference(seed, 10, units=units, observing=False).values
    found = dict(draws)
    for name, site in standard.latent.items():
        if site.continuous:
            ratio = site.value.std(0) / changed[name].std(0)
            found[name] = site.value.mean(0) + ratio * (draws[name] - changed[name].mean(0))
    return found
