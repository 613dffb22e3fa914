import jax
import numpy as np
import pandas as pd
import pytest

P = [0.2, 0.5, 0.7]
MANY = np.full(100_000, 0.5)

BAD_LAWS = [
    ({"probs": [0, 0, 0, 0.5], "exactly": 2}, "No outcome is possible: exactly is 2, but only 1"),
    ({"probs": [0, 0], "at_least": 1}, "No outcome is possible: at_least is 1, but only 0"),
    ({"probs": [1, 1, 0.5], "at_most": 1}, "at_most is 1, but 2 coins have probability 1"),
    ({"probs": P, "exactly": [1, 2], "active": [1, 0, 0]}, r"exactly\[1\] is 2, but only 1"),
    ({"probs": P, "at_least": 4}, "at_least is 4, but there are only 3 coins"),
    ({"probs": P, "at_least": 2, "at_most": 1}, "at_least is 2 and at_most is 1"),
    ({"probs": P, "at_least": [0, 2], "at_most": 1}, r"at_least\[1\] is 2"),
    ({"probs": P, "exactly": 1, "at_most": 2}, "exactly cannot be combined"),
    ({"probs": P, "exactly": 1.5}, "whole number.*exactly is 1.5"),
    ({"probs": P, "at_most": [1, -1]}, r"not negative.*at_most\[1\] is -1"),
    ({"probs": P, "at_most": np.nan}, "at_most is nan"),
    ({"probs": [0.5, 1.5]}, r"probs\[1\] is 1.5"),
    ({"logits": [[0, 0], [np.nan, 0]]}, r"logits\[1, 0\] is nan"),
    ({"probs": P, "logits": P}, "both were given"),
    ({}, "neither was given"),
    ({"probs": 0.5}, "probs is a scalar"),
    ({"logits": []}, r"logits has shape \(0,\)"),
    ({"probs": P, "active": [True, False]}, r"active has shape \(2,\)"),
    ({"probs": P, "active": [0, 1, 2]}, "boolean mask"),
    ({"probs": [P, P], "exactly": [1, 1, 1]}, r"exactly has shape \(3,\)"),
    ({"logits": [0, np.nan]}, "active=False.*covariates"),
    ({"probs": P, "groups": [0, -1, 1]}, r"groups\[1\] is -1: it is negative"),
    ({"probs": P, "groups": [0, 0.5, 1]}, r"groups\[1\] is 0.5: it is fractional"),
    ({"probs": P, "groups": [0, 1, np.nan]}, r"groups\[2\] is nan: it is missing"),
    ({"probs": P, "groups": [0, 1, None]}, "it is missing"),
    ({"probs": P, "groups": pd.array([0, 1, pd.NA], "Int64")}, "it is missing"),
    ({"probs": P, "groups": np.ma.masked_equal([0, 1, 9], 9)}, "it is missing"),
    ({"probs": P, "groups": [0, 1, 2**32]}, "too large.*factorize"),
    ({"probs": P, "groups": pd.Series(["a", "b", "a"])}, "such as 'a'.*factorize"),
    ({"probs": P, "groups": [0, 1]}, "each of the 3 entries"),
    ({"probs": P, "groups": [[0, 1, 1]]}, r"vector.*shape \(1, 3\)"),
    ({"probs": P, "groups": [0, 1, 1], "at_most": [1, 1, 1]}, "each of the 2 groups"),
    ({"probs": P, "groups": [1, 2, 2], "exactly": 1}, "only 0 coins in group 0.*from 0"),
    ({"probs": P, "groups": [0, 1, 1], "exactly": [2, 1]}, "only 1 coins in group 0"),
    ({"probs": [0.5, 1, 1], "groups": [0, 1, 1], "at_most": 1}, "2 coins in group 1 have"),
    ({"probs": [0, 0.5, 1], "groups": [0, 1, 1], "at_least": 1}, "0 coins in group 0 are active"),
]

