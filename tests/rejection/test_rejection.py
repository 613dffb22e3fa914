"""`rejection` with the hosts' own distributions as proposals."""

import math

import jax
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks import shapes
from exactdraw.rejection import run

N = 5000


def gaussian(host, mean=0.0, sd=2.0):
    return host.dist.Normal(host.array([mean, mean]), host.array(sd)).to_event(1)


def box(host, low, high):
    return host.dist.Uniform(host.array([low, low]), host.array([high, high])).to_event(1)


def normal(x):
    return -x @ x / 2


# The ratio of `normal` to the default `gaussian` is highest at 0.
NORMAL_BOUND = math.log(8 * math.pi)


def draw(host, log_density, proposal, size=N, **options):
    return host.draw(host.ed.rejection, log_density, proposal, size, progress_bar=False, **options)


def assert_standard_normal(host, samples):
    assert stats.kstest((host.numpy(samples) ** 2).sum(axis=1), "chi2", (2,)).pvalue > 1e-4


def test_banana_is_exact_though_its_proposal_has_no_bound(single_host, assert_exact):
    banana = shapes.banana(single_host)
    draws = draw(single_host, banana.log_density, gaussian(single_host, sd=4.0), 100_000)
    assert single_host.numpy(draws.samples).dtype == single_host.dtype
    assert_exact(single_host, banana, draws)


def test_given_bound_uses_the_proposal_as_it_is(host):
    proposal = gaussian(host)
    draws = draw(host, normal, proposal, log_bound=NORMAL_BOUND)
    assert draws.proposal is proposal
    assert (draws.log_bound, draws.num_violations) == (NORMAL_BOUND, 0)
    assert abs(int(draws.num_proposals) - 4 * N) < 4 * math.sqrt(12 * N)
    assert_standard_normal(host, draws.samples)


def test_a_bound_that_is_attained_everywhere_accepts_everything(host):
    draws = draw(host, normal, gaussian(host, sd=1.0), log_bound=math.log(2 * math.pi))
    assert draws.num_proposals == N


def test_learned_bound_can_be_reused(host):
    first = draw(host, normal, gaussian(host))
    assert NORMAL_BOUND <= first.log_bound < NORMAL_BOUND + 0.2
    assert host.draw(first.proposal.sample, (3, 0)).shape == (3, 0, 2)
    for proposal in (first.proposal, gaussian(host)):
        assert_standard_normal(
            host, draw(host, normal, proposal, log_bound=first.log_bound).samples
        )


def test_margin_adds_to_the_bound(host):
    plain, padded = (draw(host, normal, gaussian(host), margin=m).log_bound for m in (0, 1))
    assert float(padded - plain) == pytest.approx(1, abs=0.02)


def test_violations_are_repaired(host, monkeypatch):
    """The first bound is sabotaged, so the store fills with draws that are far too wide."""
    assess, shortfalls = run._assess, [3.0]

    def too_low_at_first(*args):
        log_bound, outside = assess(*args)
        return log_bound - (shortfalls.pop() if shortfalls else 0.0), outside

    monkeypatch.setattr(run, "_assess", too_low_at_first)
    draws = draw(host, normal, gaussian(host))
    assert draws.num_violations > 0
    assert abs(draws.log_evidence - math.log(2 * math.pi)) < 4 * draws.log_evidence_error
    assert abs(int(draws.num_proposals) / N - 4) < 0.4
    assert_standard_normal(host, draws.samples)


@settings(max_examples=6)
@given(location=st.floats(-1e4, 1e4), decades=st.integers(-6, 6), width=st.floats(0.5, 3))
def test_any_location_scale_and_width(host, location, decades, width):
    mean, sd = host.array([location] * 2), host.array([10.0**decades] * 2)
    proposal = gaussian(host, location, width * 10.0**decades)
    draws = draw(host, lambda x: normal((x - mean) / sd), proposal)
    assert_standard_normal(host, (draws.samples - mean) / sd)


def test_tails_heavier_than_the_proposal(host):
    draws = draw(host, lambda x: -host.xp.log1p(x**2).sum(), gaussian(host))
    assert stats.kstest(host.numpy(draws.samples).ravel(), "cauchy").pvalue > 1e-4


def test_bounded_target_and_proposal_from_host_distributions(host):
    target = host.dist.Gamma(host.array(3.0), 1.0).expand([2]).to_event(1)
    proposal = host.dist.Exponential(host.array([0.3, 0.3])).to_event(1)
    draws = draw(host, target.log_prob, proposal)
    assert stats.kstest(host.numpy(draws.samples).ravel(), "gamma", (3,)).pvalue > 1e-4


