"""What users expect of any kernel, and the models that are refused."""

import pickle
import random
from functools import partial

import arviz as az
import jax
import numpy as np
import pytest
from scipy import stats

from tests.gibbs import epilepsy
from tests.gibbs.support import assert_frequencies, assert_law, assert_mean, draws, one_sweep
from tests.hosts import HOSTS
from tests.public_data import reference

Y = np.array([0.3, 1.9, -0.4, 1.1, 2.5, 0.8])


class Means:
    """theta_j ~ N(mu, 1) and y_j ~ N(theta_j, 1), as an object that pickles."""

    def __init__(self, name):
        self.name = name

    def __call__(self, y):
        ppl = __import__(self.name)
        mu = ppl.sample("mu", ppl.distributions.Normal(0.0, 1.0))
        ppl.deterministic("twice", 2 * mu)
        with ppl.plate("groups", len(y)):
            theta = ppl.sample("theta", ppl.distributions.Normal(mu, 1.0))
            ppl.sample("y", ppl.distributions.Normal(theta, 1.0), obs=y)


class Coins:
    """Cheap to compile: each coin is on with log odds y[group] - 1/2."""

    def __init__(self, name):
        self.name = name

    def __call__(self, y, group):
        ppl = __import__(self.name)
        with ppl.plate("coins", 6):
            on = ppl.sample("on", ppl.distributions.Bernoulli(0.5))
        ppl.deterministic("count", on.sum())
        with ppl.plate("rows", len(y)):
            ppl.sample("y", ppl.distributions.Normal(on[group[0]] * on[group[1]] * 1.0, 1.0), obs=y)


def coin_law(group):
    states = (np.arange(64)[:, None] >> np.arange(6)) & 1
    weights = np.exp((states[:, group[0]] * states[:, group[1]]) @ (Y - 0.5))
    return weights / weights.sum()


def coin_states(on):
    return np.asarray(on, int) @ 2 ** np.arange(6)


SAME, PAIRED = np.array([range(6), range(6)]), np.array([range(6), [5, 4, 3, 2, 1, 0]])
MU_MEAN, MU_VARIANCE = Y.sum() / 8, 1 / 4


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.slow_in("pyro")
def test_ars_beside_nuts(host):
    model = Means(host.name)
    nuts = host.NUTS(model, **({"jit_compile": True} if host.name == "pyro" else {}))
    kernel = host.ed.Gibbs([(host.ed.ARS(model), ["theta"]), (nuts, None)])
    assert [row.split()[2] for row in host.ed.explain(kernel, host.array(Y)).splitlines()[1:]] == [
        "NUTS",
        "ARS",
    ]
    samples = 10_000 if host.name == "numpyro" else 1200
    mcmc = host.mcmc(kernel, host.array(Y), warmup=100, samples=samples)
    found = {name: host.numpy(x) for name, x in mcmc.get_samples().items()}
    assert_mean(found["mu"], MU_MEAN, most_error=0.04)
    assert_mean((found["mu"] - MU_MEAN) ** 2, MU_VARIANCE, most_error=0.03)

    idata = host.ed.to_arviz(mcmc, coords={"groups": list("abcdef")})
    np.testing.assert_array_equal(idata.posterior["theta"].sel(groups="c")[0], found["theta"][:, 2])
    assert idata.log_likelihood["y"].dims == ("chain", "draw", "groups")
    np.testing.assert_allclose(idata.posterior["twice"][0], 2 * found["mu"])
    assert idata.sample_stats["diverging"].shape == (1, samples)
    assert idata.sample_stats["theta_accept_rate"].min() == 1
    np.testing.assert_allclose(idata.log_likelihood["y"][0], stats.norm(found["theta"]).logpdf(Y))
    assert len(az.summary(idata, kind="stats")) == 8
    assert np.isfinite(az.loo(idata).se)