BAD_CALLS = [
    (lambda ed: ed.TruncatedBernoulli.from_mean(P, exactly=2), "sum of mean is 1.4"),
    (lambda ed: ed.TruncatedBernoulli.from_mean(P, at_most=1), "cannot meet the bounds"),
    (lambda ed: ed.TruncatedBernoulli.from_mean([1.5, 0.5], exactly=2), r"mean\[0\] is 1.5"),
    (lambda ed: ed.TruncatedBernoulli(MANY, exactly=5).pairwise_mean(), "10,000,000,000 entries"),
    (lambda ed: ed.NonZeroBernoulli(P).sample_indices(()), "needs an upper bound"),
    (lambda ed: ed.NonZeroBernoulli(P).log_prob([1, 0]), "must hold the 3 coins"),
    (lambda ed: ed.NonZeroBernoulli([P, P]).expand((3,)), "Cannot broadcast distribution"),
    (lambda ed: ed.PoissonBinomial([0.5, -0.1]), r"probs\[1\] is -0.1"),
    (lambda ed: ed.PoissonBinomial(P).icdf(1.5), "q is 1.5"),
    (lambda ed: ed.constraints.binary_count(3, 2), "cannot exceed"),
    (lambda ed: ed.pad_groups([1, 2], [1, 2, 3]), "match the 2 group labels"),
    (lambda ed: ed.pad_groups([1, np.nan], [1, 2]), "missing labels"),
    (lambda ed: ed.pad_groups(pd.Series(["a", None]), [1, 2]), "missing labels"),
    (lambda ed: ed.pad_groups([1, 2], pd.Series(["a", "b"])), "Column 1 is not numeric"),
    (lambda ed: ed.pad_groups(np.arange(10**5).clip(50_000), MANY), "padded table"),
    (lambda ed: ed.pad_groups(["a", np.nan], [1, 2]), "missing labels"),
    (lambda ed: ed.pad_groups(["1", 1], [1, 2]), "mixes kinds"),
    (lambda ed: ed.pad_groups(pd.Categorical(["a", None]), [1, 2]), "missing labels"),
    (lambda ed: ed.pad_groups(pd.array(["a", None], "string"), [1, 2]), "missing labels"),
    (lambda ed: ed.pad_groups(pd.to_datetime(["2020-01-01", None]), [1, 2]), "missing labels"),
    (lambda ed: ed.pad_groups(np.ma.masked_equal([1, 9], 9), [1, 2]), "missing labels"),
    (lambda ed: ed.pad_groups([1, 2], np.array([2**63, 1], "u8")), "Column 1 holds"),
    (lambda ed: ed.TruncatedBernoulli.from_mean(P, exactly=1, groups=[0, 1, 0]), "in group 0"),
    (lambda ed: ed.NonZeroBernoulli(P).pairwise_mean([0, 3]), r"indices\[1\] is 3"),
    (lambda ed: ed.NonZeroBernoulli(P).pairwise_mean([True, False, True]), "positions of coins"),
    (lambda ed: ed.inclusion_probabilities([1, -1], 1), r"size\[1\] is -1"),
    (lambda ed: ed.inclusion_probabilities(pd.Series([1, None]), 1), r"size\[1\] is nan"),
    (lambda ed: ed.inclusion_probabilities([1, 0, 2], 3), "n is 3.0 and there are 2"),
    (lambda ed: ed.inclusion_probabilities(P, 2, [0, 0, 1]), "there are 1 in group 1"),
    (lambda ed: ed.inclusion_probabilities(P, [1, 1, 1], [0, 0, 1]), "each of the 2 groups"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD_LAWS)
def test_bad_laws(host, arguments, message):
    with pytest.raises(ValueError, match=message):
        host.ed.TruncatedBernoulli(**arguments)


@pytest.mark.parametrize(("call", "message"), BAD_CALLS)
def test_bad_calls(host, call, message):
    with pytest.raises(ValueError, match=message):
        call(host.ed)


def test_constants_are_checked_inside_jit(numpyro_host):
    with pytest.raises(ValueError, match="at_least is 4"):
        jax.jit(lambda p: numpyro_host.ed.TruncatedBernoulli(p, at_least=4).mean)(np.array(P))


def test_constant_values_are_checked_inside_jit(numpyro_host):
    d, count = numpyro_host.ed.NonZeroBernoulli(P), numpyro_host.ed.PoissonBinomial(P)
    for call in lambda: d.log_prob(np.zeros(3)), lambda: count.log_prob(np.array(4)):
        with pytest.warns(UserWarning, match="Out-of-support"):
            jax.eval_shape(call)
    with pytest.raises(ValueError, match="indices is 3"):
        jax.eval_shape(lambda: d.pairwise_mean(np.array([3])))


def test_indices_need_a_concrete_upper_bound(numpyro_host):
    def draw(k):
        return numpyro_host.ed.TruncatedBernoulli(P, exactly=k).sample_indices(jax.random.key(0))

    with pytest.raises(ValueError, match="concrete at_most or exactly"):
        jax.jit(draw)(2)


def test_a_traced_bad_row_spoils_itself_alone(numpyro_host):
    size = 40
    probs = np.full((7, size), 0.5)
    probs[1, 0], probs[2, 0], probs[3, 1:] = np.nan, 1.5, 0
    k = np.array([2, 2, 2, 2, -1, 1.5, size + 1])

    @jax.jit
    def members(probs, k):
        d = numpyro_host.ed.TruncatedBernoulli(probs, exactly=k)
        return d.sample(jax.random.key(0)), d.log_prob(np.arange(size) < 2), d.mean

    draws, log_prob, mean = members(probs, k)
    assert draws[0].sum() == 2
    assert (draws[1:] == -1).all()
    np.testing.assert_allclose(log_prob, [-np.log(size * (size - 1) / 2), *[np.nan] * 6])
    np.testing.assert_allclose(mean[:, 0], [2 / size, *[np.nan] * 6])


def test_an_unchecked_bad_row_spoils_itself_alone(pyro_host):
    d = pyro_host.ed.NonZeroBernoulli([P, [0, 0, 0], [np.nan, 1, 1]], validate_args=False)
    for result in d.sample(), d.mean, d.log_prob([1, 1, 0]), d.entropy():
        assert result[0].isfinite().all()
        assert result[1:].isnan().all()
