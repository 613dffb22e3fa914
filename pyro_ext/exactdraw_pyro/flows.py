"""The masked autoregressive flow of a learned proposal, from zuko, on flat weights."""

# ruff: noqa: E402
from exactdraw.extras import require

require("zuko", extra="flows-pyro")

import functools
from typing import Any

import torch

from exactdraw_pyro.private import restoring_validation

# Importing zuko switches off the validation of every distribution in the process.
with restoring_validation():
    from zuko.flows import MaskedAutoregressiveTransform

from torch import Tensor

from exactdraw.rejection.learned import FLOW_LAYERS, FLOW_WIDTH


class _Flow(torch.nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        order = torch.arange(dim)
        self.layers = torch.nn.ModuleList(
            MaskedAutoregressiveTransform(
                dim,
                order=order.flip(0) if i % 2 else order,
                hidden_features=[FLOW_WIDTH],
                activation=torch.nn.SiLU,
            )
            for i in range(FLOW_LAYERS)
        )
        for layer in self.layers:
            # In one dimension a layer has no network, only a shift and a scale.
            for weight in (layer.hyper[-1] if dim > 1 else layer).parameters():
                torch.nn.init.zeros_(weight)

    def forward(self, points: Tensor, inverse: bool) -> Any:
        if inverse:
            for layer in reversed(self.layers):
                points = layer().inv(points)
            return points
        log_jacobian = 0
        for layer in self.layers:
            points, term = layer().call_and_ladj(points)
            log_jacobian = log_jacobian + term
        return points, log_jacobian


def initial_weights(like: Tensor) -> Tensor:
    flow = _template(like.shape[-1], like.device)
    return torch.nn.utils.parameters_to_vector(flow.parameters()).detach().to(like)


def to_base(weights: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    return _call(weights, points, inverse=False)


def from_base(weights: Tensor, images: Tensor) -> Tensor:
    return _call(weights, images, inverse=True)


def _call(weights: Tensor, points: Tensor, inverse: bool) -> Any:
    flow = _template(points.shape[-1], points.device)
    shapes = {name: weight.shape for name, weight in flow.named_parameters()}
    pieces = weights.split([shape.numel() for shape in shapes.values()])
    named = {name: piece.view(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}
    return torch.func.functional_call(flow, named, (points, inverse), tie_weights=False)


@functools.cache
def _template(dim: int, device: torch.device) -> _Flow:
    # Its own seed, or a seeded run would depend on whether this was cached.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return _Flow(dim).to(device)
