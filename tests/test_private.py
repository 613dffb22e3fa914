"""The hosts' private interfaces still do what the adapters rely on."""

import collections

import jax
import pytest
import torch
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