def test_a_host_distribution_has_no_density_outside_its_support(host):
    """The formulas of both priors are finite below 0."""

    def log_density(x):
        priors = host.dist.Exponential(1.0).log_prob(x[0]) + host.dist.Gamma(1.0, 1.0).log_prob(
            x[1]
        )
        return priors + normal(x)

    samples = host.numpy(draw(host, log_density, gaussian(host)).samples)
    assert stats.kstest(samples.ravel(), stats.truncnorm(1, np.inf, -1).cdf).pvalue > 1e-4


def test_the_climb_to_the_bound_works_in_inference_mode(pyro_host):
    def spike(x):
        return pyro_host.xp.logaddexp(normal(x), 1 - 300 * (x - 1).abs().sum())

    with torch.inference_mode():
        draws = draw(pyro_host, spike, gaussian(pyro_host))
    top = pyro_host.array([1.0, 1.0])
    assert draws.log_bound > spike(top) - draws.proposal.log_prob(top) - 0.1


def test_discrete_proposal_with_a_given_bound(host, assert_means):
    coins = host.dist.Bernoulli(host.array([0.5, 0.5])).to_event(1)
    draws = draw(host, lambda x: x.sum(), coins, log_bound=2 + math.log(4))
    assert_means(host.numpy(draws.samples).T, 1 / (1 + math.exp(-1)))
    with pytest.raises(ValueError, match="Pass log_bound"):
        draw(host, lambda x: x.sum(), coins)


def far_square(host):
    return lambda x: host.xp.where(((x > 50) & (x < 51)).all(), 0.0, -math.inf)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda h: (far_square(h), box(h, 0.0, 1.0)), {}, "misses the target's support"),
        (lambda h: (normal, box(h, -1.0, 1.0)), {}, "misses the target's support"),
        (lambda h: (normal, box(h, -1.0, 1.0)), {"log_bound": 2}, "misses part of"),
        (lambda h: (normal, gaussian(h)), {"log_bound": 3}, "too low"),
        (lambda h: (normal, gaussian(h)), {"log_bound": NORMAL_BOUND - 0.001}, "too low"),
        (lambda h: (normal, gaussian(h, 500.0)), {}, "does not settle.*learn_proposal"),
        (lambda h: (lambda x: 0.0, gaussian(h)), {}, "does not settle"),
        (lambda h: (normal, gaussian(h, sd=1e4)), {}, "acceptance rate.*learn_proposal"),
        (lambda h: (normal, gaussian(h)), {"max_proposals": N}, "acceptance rate"),
        (lambda h: (lambda x: h.xp.log(x[0]), gaussian(h)), {}, "log_density is NaN"),
        (lambda h: (lambda x: normal(x) + 1e15, gaussian(h)), {}, "lost the precision"),
        (lambda h: (lambda x: normal(x - 4e15), gaussian(h, 4e15)), {}, "narrower than"),
        (lambda h: (lambda x: x, gaussian(h)), {}, "must return one number"),
        (lambda h: (normal, gaussian(h).base_dist), {}, r"event shape \(d,\)"),
        (lambda h: (normal, None), {}, "must be a distribution"),
        (lambda h: (normal, gaussian(h), 0), {}, "num_samples"),
        (lambda h: (normal, gaussian(h), 2.5), {}, "num_samples"),
        (lambda h: (normal, gaussian(h), 10**12), {}, "num_samples"),
        (lambda h: (normal, gaussian(h)), {"log_bound": math.nan}, "log_bound must be"),
        (lambda h: (normal, gaussian(h)), {"margin": -1}, "margin must be"),
    ],
)
def test_bad_input(host, make, options, message):
    with pytest.raises(ValueError, match=message):
        draw(host, *make(host), **options)


@pytest.mark.usefixtures("unoptimised")
def test_sharded_runs_under_jit_fail_one_at_a_time(numpyro_host):
    host = numpyro_host
    mesh = jax.sharding.Mesh(jax.devices(), ("runs",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("runs"))

    def one(key, mean):
        return host.ed.rejection(key, lambda x: normal(x - mean), gaussian(host), N)

    inputs = jax.device_put((jax.random.split(host.key()), host.array([1.0, 1e4])), sharding)
    near, far = jax.jit(jax.vmap(one))(*inputs).samples
    assert_standard_normal(host, near - 1)
    assert np.isnan(far).all()


def test_new_data_is_seen_without_compiling_again(numpyro_host, caplog):
    host, data = numpyro_host, {"mean": np.zeros(2)}

    def log_density(x):
        return normal(x - data["mean"])

    draw(host, log_density, gaussian(host))
    data["mean"] = np.ones(2)
    with jax.log_compiles():
        draws = draw(host, log_density, gaussian(host))
    assert "Compiling" not in caplog.text
    assert_standard_normal(host, draws.samples - 1)
