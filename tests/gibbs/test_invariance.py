"""Each update, started at exact posterior draws, leaves their law unchanged, and moves.

A draw of a model's sites and of its data "y" from the prior is a draw from the posterior given that
"y". So "y" is a latent site here, which no update is given. Each model holds `n` independent copies
of itself along its first axis, and both hosts start from the same draws.
"""

import importlib
from functools import partial

import numpy as np
import pytest
from scipy import stats

from exactdraw.gibbs.candidates import Placement
from exactdraw.gibbs.integrals import conjugate, discrete, normal, thresholds
from exactdraw.gibbs.integrals.integral import Collapse
from exactdraw.gibbs.standardisation import find_effects
from exactdraw.gibbs.sweep import Sweep
from exactdraw.gibbs.target import Target
from exactdraw.gibbs.tuning import proposal, surrogate
from exactdraw.gibbs.update import Clock
from exactdraw.gibbs.updates import block, subset, trajectory
from exactdraw.gibbs.updates.ars import Ars
from exactdraw.gibbs.updates.collapsed import Collapsed
from exactdraw.gibbs.updates.enumeration import Enumeration
from exactdraw.gibbs.updates.jumps import Jumps
from exactdraw.gibbs.updates.slicing import AngleSlices, Slices
from exactdraw.trees import tree_map
from tests.gibbs.support import traced
from tests.hosts import HOSTS


def standard(h, name, *shape):
    return h.sample(name, h.dist.Normal(h.xp.zeros(shape), 1.0))


def heavy_tails(h, n):
    x = h.sample("x", h.dist.StudentT(2.0, h.xp.zeros((n, 2)), 1.0))
    h.sample("y", h.dist.Cauchy(x[:, :1] - x[:, 1:], 3.0))


def bounded(h, n):
    """Concave on their own scale or not at all, and one support that moves."""
    ones = h.xp.ones((n, 1))
    rate = h.sample("rate", h.dist.Gamma(0.7 * ones, 1.0))
    share = h.sample("share", h.dist.Beta(3 * ones, 2.0))
    below = h.sample("below", h.dist.Uniform(-ones, 2 * ones))
    h.sample("y", h.dist.Normal(rate * share + below, 1.0))


def weights(h, n):
    shares = h.sample("shares", h.dist.Dirichlet(h.xp.ones((n, 3)) * h.array([0.8, 2.0, 3.0])))
    h.sample("y", h.dist.Normal(3 * shares[:, :2], 1.0))


def angles(h, n):
    angle = h.sample("angle", h.dist.VonMises(h.xp.zeros((n, 2)) + 2.5, 1.0))
    h.sample("y", h.dist.Normal(h.xp.cos(angle[:, :1] - angle[:, 1:]), 0.5))


def counts(h, n):
    kind = h.sample("kind", h.dist.Categorical(h.xp.ones((n, 1, 3)) * h.array([0.2, 0.5, 0.3])))
    size = h.sample("size", h.dist.Poisson(h.array([1.0, 4.0, 9.0])[kind]))
    h.sample("y", h.dist.Normal(h.xp.sqrt(size * 1.0), 1.0))


def subsets(h, n):
    logits = h.xp.zeros((n, 4)) + h.array([-1.0, 0.0, 0.5, 2.0])
    on = h.sample("on", h.ed.TruncatedBernoulli(logits=logits, at_least=1, at_most=2))
    h.sample("y", h.dist.Normal(on * 1.5, 1.0))


def labels(h, n):
    top = standard(h, "top", n, 1)
    x = h.sample("x", h.dist.Bernoulli(logits=top + h.xp.zeros((n, 2))))
    h.sample("y", h.dist.Normal(2.0 * x[:, :1] * x[:, 1:] - x, 1.0))


def windows(h, n):
    top = standard(h, "top", n, 1)
    x = h.sample("x", h.dist.Poisson(3 * h.xp.exp(top / 2)))
    h.sample("y", h.dist.Normal(x - 3.0, 2.0))


def moving_windows(h, n):
    top = standard(h, "top", n, 1)
    x = h.sample("x", h.dist.Poisson(300 * h.xp.exp(top / 4)))
    h.sample("y", h.dist.Normal(x / 50 - 6.0, 2.0))


def markov_chain(h, n):
    top = standard(h, "top", n, 1)
    x = h.xp.zeros((n, 1))
    states = []
    for step in range(4):
        x = h.sample(f"x{step}", h.dist.Bernoulli(logits=top - 1 + 2.5 * x))
        states.append(2.0 * x - 1)
    h.sample("y", h.dist.Normal(h.xp.concat(states, axis=1), 1.5))


def normal_chain(h, n):
    top = standard(h, "top", n, 1)
    x = h.xp.zeros((n, 1))
    states = []
    for step in range(4):
        x = h.sample(f"x{step}", h.dist.Normal(0.8 * x, h.xp.exp(top / 2)))
        states.append(x)
    h.sample("y", h.dist.Normal(h.xp.concat(states, axis=1), 1.0))


