import numpy as np
import pandas as pd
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
