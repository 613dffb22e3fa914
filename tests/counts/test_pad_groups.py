import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st


def test_a_data_frame_with_string_labels(host):
    frame = pd.DataFrame(
        {"site": ["b", "a", "b", "c"], "dose": [1.5, 2.5, 3.5, 4.5], "ill": [True, False] * 2},
        index=[9, 3, 5, 1],
    )
    x, ill, active = map(
        host.numpy, host.ed.pad_groups(frame.site, frame[["dose", "ill"]], frame.ill)
    )
    assert x.tolist() == [[[2.5, 0], [0, 0]], [[1.5, 1], [3.5, 1]], [[4.5, 0], [0, 0]]]
    assert ill.dtype == active.dtype == bool
    assert active.tolist() == [[True, False], [True, True], [True, False]]


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=30))
def test_groups_are_sorted_and_rows_keep_their_order(pyro_host, labels):
    rows, active = map(pyro_host.numpy, pyro_host.ed.pad_groups(labels, np.arange(len(labels))))
    expected = [np.flatnonzero(np.equal(labels, g)).tolist() for g in sorted(set(labels))]
    assert [row[mask].tolist() for row, mask in zip(rows, active, strict=True)] == expected


@pytest.mark.parametrize("dtype", [float, int, "Int64", "float32", bool])
def test_a_table_is_ready_for_a_product(any_host, dtype):
    frame = pd.DataFrame({"a": [1, 0, 1], "b": [0, 1, 1]}).astype(dtype)
    x, dose, item, _ = any_host.ed.pad_groups([1, 0, 1], frame, [0.5, 1, 2], pd.Series([1, 0, 1]))
    beta = any_host.array([2.0, 3.0])
    assert x.dtype == dose.dtype == beta.dtype
    assert (x @ beta).tolist() == [[3, 0], [2, 5]]
    assert beta[item].tolist() == [[2, 2], [3, 3]]


@pytest.mark.parametrize("wrap", [pd.Series, pd.CategoricalIndex, lambda labels: labels])
def test_categories_keep_their_order(host, wrap):
    labels = pd.Categorical(["high", "low", "mid"], ["low", "none", "mid", "high"], ordered=True)
    assert host.ed.pad_groups(wrap(labels), [3, 1, 2])[0].tolist() == [[1], [2], [3]]


@pytest.mark.parametrize("wrap", [pd.Series, np.array, list])
def test_large_ids_are_kept_or_refused(single_host, wrap):
    ids = wrap([2**31 + 5, 7])
    assert single_host.ed.pad_groups(ids, [1, 2])[0].tolist() == [[2], [1]]
    if single_host.name == "pyro":
        assert single_host.ed.pad_groups([0, 0], ids)[0].tolist() == [[2**31 + 5, 7]]
    else:
        with pytest.raises(ValueError, match="Column 1 holds 2147483653"):
            single_host.ed.pad_groups([0, 0], ids)


@pytest.mark.parametrize("name", ["logits", "probs"])
def test_a_missing_response_and_parameter_under_the_mask(host, name):
    y = pd.DataFrame({"a": [1], "b": pd.array([pd.NA], "Int64"), "c": [0]})

    def log_prob(x):
        d = host.ed.TruncatedBernoulli(**{name: x}, exactly=y.sum(axis=1), active=y.notna())
        return d.log_prob(y).sum()

    x = host.array([0.5, np.nan, 0.5])
    slope = 0.5 if name == "logits" else 2
    np.testing.assert_allclose(float(log_prob(x)), np.log(0.5))
    np.testing.assert_allclose(host.numpy(host.grad(log_prob)(x)), [slope, 0, -slope])