def test_loo_leaves_out_whole_groups_and_skips_those_with_a_certain_outcome(host):
    rng = np.random.default_rng(0)
    stratum = np.repeat(np.arange(30), 3)
    dose = rng.normal(size=90)
    case = np.tile([1.0, 0.0, 0.0], 30)
    case[:6] = [0, 0, 0, 1, 1, 1]
    cases = np.bincount(stratum, case).astype(int)

    def model():
        beta = host.sample("beta", host.dist.Normal(0.0, 1.0))
        law = host.ed.TruncatedBernoulli(
            logits=beta * host.array(dose), exactly=cases, groups=stratum
        )
        host.sample("case", law, obs=host.array(case))

    mcmc = host.mcmc(host.ed.AutoGibbs(model), warmup=0, samples=200)
    idata = host.ed.to_arviz(mcmc, coords={"case_group": [f"s{k}" for k in range(30)]})
    terms = idata.log_likelihood["case"]
    assert list(terms["case_group"]) == [f"s{k}" for k in range(2, 30)]
    logits = idata.posterior["beta"].values[0, :, None, None] * dose.reshape(30, 3)[2:]
    expected = logits[..., 0] - np.logaddexp.reduce(logits, axis=-1)
    np.testing.assert_allclose(terms[0], expected, rtol=1e-4)
    assert az.loo(idata, pointwise=True).pareto_k.max() < 0.7


@pytest.mark.slow
def test_epil_with_ars_on_the_effects_and_nuts_on_the_rest(numpyro_host):
    """Draws from its priors overflow, and so are no place to start."""
    h = numpyro_host
    model, jags = partial(epilepsy.model, h), reference("epil")["posterior"]
    kernel = h.ed.Gibbs([(h.ed.ARS(model), ["u", "e"]), (h.NUTS(model), None)])
    found = draws(h, kernel, *epilepsy.load(h), warmup=1000, samples=20_000)
    means = [jags[name]["mean"] for name in [*epilepsy.COEFFICIENTS, "sigma_u", "sigma_e"]]
    assert_mean(np.column_stack([found["a"], found["sigma"]]), means, most_error=0.06)


@pytest.mark.slow
def test_random_effects_do_not_soak_up_a_bad_start(numpyro_host):
    """If they did, their scale would stay far above its posterior, 0.50 +- 0.07, for long."""
    h = numpyro_host
    model, start = partial(epilepsy.model, h), {"a": np.array([-2.0, 2, 2, 2, -2, 2])}
    mcmc = h.mcmc(
        h.ed.AutoGibbs(model), *epilepsy.load(h), warmup=150, samples=50, init_params=start
    )
    assert mcmc.get_samples()["sigma"][:, 0].mean() < 0.65


@pytest.mark.slow
def test_as_a_block_auto_gibbs_leaves_coupled_sites_to_nuts(host):
    h, X = host, np.random.default_rng(0).normal(size=(6, 5))

    def model():
        beta = h.sample("beta", h.dist.Normal(0.0, 1.0).expand([5]).to_event(1))
        h.sample("weights", h.dist.Dirichlet(h.array([2.0, 3.0, 5.0])))
        h.sample("y", h.dist.Normal(h.array(X) @ beta, 1.0).to_event(1), obs=h.array(Y))

    kernel = h.ed.Gibbs([(h.ed.AutoGibbs(model), None)])
    assert {row.split()[2] for row in h.ed.explain(kernel).splitlines()[1:]} == {"NUTS"}
    found = draws(h, kernel, warmup=100, samples=4000 if h.name == "numpyro" else 300)
    assert_mean(found["beta"], np.linalg.solve(X.T @ X + np.eye(5), X.T @ Y), most_error=0.08)
    assert_mean(found["weights"], [0.2, 0.3, 0.5], most_error=0.02)


def test_empty_sites_need_no_move(host):
    h = host

    def model():
        h.sample("none", h.dist.Bernoulli(0.3).expand([0]).to_event(1))
        h.sample("nothing", h.dist.Normal(0.0, 1.0).expand([0]).to_event(1))
        h.sample("coin", h.dist.Bernoulli(0.3))

    found = h.mcmc(h.ed.AutoGibbs(model), warmup=5, samples=1000).get_samples(group_by_chain=True)
    assert found["none"].shape == found["nothing"].shape == (1, 1000, 0)
    assert_mean(h.numpy(found["coin"])[0], 0.3, most_error=0.02)