def normal_groups(h, n):
    top = standard(h, "top", n, 1)
    x = h.sample("x", h.dist.Normal(h.xp.zeros((n, 2)), h.xp.exp(top / 2)))
    h.sample("y", h.dist.Normal(x[:, :1] + x[:, 1:] * h.array([-1.0, 0.5, 2.0]), 1.0))


def probit(h, n):
    top = standard(h, "top", n, 1)
    x = h.sample("x", h.dist.Normal(top / 2, 0.8))
    h.sample("y", h.dist.Normal(h.xp.where(x > 0.5, 1.0, 0.0) - h.xp.where(x < -1, 1.0, 0.0), 1.0))


def gamma_poisson(h, n):
    top = standard(h, "top", n, 1)
    x = h.sample("x", h.dist.Gamma(2 * h.xp.exp(top / 2), 2.0))
    h.sample("y", h.dist.Poisson(x * h.array([0.5, 2.0])))


def conjugates(h, n):
    ones = h.xp.ones((n, 1))
    variance = h.sample("variance", h.dist.InverseGamma(3 * ones, 2.0))
    chance = h.sample("chance", h.dist.Beta(0.5 * ones, 1.5))
    shares = h.sample("shares", h.dist.Dirichlet(h.xp.ones((n, 1, 3)) * h.array([0.5, 1.0, 3.0])))
    h.sample("y", h.dist.Normal(h.xp.zeros((n, 2)), 2 * h.xp.sqrt(variance)))
    h.sample("y coins", h.dist.Binomial(3, chance))
    h.sample("y class", h.dist.Categorical(shares))


def hierarchy(h, n):
    scale = h.sample("scale", h.dist.LogNormal(h.xp.zeros((n, 1)), 0.7))
    x = h.sample("x", h.dist.StudentT(5.0, h.xp.zeros((n, 2)), scale))
    h.sample("y", h.dist.Laplace(x, 1.5))


def each(make):
    """An update of each site on its own."""
    return lambda model, names: [make(model, [name]) for name in names]


def slices(model, names):
    return Slices(model, names, "")


def integrating(match):
    """A slice step on "top" with all else integrated out, and then the redraw."""

    def plan(model, names):
        collapse = Collapse(model, [match(model, names[1:])])
        assert list(collapse.names) == names[1:]
        return [Collapsed(collapse, slices(collapse.reduced, ["top"]))]

    return plan


def normals(model, names):
    return normal.match(model, names, ["top", *names])


def conjugate_draw(model, names):
    return Collapsed(Collapse(model, [conjugate.match(model, *names)]))


def prior_draws(model, size):
    """From Pyro for both hosts, as that needs no compilation."""
    h = HOSTS["pyro"]()
    with h.ppl.validation_enabled(False):
        sites = h.handlers.trace(model).get_trace(h, size).nodes
    return {name: h.numpy(site["value"]) for name, site in sites.items() if "fn" in site}


def is_data(name):
    return name.startswith("y")


def features(draws):
    """Bounded functions of each element, and their products with each other and with the data."""

    def columns(wanted):
        own = [
            x.reshape(len(x), -1) for name, x in sorted(draws.items()) if is_data(name) == wanted
        ]
        return np.tanh(np.concatenate(own, axis=1) / 2)

    x = columns(False)
    others = np.concatenate([np.ones((len(x), 1)), x, columns(True)], axis=1)
    return (x[:, :, None] * others[:, None, :]).reshape(len(x), -1)


def assert_invariant(host, model, plan, copies, sweeps, tune=None, num_warmup=0):
    """Each of the `sweeps` starts from fresh draws, with the tuning that the last one left."""
    before = prior_draws(model, copies * (sweeps + 1))
    found = traced(host, partial(model, host, copies))
    sweep = Sweep(found, plan(found, [name for name in found.sites if not is_data(name)]))
    keys = (host.draw(lambda key=None: key) for _ in range(sweeps + 1))

    def start(number):
        rows = slice(number * copies, (number + 1) * copies)
        return {
            name: found.host.argument(before[name][rows], site_like(host, site))
            for name, site in found.sites.items()
        }

    if tune is None:
        chain = sweep.init(next(keys), start(sweeps), num_warmup)
    else:
        chain = sweep.resting(start(sweeps), [tune(*sweep.updates, start(sweeps))])
    step = host.jit(lambda key, chain, number: sweep.step(key, chain, Clock(number, num_warmup)))
    ends = []
    for number in range(sweeps):
        clock = found.host.argument(np.array(number + 1), found.like)
        chain = step(next(keys), chain._replace(values=start(number)), clock)
        ends.append({name: host.numpy(x) for name, x in chain.values.items()})

    after = {name: np.concatenate([end[name] for end in ends]) for name in before}
    before = {name: x[: copies * sweeps].astype(after[name].dtype) for name, x in before.items()}
    change = features(after) - features(before)
    error = change.std(axis=0) / np.sqrt(len(change))
    np.testing.assert_array_less(
        np.abs(change.mean(axis=0)), stats.norm.isf(1e-4 / len(error)) * error + 1e-12
    )
    for name in before:
        assert (np.mean(after[name] != before[name]) > 0.1) != is_data(name)


