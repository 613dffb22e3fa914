"""The core's `Flows` protocol, from zuko and `torch.optim`."""

# ruff: noqa: E402
from exactdraw.extras import require

require("zuko", extra="flows-pyro")

import functools
import threading
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.overrides import TorchFunctionMode

from exactdraw.rejection.learned import FLOW_LAYERS, FLOW_WIDTH
from exactdraw.rejection.training import ADAM_DECAYS
from exactdraw_pyro.private import restoring_validation

# Importing zuko switches off the validation of every distribution in the process.
with restoring_validation():
    from zuko.flows import MaskedAutoregressiveTransform


def initial_weights(like: Tensor) -> Tensor:
    return torch.nn.utils.parameters_to_vector(_flow_for(like).parameters()).detach().to(like)


def to_base(weights: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    return _apply(weights, points, inverse=False)


def from_base(weights: Tensor, images: Tensor) -> Tensor:
    return _apply(weights, images, inverse=True)


class _AdamState(NamedTuple):
    mean: Tensor
    mean_square: Tensor
    steps: Tensor


def adam_start(parameters: Tensor) -> _AdamState:
    steps = torch.zeros((), device="cpu")
    return _AdamState(torch.zeros_like(parameters), torch.zeros_like(parameters), steps)


def adam_step(
    parameters: Tensor, state: _AdamState, gradient: Tensor, rate: Tensor
) -> tuple[Tensor, _AdamState]:
    # torch works in place.
    parameters = parameters.clone()
    state = _AdamState(*map(torch.clone, state))
    adam(
        params=[parameters],
        grads=[gradient],
        exp_avgs=[state.mean],
        exp_avg_sqs=[state.mean_square],
        max_exp_avg_sqs=[],
        state_steps=[state.steps],
        foreach=False,
        amsgrad=False,
        beta1=ADAM_DECAYS[0],
        beta2=ADAM_DECAYS[1],
        lr=float(rate),
        weight_decay=0.0,
        eps=1e-8,
        maximize=False,
    )
    return parameters, state


class _Flow(torch.nn.Module):
    """Masked autoregressive layers in alternating order, which start as the identity."""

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


def _apply(weights: Tensor, points: Tensor, inverse: bool) -> Any:
    flow = _flow_for(points)
    shapes = {name: weight.shape for name, weight in flow.named_parameters()}
    pieces = weights.split([shape.numel() for shape in shapes.values()])
    named = {name: piece.view(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}
    return torch.func.functional_call(flow, named, (points, inverse), tie_weights=False)


def _flow_for(points: Tensor) -> _Flow:
    # `functional_call` swaps weights into the module while it runs, so threads must not share one.
    return _build_flow(points.shape[-1], points.device, threading.get_ident())


@functools.lru_cache(maxsize=64)
def _build_flow(dim: int, device: torch.device, thread: int) -> _Flow:
    with torch.inference_mode(False), torch.device("cpu"), _OwnGenerator():
        return _Flow(dim).to(device)


class _OwnGenerator(TorchFunctionMode):
    """Draws the first weights apart, or a seeded run would depend on what is cached."""

    def __init__(self) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(0)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func in (torch.randn, torch.nn.init.uniform_, torch.nn.init.kaiming_uniform_):
            kwargs["generator"] = self._generator
        return func(*args, **kwargs)