def test_a_users_own_update(host):
    h, model = host, Coins(host.name)

    def update(gibbs_sites, hmc_sites, rng_key=None):
        return {"extra": hmc_sites["on"].sum() * 1.0}

    def larger(*args):
        model(*args)
        h.sample("extra", h.dist.Normal(0.0, 1.0))

    kernel = h.Gibbs([(h.ed.SubsetGibbs(larger), ["on"]), (h.ed.CustomGibbs(update), None)])
    found = draws(h, kernel, h.array(Y), h.array(SAME), warmup=0, samples=20)
    np.testing.assert_array_equal(found["extra"], found["on"].sum(-1))


def test_a_reused_and_pickled_kernel_follows_new_indices(host):
    kernel = host.ed.AutoGibbs(Coins(host.name))
    for group in SAME, PAIRED:
        found = draws(host, kernel, host.array(Y), host.array(group), warmup=0, samples=600)
        assert_mean(
            found["on"], coin_law(group) @ ((np.arange(64)[:, None] >> np.arange(6)) & 1), 0.04
        )
        kernel = pickle.loads(pickle.dumps(kernel))


def test_traced_indices_resuming_and_thinning(numpyro_host):
    h = numpyro_host
    settings = {"num_warmup": 10, "num_samples": 20_000, "thinning": 4, "progress_bar": False}
    mcmc = h.ppl.infer.MCMC(h.ed.AutoGibbs(Coins("numpyro")), jit_model_args=True, **settings)
    mcmc.warmup(h.key(), h.array(Y), h.array(SAME))
    mcmc = pickle.loads(pickle.dumps(mcmc))
    mcmc.run(h.key(), h.array(Y), h.array(PAIRED))
    assert_frequencies(coin_states(mcmc.get_samples()["on"]), coin_law(PAIRED))


@pytest.mark.parametrize("method", ["sequential", "parallel", "vectorized"])
def test_chain_methods_give_the_same_law(numpyro_host, method, capsys):
    h = numpyro_host
    assert jax.local_device_count() == 2
    kernel = h.ed.AutoGibbs(Coins("numpyro"))
    settings = {"num_warmup": 5, "num_samples": 3000, "num_chains": 2, "progress_bar": False}
    mcmc = h.ppl.infer.MCMC(kernel, chain_method=method, **settings)
    mcmc.run(h.key(), h.array(Y), h.array(SAME), init_params={"on": np.ones((2, 6), int)})
    states = coin_states(mcmc.get_samples(group_by_chain=True)["on"])
    assert np.mean(states[0] == states[1]) < 0.2
    assert_frequencies(states, coin_law(SAME))
    mcmc.print_summary()
    assert "on[5]" in capsys.readouterr().out


@pytest.mark.slow
def test_vectorised_chains_of_continuous_moves(numpyro_host):
    h = numpyro_host
    settings = {"num_warmup": 50, "num_samples": 1, "num_chains": 1000, "progress_bar": False}
    mcmc = h.ppl.infer.MCMC(h.ed.AutoGibbs(Means("numpyro")), chain_method="vectorized", **settings)
    mcmc.run(h.key(), h.array(Y))
    assert_law(mcmc.get_samples()["mu"], stats.norm(MU_MEAN, MU_VARIANCE**0.5).cdf)


