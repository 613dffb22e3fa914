"""The core's `Flows` protocol, from flowjax and optax."""

# ruff: noqa: E402
from exactdraw.extras import require

require("flowjax", extra="flows-numpyro")

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import paramax
from flowjax import bijections
from jax import Array
from jax.flatten_util import ravel_pytree

from exactdraw.backend import DType, Key
from exactdraw.rejection.learned import FLOW_LAYERS, FLOW_WIDTH
from exactdraw.rejection.training import ADAM_DECAYS

_ADAM = optax.scale_by_adam(*ADAM_DECAYS)


def initial_weights(like: Array) -> Array:
    return ravel_pytree(_split_flow(like)[0])[0]


def to_base(weights: Array, points: Array) -> tuple[Array, Array]:
    return jax.vmap(_flow(weights, points).transform_and_log_det)(points)


def from_base(weights: Array, images: Array) -> Array:
    return jax.vmap(_flow(weights, images).inverse)(images)


def adam_start(parameters: Array) -> optax.OptState:
    return _ADAM.init(parameters)


def adam_step(
    parameters: Array, state: optax.OptState, gradient: Array, rate: Array
) -> tuple[Array, optax.OptState]:
    direction, state = _ADAM.update(gradient, state)
    return parameters - rate * direction, state


def _flow(weights: Array, like: Array) -> bijections.Scan:
    """The flow for points like `like`, with these flat weights."""
    initial, rest = _split_flow(like)
    return paramax.unwrap(eqx.combine(ravel_pytree(initial)[1](weights), rest))


def _split_flow(like: Array) -> tuple[bijections.Scan, bijections.Scan]:
    """The identity flow's weights, and the rest of it."""
    return eqx.partition(_identity_flow(like.shape[-1], like.dtype), eqx.is_inexact_array)


def _identity_flow(dim: int, dtype: DType) -> bijections.Scan:
    """Masked autoregressive layers in alternating order, whose last weights are zero."""
    zero = jnp.zeros((), dtype)
    affine = eqx.tree_at(
        lambda affine: (affine.loc, affine.scale),
        bijections.Affine(),
        (zero, paramax.Parameterize(_bounded_scale, zero)),
    )

    def layer(key: Key) -> bijections.Chain:
        masked = bijections.MaskedAutoregressive(
            key,
            transformer=affine,
            dim=dim,
            nn_width=FLOW_WIDTH,
            nn_depth=1,
            nn_activation=jax.nn.silu,
        )
        return bijections.Chain([masked, bijections.Flip((dim,))])

    def first_weights(like: Array) -> Array:
        return jnp.asarray(rng.uniform(-1, 1, like.shape) / dim**0.5, dtype)

    # NumPy's numbers replace flowjax's, whose generator would take seconds to compile.
    rng = np.random.default_rng(0)
    layers = eqx.filter_vmap(layer)(jax.random.split(jax.random.key(0), FLOW_LAYERS))
    layers = eqx.tree_at(
        lambda layers: layers.bijections[0].masked_autoregressive_mlp.layers[-1],
        _map_weights(first_weights, layers),
        replace_fn=lambda last: _map_weights(jnp.zeros_like, last),
    )
    return bijections.Scan(layers)


def _bounded_scale(x: Array) -> Array:
    """exp(x) near 0, and always between exp(-7) and exp(7), as in zuko."""
    return jnp.exp(x / (1 + jnp.abs(x) / 7))


def _map_weights(fn: Callable[[Array], Array], tree: Any) -> Any:
    return jax.tree.map(lambda leaf: fn(leaf) if eqx.is_inexact_array(leaf) else leaf, tree)
