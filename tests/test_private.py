"""The hosts' private interfaces still do what the adapters rely on."""

import collections

import jax
import pytest
import torch
from numpyro.infer.mcmc import MCMCKernel
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

from exactdraw_numpyro import private as numpyro_private
from exactdraw_pyro import private as pyro_private


def answers(transform, question, x):
    """What `question` says of `x` outside and inside a transform."""
    seen = [question(x)]
    transform(lambda x: (seen.append(question(x)), x + 1)[1])(x)
    return seen


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.jacobian])
def test_is_traced(transform):
    assert answers(transform, numpyro_private.is_traced, jax.numpy.ones(2)) == [False, True]


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.jacobian])
def test_is_tracing(transform):
    found = answers(transform, lambda _: numpyro_private.is_tracing(), jax.numpy.ones(2))
    assert found == [False, True]


def test_is_recording():
    assert answers(make_fx, lambda _: pyro_private.is_recording(), torch.ones(2)) == [False, True]


def test_is_transformed():
    assert answers(torch.vmap, pyro_private.is_transformed, torch.ones(2)) == [False, True]


def test_tree_maps_keep_named_tuples():
    pair = collections.namedtuple("pair", "number rest")
    tree = pair(1, {"name": "a"})
    assert pyro_private.tree_map(lambda x: 2 * x, tree).rest == {"name": "aa"}
    assert pyro_private.tree_map_only(int, lambda x: 2 * x, tree) == pair(2, {"name": "a"})


def test_validators_ask_whether_all_is_valid():
    asked = []

    class Spy(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            asked.append(func is pyro_private.ALL_VALID)
            return func(*args, **(kwargs or {}))

    law = torch.distributions.Exponential(1.0)
    check_parameters, check_value = pyro_private.VALIDATORS
    with Spy():
        check_parameters(law)
        check_value(law, torch.tensor(1.0))
    assert sum(asked) == 2


def test_restoring_validation():
    with pytest.raises(KeyboardInterrupt), pyro_private.restoring_validation():
        torch.distributions.Distribution.set_default_validate_args(False)
        raise KeyboardInterrupt
    with pytest.raises(ValueError, match="rate"):
        torch.distributions.Exponential(-1.0)


def test_is_transforming_holds_for_tensors_that_are_not_followed():
    assert not pyro_private.is_transforming()
    assert torch.vmap(lambda x: x + pyro_private.is_transforming())(torch.zeros(1)) == 1


def test_given_parameter_is_not_the_derived_one():
    law = torch.distributions.Bernoulli(logits=torch.tensor(-100.0))
    assert law.probs < 1e-30
    assert pyro_private.given_parameter(law) == {"logits": -100}
    law = torch.distributions.Bernoulli(probs=torch.tensor(0.0))
    assert law.logits.isfinite()
    assert pyro_private.given_parameter(law) == {"probs": 0}


def test_outside_traces_computes_at_once():
    def under_jit(x):
        with numpyro_private.outside_traces():
            assert float(jax.numpy.exp(0.0)) == 1
        return x

    jax.make_jaxpr(under_jit)(0.0)


def test_one_equation_as_a_function():
    (eqn,) = jax.make_jaxpr(lambda x: x - 1.0)(0.0).eqns
    assert numpyro_private.as_function(eqn)(5.0, 3.0) == [2]


def test_pruned_takes_only_the_inputs_that_it_needs():
    closed = jax.make_jaxpr(lambda a, b, c: (a + b, c - a))(0.0, 0.0, 0.0)
    fn, used = numpyro_private.pruned(closed, [1])
    assert used == [0, 2]
    assert fn(1.0, 5.0) == [4]


@pytest.fixture
def private(host):
    return numpyro_private if host.name == "numpyro" else pyro_private


def test_mask_of(host, private):
    law = host.dist.Normal(host.xp.zeros(2), 1.0).mask(host.array([True, False]))
    assert private.mask_of(law).tolist() == [True, False]


def test_init_strategy_of(host, private):
    assert private.init_strategy_of(host.NUTS(print, init_strategy=abs)) is abs


def test_with_potential_in_numpyro(numpyro_host):
    original = numpyro_host.NUTS(print, step_size=0.25)
    kernel = numpyro_private.with_potential(original, lambda x: 2 * x)
    start = jax.jit(lambda x: kernel.init(jax.random.key(0), 0, x))(3.0)
    assert start.potential_energy == 6
    assert start.adapt_state.step_size == 0.25
    assert original.model is print


def test_with_potential_and_divergences_in_pyro(pyro_host):
    original = pyro_host.NUTS(print, step_size=100.0, adapt_step_size=False)
    kernel = pyro_private.with_potential(original, lambda sites: sites["x"] ** 2)
    kernel.initial_params = {"x": torch.tensor(3.0)}
    kernel.setup(0)
    for _ in range(3):
        kernel.sample(kernel.initial_params)
    assert pyro_private.divergences_of(kernel) == 3
    assert pyro_private.divergences_of(original) == 0
    assert original.model is print


def test_arguments_of(numpyro_host):
    class Still(MCMCKernel):
        sample_field = "z"

        def init(self, key, *args, **kwargs):
            return collections.namedtuple("State", "z")(jax.numpy.zeros(()))

        def sample(self, state, *args):
            return state

    mcmc = numpyro_host.mcmc(Still(), 1, warmup=0, samples=1, scale=2)
    assert numpyro_private.arguments_of(mcmc) == ((1,), {"scale": 2})


def test_record_of(pyro_host):
    h = pyro_host
    kernel = h.NUTS(lambda loc, scale: h.sample("x", h.dist.Normal(loc, scale)))
    assert pyro_private.record_of(h.ppl.infer.MCMC(kernel, 1)) is None
    args, kwargs, (chain,) = pyro_private.record_of(h.mcmc(kernel, 1, warmup=0, samples=1, scale=2))
    assert (args, kwargs) == ((1,), {"scale": 2})
    assert "divergences" in chain


def test_dispatch_mode_sees_schemas_of_operations():
    schemas = []

    class Spy(pyro_private.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            schemas.append(pyro_private.schema_of(op))
            return op(*args, **(kwargs or {}))

    x = torch.ones(2)
    with Spy():
        (x * x).mul_(x)
    assert [schema.is_mutable for schema in schemas] == [False, True]
    assert [argument.name for argument in schemas[0].arguments] == ["self", "other"]


def test_tree_leaves():
    assert pyro_private.tree_leaves({"a": [1, (2, 3)]}) == [1, 2, 3]


def test_a_view_shares_its_storage_and_its_version():
    x = torch.ones(3)
    assert pyro_private.storage_of(x[1:]) == pyro_private.storage_of(x)
    assert pyro_private.storage_of(x.clone()) != pyro_private.storage_of(x)
    before = pyro_private.version_of(x)
    x[1:].zero_()
    assert pyro_private.version_of(x) > before
    with torch.inference_mode():
        assert pyro_private.version_of(torch.ones(3)) == 0


def test_without_subclasses():
    x = torch.ones(2).as_subclass(type("Subclass", (torch.Tensor,), {}))
    assert type(x + 1) is type(x)
    with pyro_private.without_subclasses():
        assert type(x + 1) is torch.Tensor