@pytest.mark.parametrize(
    "cpus", [1, pytest.param(3, marks=pytest.mark.slow)], ids=["sequential", "processes"]
)
@pytest.mark.filterwarnings("ignore:num_chains")
def test_pyro_chains_give_the_same_law(pyro_host, monkeypatch, cpus):
    h = pyro_host
    monkeypatch.setattr("torch.multiprocessing.cpu_count", lambda: cpus)
    kernel = h.ed.AutoGibbs(Coins("pyro"))
    settings = {"num_chains": 2, "mp_context": "spawn", "disable_progbar": True}
    mcmc = h.ppl.infer.MCMC(kernel, 400, 0, save_params=["on"], **settings)
    mcmc.run(h.array(Y), h.array(SAME))
    found = mcmc.get_samples(group_by_chain=True)
    assert not (found["on"][0] == found["on"][1]).all()
    assert (found["on"].sum(-1).numpy() == h.ed.to_arviz(mcmc).posterior["count"]).all()
    assert_mean(found["on"].flatten(0, 1), stats.logistic.cdf(Y - 0.5), most_error=0.03)


def test_pyro_keeps_integer_dtypes_and_runs_python_branches(pyro_host):
    h = pyro_host

    def model():
        kind = h.sample("kind", h.dist.Categorical(h.array([0.5, 0.5])))
        x = h.sample("x", h.dist.Normal(0.0, 1.0))
        h.sample("y", h.dist.Normal(x + 1 if kind else -x, 1.0), obs=h.array(1.0))

    mcmc = h.mcmc(h.ed.AutoGibbs(model), warmup=20, samples=250)
    mcmc.summary()
    assert mcmc.diagnostics()["kind"]["n_eff"] > 50
    found = {name: h.numpy(x) for name, x in pickle.loads(pickle.dumps(mcmc.get_samples())).items()}
    assert found["kind"].dtype == np.int64
    on = 1 / (1 + np.exp(-0.25))
    assert_mean(found["kind"], on, most_error=0.05)
    assert_mean(found["x"], -0.5 * (1 - on), most_error=0.08)


def skewed(h, y):
    """The posterior of the rate is Gamma(2 + sum(y), 1 + len(y)), but no rule can tell."""
    rate = h.sample("rate", h.dist.Gamma(2.0, 1.0))
    h.deterministic("twice", 2 * rate)
    h.factor("y", h.xp.sum(y * h.xp.log(rate) - rate))


def skewed_numpyro(y):
    skewed(HOSTS["numpyro"](), y)


COUNTS = np.array([3.0, 0.0, 5.0])


@pytest.mark.slow
def test_a_tuned_chain_resumes_after_pickling_and_on_new_data(numpyro_host):
    h = numpyro_host
    settings = {"num_warmup": 20, "num_samples": 5000, "progress_bar": False}
    mcmc = h.ppl.infer.MCMC(h.ed.AutoGibbs(skewed_numpyro), jit_model_args=True, **settings)
    mcmc.warmup(h.key(), h.array(COUNTS))
    mcmc = pickle.loads(pickle.dumps(mcmc))
    for y in COUNTS, 10 * COUNTS:
        mcmc.run(h.key(), h.array(y))
        found = mcmc.get_samples()
        assert_law(found["rate"][50::10], stats.gamma(2 + y.sum(), scale=1 / 4).cdf)
        np.testing.assert_allclose(found["twice"], 2 * found["rate"])
        mcmc.post_warmup_state = mcmc.last_state


@pytest.mark.slow
@pytest.mark.parametrize("progress", [False, True])
@pytest.mark.parametrize("method", ["sequential", "parallel", "vectorized", jax.vmap])
@pytest.mark.parametrize("as_block", [False, True])
def test_chain_methods_of_continuous_updates(numpyro_host, as_block, method, progress):
    h = numpyro_host
    kernel = h.ed.AutoGibbs(skewed_numpyro)
    if as_block:
        kernel = h.ed.Gibbs([(h.NUTS(skewed_numpyro), None)])
    if (as_block and method == "vectorized") or (progress and method is jax.vmap):
        pytest.skip("NumPyro does not support this.")
    settings = {"num_warmup": 100, "num_samples": 1000, "num_chains": 2, "progress_bar": progress}
    mcmc = h.ppl.infer.MCMC(kernel, chain_method=method, **settings)
    mcmc.run(h.key(), h.array(COUNTS), init_params={"rate": np.array([1.0, 9.0])})
    posterior = h.ed.to_arviz(mcmc).posterior
    assert not np.any(posterior["rate"][0] == posterior["rate"][1])
    assert_law(posterior["rate"][:, ::5], stats.gamma(10, scale=1 / 4).cdf)
    np.testing.assert_allclose(posterior["twice"], 2 * posterior["rate"])


