import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rltrain.data.minibatches import PADDING, shuffled_rows


@given(st.integers(1, 70), st.integers(1, 70))
def test_every_row_comes_once_an_epoch_and_padding_is_spread(rows, size):
    order = shuffled_rows(np.random.default_rng(0), rows, size, epochs=2)
    assert order.shape == (2, -(-rows // size), size)
    for epoch in order:
        assert sorted(epoch[epoch != PADDING]) == list(range(rows))
        assert np.ptp((epoch != PADDING).sum(1)) <= 1


def test_each_epoch_is_shuffled_afresh():
    first, second = shuffled_rows(np.random.default_rng(0), 32, 8, epochs=2)
    assert set(first[0]) != set(second[0])
