"""Bad input raises where it is concrete, and blanks its own row where it is traced."""

import numpy as np
import pytest

from tests.sums.oracle import make_base

NAN = np.nan
RATES = ("Poisson", {"rate": [1.0, 2.0, 3.0]})
URN = ("Binomial", {"total_count": [2.0, 3.0], "probs": [1.0, 0.5]})
GAPS = ("Categorical", {"probs": [[0.5, 0.0, 0.5], [0.5, 0.0, 0.5]]})


@pytest.mark.parametrize(
    ("base", "options", "message"),
    [
        (("Normal", {"loc": [0.0], "scale": [1.0]}), {}, "base must be .* class Normal"),
        (("Bernoulli", {"probs": [0.5]}), {}, "use TruncatedBernoulli"),
        (("Poisson", {"rate": 1.0}), {}, "base is a single count"),
        (("Poisson", {"rate": np.ones(0)}), {}, "from 1 to 1,000,000 counts"),
        (("Poisson", {"rate": [1.0, NAN]}), {}, r"rate\[1\] is nan.* active=False"),
        (("Poisson", {"rate": [1.0, -2.0]}), {}, r"in \[0, inf\), but rate\[1\] is -2"),
        (("Poisson", {"rate": [0.0, 0.0]}), {"at_least": 1}, "can reach 0 at most"),
        (("Poisson", {"rate": [1e7, 1e7]}), {"at_least": 1}, "near 20,000,000.* limit"),
        (("Binomial", {"total_count": [2.5], "probs": [0.5]}), {}, "whole number"),
        (("Geometric", {"probs": [0.0, 0.5]}), {}, r"in \(0, 1\]"),
        (("Categorical", {"logits": np.zeros((1300, 5))}), {}, "5,200, but the limit is 5,000"),
        (RATES, {"exactly": -1}, "exactly must be a whole number.* exactly is -1"),
        (RATES, {"at_most": [1, 2.5]}, r"at_most\[1\] is 2.5"),
        (RATES, {"at_least": NAN}, "at_least is nan"),
        (RATES, {"exactly": 10**8}, "limit in this precision is 16,777,216"),
        (RATES, {"exactly": 10**12}, "past the limit"),
        (RATES, {"at_least": 3, "at_most": 2}, "at_least cannot exceed at_most"),
        (RATES, {"exactly": 2, "at_most": 2}, "exactly cannot be combined"),
        (RATES, {"at_least": [1, 2], "at_most": [3, 4, 5]}, "must broadcast"),
        (RATES, {"active": [True, False]}, "must broadcast"),
        (RATES, {"active": [0, 2, 1]}, "boolean mask"),
        (URN, {"exactly": [3, 6]}, r"exactly\[1\] is 6, but base can reach 5"),
        (URN, {"at_most": 1}, "at_most is 1, but base is sure to reach 2"),
        (URN, {"exactly": 3, "active": [True, False]}, "can reach 2"),
        (GAPS, {"exactly": [2, 3]}, r"exactly\[1\] is 3, but the scores .* skip"),
    ],
)
def test_concrete_errors(single_host, base, options, message):
    with pytest.raises(ValueError, match=message):
        single_host.ed.TruncatedSum(make_base(single_host, base[0], **base[1]), **options)


def test_errors_of_single_counts_and_of_members(single_host):
    host = single_host
    rates = make_base(host, "Poisson", rate=[1.0, 2.0])
    with pytest.raises(ValueError, match=r"at_least\[1\] is 4, but base can reach 3"):
        host.ed.TruncatedCount(make_base(host, URN[0], **URN[1]), at_least=[1, 4])
    with pytest.raises(ValueError, match="without to_event"):
        host.ed.TruncatedSum(rates.to_event(1), exactly=3)
    with pytest.raises(ValueError, match="last axis must hold the 2 counts"):
        host.ed.TruncatedSum(rates, exactly=3).log_prob([1, 1, 1])
    with pytest.raises(ValueError, match="Cannot broadcast"):
        host.ed.TruncatedCount(rates).expand([])


def test_tables_past_the_limit_are_refused(pyro_host):
    base = make_base(pyro_host, "Geometric", probs=[0.5, 0.5])
    law = pyro_host.ed.TruncatedSum(base, exactly=10**6)
    assert float(law.log_prob([10, 10**6 - 10])) == pytest.approx(-np.log(10**6 + 1), abs=1e-9)
    with pytest.raises(ValueError, match=r"spread over 1,000,001 values.* limit"):
        law.sample()


@pytest.mark.parametrize("kind", ["Binomial", "Categorical"])
def test_unchecked_bad_rows_are_blank_and_spare_the_others(pyro_host, kind):
    host = pyro_host
    logits = np.zeros((4, 2))
    logits[1, 0] = NAN
    logits[3, 1] = NAN
    active = np.array([[1, 1], [1, 1], [1, 1], [1, 0]], bool)

    def law_of(t):
        given = {"total_count": 2.0, "logits": t}
        given = {"logits": t[..., None] * host.array([0.0, 1, 2])} if kind != "Binomial" else given
        base = make_base(host, kind, **given)
        return host.ed.TruncatedSum(base, exactly=[2, 2, 5, 2], active=active, validate_args=False)

    law = law_of(host.array(logits))
    bad = [False, True, True, False]
    for found in (law.log_prob([2, 0]), law.log_normalizer, law.mean, law.variance, law.entropy()):
        assert host.numpy(found.isnan()).reshape(4, -1).all(-1).tolist() == bad
    assert (host.numpy(law.sample()) == -1).all(-1).tolist() == bad
    if kind == "Binomial":
        gradient = host.grad(lambda t: law_of(t).log_prob([2, 0])[[0, 3]].sum())(host.array(logits))
        np.testing.assert_allclose(gradient, [[1, -1], [0, 0], [0, 0], [0, 0]], atol=1e-10)


def test_values_outside_the_support(pyro_host):
    host = pyro_host
    base = make_base(host, "Binomial", total_count=[2.0, 3, 3], probs=[0.5, 0.5, 0.5])
    options = {"at_least": 2, "at_most": 4, "active": [True, True, False], "validate_args": False}
    law = host.ed.TruncatedSum(base, **options)
    values = [[3, 0, 0], [1, 0, 0], [2, 3, 0], [-1, 3, 0], [1.5, 1.5, 0], [1, 1, 1], [NAN, 2, 0]]
    assert (host.numpy(law.log_prob(values)) == -np.inf).all()
    assert not law.support.check(values).any()
    single = host.ed.TruncatedCount(base, at_least=1, validate_args=False)
    assert (host.numpy(single.log_prob([[0, 4, 1.5], [3, np.inf, NAN]])) == -np.inf).all()
    with pytest.raises(ValueError, match="support"):
        host.ed.TruncatedSum(base, exactly=2).log_prob([1, 1, 1])