@pytest.mark.slow
def test_a_whole_run_maps_over_data_sets(numpyro_host):
    """The bound of the count is traced too, and nothing but the support says where it is."""
    h = numpyro_host

    def model(y, most):
        skewed(h, y)
        h.sample("count", h.dist.DiscreteUniform(0, most, validate_args=False))

    def run(key, y, most):
        mcmc = h.ppl.infer.MCMC(
            h.ed.AutoGibbs(model), num_warmup=100, num_samples=4000, progress_bar=False
        )
        mcmc.run(key, y, most, init_params={"count": 0})
        return mcmc.get_samples()

    ys, mosts = np.stack([COUNTS, 10 * COUNTS]), np.array([2, 5])
    found = jax.jit(jax.vmap(run))(jax.random.split(h.key()), ys, mosts)
    for rate, count, y, most in zip(found["rate"], found["count"], ys, mosts, strict=True):
        assert_law(rate[::10], stats.gamma(2 + y.sum(), scale=1 / 4).cdf)
        assert_frequencies(count[::10], np.full(most + 1, 1 / (most + 1)))


def test_init_strategy_and_given_values_choose_the_start(host):
    h = host

    def model():
        h.sample("x", h.dist.Gamma(2.0, 1.0).expand([2]).to_event(1))
        h.sample("y", h.dist.Normal(0.0, 1.0))

    strategies = h.ppl.infer if h.name == "numpyro" else h.ppl.infer.autoguide
    strategy = strategies.init_to_value(values={"x": h.array([5.0, 0.1]), "y": h.array(1.0)})
    kernel = h.ed.ARS(model, init_strategy=strategy)
    given = {"y": h.array(-3.0)}
    if h.name == "numpyro":
        start = kernel.init(h.key(), 0, given).z
    else:
        kernel.initial_params = given
        kernel.setup(0)
        start = kernel.initial_params
    assert start["x"].tolist() == [5.0, 0.1]
    assert start["y"] == -3


def test_arviz_names_axes_after_plates_or_as_told(host):
    h = host

    def model():
        with h.plate("rows", 2, dim=-2), h.plate("columns", 3, dim=-1):
            on = h.sample("on", h.dist.Bernoulli(0.5))
            h.deterministic("off", 1 - on)
            pair = h.dist.Normal(on[..., None] * h.xp.ones(2), 1.0).to_event(1)
            h.sample("y", pair, obs=h.xp.ones((2, 3, 2)))
        h.deterministic("by_row", h.xp.sum(on, axis=-1))

    mcmc = h.mcmc(h.ed.AutoGibbs(model), warmup=0, samples=4)
    idata = h.ed.to_arviz(mcmc, coords={"rows": ["a", "b"]}, dims={"by_row": ["rows"]})
    posterior = idata.posterior
    assert posterior["on"].dims == posterior["off"].dims == ("chain", "draw", "rows", "columns")
    assert posterior["by_row"].sel(rows="b").equals(posterior["on"].sel(rows="b").sum("columns"))
    assert idata.observed_data["y"].dims == ("rows", "columns", "y_dim_2")
    assert idata.log_likelihood["y"].dims == posterior["on"].dims


def subsampled(h):
    with h.plate("rows", 10, subsample_size=3):
        h.sample("x", h.dist.Normal(0.0, 1.0))


def branching(h):
    if h.sample("switch", h.dist.Normal(0.0, 1.0)) > 0.1:
        h.sample("extra", h.dist.Normal(0.0, 1.0))


def impossible(h):
    x = h.sample("x", h.dist.Bernoulli(0.5))
    h.factor("never", x - np.inf)


def point_mass(h):
    h.sample("point", h.dist.Delta(h.array(1.0)))


