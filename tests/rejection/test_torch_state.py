"""Pyro's `rejection` and learned proposals under torch's modes, and on several threads."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from exactdraw.rejection import components
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.distributions.heavy_tailed import HeavyTailedProposal


def warped_proposal(dim, seed):
    """A learned proposal with random weights, which needs no training."""
    mixture = components.standard_mixture(TORCH, torch.zeros(dim))
    noise = np.random.default_rng(seed).normal(0, 0.1, mixture.flow.shape)
    return HeavyTailedProposal(
        mixture._replace(flow=mixture.flow + TORCH.asarray(noise, mixture.flow))
    )


def test_no_points_have_no_densities(pyro_host):
    assert warped_proposal(2, 0).log_prob(torch.zeros(3, 0, 2)).shape == (3, 0)


def test_threads_do_not_share_the_weights_of_a_flow(pyro_host):
    proposals = [warped_proposal(2, seed) for seed in range(2)]
    points = torch.randn(50, 2)
    expected = [proposal.log_prob(points) for proposal in proposals]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            found = list(pool.map(lambda proposal: proposal.log_prob(points), proposals * 40))
    finally:
        sys.setswitchinterval(interval)
    torch.testing.assert_close(found, expected * 40)


@pytest.mark.parametrize("dim", [1, 7])
def test_building_a_flow_leaves_the_global_generator_alone(pyro_host, dim):
    before = torch.get_rng_state()
    warped_proposal(dim, 0)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("single_host", ["pyro"], indirect=True)
def test_autocast_changes_no_draw(single_host):
    def run():
        torch.manual_seed(0)
        proposal = warped_proposal(2, 0)
        draws = single_host.ed.rejection(lambda x: -x @ x / 2, proposal, 100, log_bound=8.0)
        return draws.samples, proposal.sample((5,)), proposal.log_prob(draws.samples)

    expected = run()
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(run(), expected)
        assert torch.is_autocast_enabled("cpu")