def site_like(host, site):
    return (
        np.zeros((), site.dtype) if host.name == "numpyro" else host.xp.zeros((), dtype=site.dtype)
    )


class EagerJumps(Jumps):
    """As if warm-up had seen a second mode."""

    def init(self, key, values, num_warmup):
        return super().init(key, values, num_warmup)._replace(has_valleys=self.model.like + 1)


ELEMENTWISE = {
    "ARS": (heavy_tails, each(Ars)),
    "ARS within bounds": (bounded, lambda model, names: [Ars(model, names)]),
    "jumps": (heavy_tails, each(EagerJumps)),
    "slices": (weights, each(slices)),
    "angles": (angles, each(AngleSlices)),
    "enumeration": (counts, each(Enumeration)),
    "subsets": (subsets, each(lambda model, names: subset.match(model, *names))),
    "summed labels": (labels, integrating(discrete.match)),
    "summed windows": (windows, integrating(discrete.match)),
    "anchored windows": (
        windows,
        integrating(partial(discrete.match, placement=Placement.ANCHORED)),
    ),
    "windows that follow their rates": (
        moving_windows,
        integrating(partial(discrete.match, placement=Placement.ANCHORED)),
    ),
    "forward-backward": (markov_chain, integrating(discrete.match)),
    "normal groups": (normal_groups, integrating(normals)),
    "normal chain": (normal_chain, integrating(normals)),
    "thresholds": (probit, integrating(lambda model, names: thresholds.match(model, *names))),
    "conjugate draws": (conjugates, each(conjugate_draw)),
}


@pytest.mark.parametrize("case", ELEMENTWISE)
def test_updates_of_many_copies_at_once(single_host, case):
    assert_invariant(single_host, *ELEMENTWISE[case], copies=5000, sweeps=10)


@pytest.mark.slow
@pytest.mark.parametrize("case", ELEMENTWISE)
def test_the_same_in_float64_while_they_learn(host, case):
    assert_invariant(host, *ELEMENTWISE[case], copies=2000, sweeps=20, num_warmup=12)


def plain(model, names):
    return [block.Block(Target(Collapse(model), names))]


def standardised(model, names):
    effects = find_effects(model, names)
    assert [group.names for group in effects] == [["x"]]
    return [block.Block(Target(Collapse(model), names, effects))]


def without_rates(model, names):
    return [block.Block(Target(Collapse(model, [conjugate.match(model, "x")]), ["top"]))]


def poor_tuning(update, values, proposes):
    """Long steps, or a proposal that is narrow and off centre, so that each correction has work."""
    target = update.target
    size = target.size
    surrogates = []
    for number, group in enumerate(target.effects):
        blank = surrogate.uninformed(group, np.full(group.size, 0.3), 0.0 * target.leading(number))
        surrogates.append(
            blank._replace(
                slope=blank.slope + 0.2, precision=blank.precision + 0.3, cross=blank.cross - 0.3
            )
        )
    mixture = proposal.mixture(
        np.array([0.7, 0.3]),
        np.outer([0.6, -0.2], np.ones(size)),
        np.multiply.outer([0.3, 1.5], np.eye(size) + 0.3),
    )
    metric = trajectory.Metric(np.linspace(0.7, 1.1, size), np.eye(size) + 0.1, None)
    update.tries = 2
    tuning = block.Tuning(
        integrals=None,
        surrogates=tuple(surrogates),
        proposal=mixture if proposes else None,
        batches=int(proposes),
        trajectory=trajectory.Settings(metric, step_size=1.2, length=1.8, most_steps=2),
        trajectories=int(not proposes),
        period=1,
        reports_divergences=1,
    )
    model = update.model
    tuning = tree_map(lambda x: model.host.argument(np.asarray(x, float), model.like), tuning)
    return tuning._replace(integrals=target.collapse.init(values))


JOINT = {
    "trajectories": (hierarchy, plain, False),
    "trajectories with standardised effects": (hierarchy, standardised, False),
    "independent proposals": (hierarchy, plain, True),
    "proposals with a conjugate integral": (gamma_poisson, without_rates, True),
}


@pytest.mark.parametrize("case", JOINT)
def test_updates_of_a_block(single_host, case):
    """One test decides for the whole block, so each copy needs a sweep of its own."""
    model, plan, proposes = JOINT[case]
    tune = partial(poor_tuning, proposes=proposes)
    assert_invariant(single_host, model, plan, copies=1, sweeps=1500, tune=tune)


def test_nuts(single_host):
    h = single_host
    update = importlib.import_module(f"exactdraw_{h.name}.infer.nuts").Nuts
    kernel = h.NUTS(potential_fn=h.xp.sum, step_size=0.7, adapt_step_size=False, max_tree_depth=2)
    assert_invariant(
        h, hierarchy, lambda model, names: [update(model, names, "", kernel)], copies=1, sweeps=600
    )