def mixed(h):
    h.sample("coin", h.dist.Bernoulli(0.5))
    h.sample("x", h.dist.Gamma(2.0, 1.0))


def category(h):
    h.sample("kind", h.dist.Categorical(h.array([0.5, 0.5])))


def restless(h):
    h.sample(f"x{random.getrandbits(64)}", h.dist.Normal(0.0, 1.0))


def noisy(h):
    h.sample("x", h.dist.Normal(random.random(), 1.0))


@pytest.mark.parametrize(
    ("model", "kernel", "start", "message"),
    [
        (subsampled, "AutoGibbs", {}, "'rows' subsamples"),
        (branching, "AutoGibbs", {}, "'switch'.*branches|'extra'.*come and go"),
        (restless, "AutoGibbs", {}, "'x.*come and go"),
        (impossible, "AutoGibbs", {}, "no valid starting point.*'never'"),
        (point_mass, "AutoGibbs", {}, "'point' is a latent Delta"),
        (lambda h: None, "AutoGibbs", {}, "no latent site"),
        (mixed, "ARS", {}, r"cannot update \['coin'\]"),
        (mixed, "SubsetGibbs", {}, r"cannot update \['x'\]"),
        (mixed, "AutoGibbs", {"x": -1.0}, r"no valid starting point.*\['x'\]"),
        (category, "AutoGibbs", {"kind": 2}, r"no valid starting point.*\['kind'\]"),
        (mixed, "AutoGibbs", {"x": [1.0, 2.0]}, r"'x' has shape \(2,\)"),
        (mixed, "AutoGibbs", {"z": 1.0}, "given for 'z'"),
    ],
)
def test_refusals_name_the_site(host, model, kernel, start, message):
    with pytest.raises(ValueError, match=message):
        one_sweep(host, getattr(host.ed, kernel)(partial(model, host)), start)


def test_traced_data_without_a_starting_point_give_no_plausible_draw(numpyro_host):
    h = numpyro_host
    kernel = h.ed.AutoGibbs(lambda y: h.factor("never", h.sample("x", h.dist.Bernoulli(0.5)) + y))
    state = jax.jit(lambda y: kernel.sample(kernel.init(h.key(), 0, None, (y,)), (y,)))(-np.inf)
    assert state.z["x"] == -1


def test_pyro_refuses_randomness_outside_sample_statements(pyro_host):
    with pytest.raises(ValueError, match=r"\['x'\] differ between runs"):
        one_sweep(pyro_host, pyro_host.ed.ARS(partial(noisy, pyro_host)), {})


def test_a_support_across_blocks_is_right_in_pyro_and_refused_in_numpyro(host):
    h = host

    def model():
        c = h.sample("c", h.dist.Bernoulli(0.5))
        if h.name == "numpyro":
            h.sample("u", h.dist.TruncatedNormal(4.0, 1.0, high=3.0 + 2 * c))
        else:
            h.sample("u", h.dist.Uniform(0.0, 3.0 + 2 * c))

    kernel = h.Gibbs([(h.ed.SubsetGibbs(model), ["c"]), (h.NUTS(model), None)])
    if h.name == "numpyro":
        with pytest.raises(ValueError, match="support of site 'u' depends on"):
            draws(h, kernel, warmup=0, samples=1)
    else:
        assert_mean(draws(h, kernel, warmup=50, samples=500)["c"], 0.5, most_error=0.04)


@pytest.mark.parametrize(
    ("sites", "message"),
    [
        ([["coin"], ["coin", "x"]], "more than one"),
        ([["coin"]], "no block|not owned"),
        ([["q"], None], "'q'"),
    ],
)
def test_blocks_must_share_out_the_sites(host, sites, message):
    kernel = host.ed.AutoGibbs(partial(mixed, host))
    with pytest.raises(ValueError, match=message):
        draws(host, host.Gibbs([(kernel, names) for names in sites]), warmup=0, samples=1)


def test_both_adapters_export_the_same_names():
    first, second = (make().ed for make in HOSTS.values())
    assert sorted(first.__all__) == sorted(second.__all__)
