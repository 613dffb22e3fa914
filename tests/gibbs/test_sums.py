"""Counts with a fixed or nearly fixed sum, where no change of one element is possible."""

import functools
import itertools

import numpy as np
from scipy import stats

from tests.calibration.errors import assert_mean
from tests.gibbs.cases import assert_moments, run


def test_observed_sum_of_two_counts(single_host):
    host = single_host

    def model():
        a = host.sample("a", host.dist.Poisson(4.0))
        b = host.sample("b", host.dist.Poisson(9.0))
        host.sample("total", host.dist.Delta(a + b), obs=host.array(15.0))

    draws = run(host, model)
    law = stats.binom(15, 4 / 13)
    assert (draws["a"] + draws["b"] == 15).all()
    assert_moments(draws["a"], law.mean(), law.std(), effective_size=100)


def test_dice_with_a_measured_total(single_host):
    host = single_host

    def model():
        with host.plate("dice", 30):
            die = host.sample("die", host.dist.Categorical(host.array(np.full(6, 1 / 6))))
        host.sample("total", host.dist.Normal((die - 2.0).sum(), 0.1), obs=host.array(40.0))

    # Any total but 40 is 10 sd off. Counted from the lowest face, it is 100.
    others = functools.reduce(np.convolve, [np.ones(6)] * 29)
    ways = others[100 - np.arange(6)]
    die = run(host, model)["die"]
    assert (die.sum(1) == 100).all()
    assert_mean((die[..., None] == np.arange(6)).mean(1), ways / ways.sum(), 0.006)
    assert_mean(die == 5, ways[5] / ways.sum(), 0.05)


def test_latent_number_of_coins(single_host):
    host = single_host
    logits = host.array(np.linspace(-1, 1, 8))

    def model():
        k = 1 + host.sample("k", host.dist.Categorical(host.array(np.full(5, 0.2))))
        host.sample("coins", host.ed.TruncatedBernoulli(logits=logits, exactly=k))

    draws = run(host, model)
    assert (draws["coins"].sum(1) == 1 + draws["k"]).all()
    assert_mean(draws["k"][:, None] == np.arange(5), 0.2, 0.03)


def test_binary_matrix_with_fixed_margins_moves_or_is_refused(single_host):
    host = single_host
    rows = np.array([2, 1, 2])
    columns = np.array([2, 1, 1, 1])

    def model():
        half = host.array(np.full((3, 4), 0.5))
        cells = host.sample("cells", host.dist.Bernoulli(half).to_event(2))
        rows_fit = (cells.sum(1) == host.array(rows)).all()
        columns_fit = (cells.sum(0) == host.array(columns)).all()
        host.factor("margins", host.xp.where(rows_fit & columns_fit, 0.0, -np.inf))

    try:
        cells = run(host, model)["cells"]
    except ValueError as refusal:
        assert "cells" in str(refusal)
        assert "move" in str(refusal)
        return
    tables = np.reshape(list(itertools.product((0, 1), repeat=12)), (-1, 3, 4))
    fit = (tables.sum(2) == rows).all(1) & (tables.sum(1) == columns).all(1)
    assert (cells.sum(2) == rows).all()
    assert (cells.sum(1) == columns).all()
    assert_mean(cells, tables[fit].mean(0), 0.05)
