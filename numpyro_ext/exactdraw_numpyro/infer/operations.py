"""One JAX primitive in the core's terms: its operation, and how its elements depend on others."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from exactdraw.tracing import graph
from exactdraw.tracing.graph import Axes, Link, Moved, Node, Scattered
from exactdraw.tracing.operations import Op
from exactdraw_numpyro.private import as_function, is_traced, outside_traces

ELEMENTWISE = frozenset(
    """abs acos acosh acospi add add_any and asin asinh asinpi atan atan2 atan2pi atanh atanpi
    bessel_i0e bessel_i1e cbrt ceil clamp convert_element_type copy copy_p cos cosh cospi digamma
    div eq erf erf_inv erfc exp exp2 exp2m1 expm1 floor fma fmuladd ge gt igamma igammac integer_pow
    is_finite le lgamma log log1p log2 log2p1 logistic lt max min mul ne neg nextafter not
    one_minus_square or polygamma polynomial pow reduce_precision regularized_incomplete_beta rem
    round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sinpi
    sqrt square stop_gradient sub tan tanh tanpi xor zeta""".split()  # noqa: SIM905
)
_OPS = {
    **dict.fromkeys(["broadcast_in_dim", "reshape", "squeeze", "transpose", "copy"], Op.COPY),
    **dict.fromkeys(["add", "add_any"], Op.ADD),
    **dict.fromkeys(["lt", "le"], Op.LESS),
    **dict.fromkeys(["min", "max", "reduce_min", "reduce_max"], Op.EXTREME),
    "sub": Op.SUBTRACT,
    "neg": Op.NEGATE,
    "mul": Op.MULTIPLY,
    "pow": Op.POWER,
    "dot_general": Op.PRODUCT,
    "reduce_sum": Op.SUM,
    "cumsum": Op.ACCUMULATE,
    "abs": Op.ABS,
    "exp": Op.EXP,
    "log": Op.LOG,
    "logistic": Op.SIGMOID,
    "eq": Op.EQUAL,
    "ne": Op.UNEQUAL,
}
_LOGICAL = {"not": Op.NOT, "and": Op.AND, "or": Op.OR, "reduce_and": Op.ALL, "reduce_or": Op.ANY}
_EXPONENTS = {"square": 2, "sqrt": 0.5, "rsqrt": -0.5}
# For operations that only move data: how many leading operands are data, the rest being indices.
_MOVES = {
    **dict.fromkeys(["reshape", "squeeze", "transpose", "rev", "tile"], 1),
    **dict.fromkeys(["slice", "dynamic_slice", "gather", "split", "unstack"], 1),
    **dict.fromkeys(["pad", "dynamic_update_slice"], 2),
    **dict.fromkeys(["concatenate", "stack"]),
}


class Description(NamedTuple):
    op: Op
    operands: Sequence[Node]
    controls: Sequence[Node]
    links: Sequence[Link] | None


def describe(eqn: JaxprEqn, args: list[Node], output: int) -> Description:
    """What the fields of the same names hold in the node of one `output` of an equation."""
    name = eqn.primitive.name
    if name in _MOVES or name in ("scatter", "scatter-add"):
        return _rearrangement(eqn, args, output)
    ndim = len(eqn.outvars[output].aval.shape)
    return Description(*_operation(eqn, args), _links(eqn, args, ndim))


def _operation(eqn: JaxprEqn, args: list[Node]) -> tuple[Op, Sequence[Node], Sequence[Node]]:
    name = eqn.primitive.name
    dtype = eqn.outvars[0].aval.dtype
    is_float = jnp.issubdtype(dtype, jnp.floating)
    if name in _LOGICAL and dtype == np.bool:
        return _LOGICAL[name], args, ()
    if name in ("gt", "ge"):
        return Op.LESS, args[::-1], ()
    if name == "div" and is_float:
        return Op.DIVIDE, args, ()
    if name == "integer_pow" or name in _EXPONENTS:
        return Op.POWER, [args[0], graph.constant(_EXPONENTS.get(name) or eqn.params["y"])], ()
    if name == "select_n" and eqn.invars[0].aval.dtype == np.bool and len(args) == 3:
        return Op.SELECT, [args[2], args[1]], args[:1]
    if name == "triangular_solve":
        return Op.SOLVE, args[1:], args[:1]
    if name == "convert_element_type":
        source = eqn.invars[0].aval.dtype
        keeps_integers = dtype != np.bool and not jnp.issubdtype(source, jnp.inexact)
        keeps = (is_float and not jnp.issubdtype(source, jnp.complexfloating)) or keeps_integers
        return Op.COPY if keeps or source == dtype else Op.OTHER, args, ()
    return _OPS.get(name, Op.OTHER), args, ()


def _links(eqn: JaxprEqn, args: list[Node], ndim: int) -> Sequence[Link] | None:
    name = eqn.primitive.name
    params = eqn.params
    if name in ELEMENTWISE or (name == "bitcast_convert_type" and len(args[0].shape) == ndim):
        return graph.broadcasting(args, ndim)
    if name.startswith(("reduce_", "arg")) and "axes" in params:
        return [graph.mixing(args[0], params["axes"], ndim)]
    if name.startswith("cum"):
        return [graph.mixing(args[0], [params["axis"]], ndim)]
    if name == "sort":
        return [graph.mixing(arg, [params["dimension"]], ndim) for arg in args]
    if name == "dot_general":
        return _contraction(args, *params["dimension_numbers"])
    if name == "broadcast_in_dim":
        return [Axes(args[0], params["broadcast_dimensions"])]
    if name == "cholesky":
        return [graph.mixing(args[0], [-2, -1], ndim)]
    if name == "triangular_solve":
        solved = -2 if params["left_side"] else -1
        return [graph.mixing(args[0], [-2, -1], ndim), graph.mixing(args[1], [solved], ndim)]
    return None


def _rearrangement(eqn: JaxprEqn, args: list[Node], output: int) -> Description:
    name = eqn.primitive.name
    params = eqn.params
    shape = eqn.outvars[output].aval.shape
    is_scatter = name.startswith("scatter")
    if is_scatter and name == "scatter" and params["update_jaxpr"] is not None:
        return Description(Op.OTHER, args, (), None)  # `x.at[...].apply(f)`
    count = _MOVES.get(name) or len(args)
    data, indices = (args[::2], args[1:2]) if is_scatter else (args[:count], args[count:])
    by_index = [Axes(index, (None,) * len(index.shape)) for index in indices]
    if name == "scatter-add":
        scattered = Scattered(args[2], lambda index: _destinations(eqn, index), indices)
        links = [*graph.broadcasting(args[:1], len(shape)), scattered, *by_index]
        return Description(Op.ACCUMULATE, data, indices, links)

    def rearrange(*arrays: Any) -> Any:
        if name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
            return arrays[0].reshape(shape)
        if name == "slice":
            ends = params["start_indices"], params["limit_indices"]
            return arrays[0][tuple(map(slice, *ends, params["strides"] or [1] * len(shape)))]
        if name == "concatenate" and not any(map(is_traced, arrays)):
            return np.concatenate(arrays, params["dimension"])
        operands = (arrays[0], arrays[2], arrays[1]) if is_scatter else arrays
        fill = {"fill_value": 0} if name == "gather" else {}
        return _run_now(eqn.replace(params={**params, **fill}), *operands)[output]

    table = None
    if name == "gather":
        table, *by_index = _lookup(args, params, len(shape))
    links = [Moved(data, rearrange, indices, table), *by_index]
    return Description(_OPS.get(name, Op.MOVE), data, indices, links)


def _destinations(eqn: JaxprEqn, index: Array) -> np.ndarray:
    """Where a scatter-add puts each update, which its transpose tells."""
    target, _, updates = (var.aval.shape for var in eqn.invars)
    numbers = jax.lax.GatherDimensionNumbers(*eqn.params["dimension_numbers"])
    window = iter(updates[axis] for axis in numbers.offset_dims)
    single = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    sizes = [1 if axis in single else next(window) for axis in range(len(target))]
    places = np.arange(np.prod(target), dtype=np.int32).reshape(target)
    with outside_traces():
        return np.asarray(jax.lax.gather(places, index, numbers, sizes, mode="fill", fill_value=-1))


def _run_now(eqn: JaxprEqn, *args: Array) -> list[Array]:
    """Concrete arguments give a concrete result, even while the caller is being traced."""
    with nullcontext() if any(map(is_traced, args)) else outside_traces():
        return as_function(eqn)(*args)


def _lookup(args: list[Node], params: dict[str, Any], ndim: int) -> list[Axes]:
    """The links of a gather's table, whatever its indices are, and of the indices."""
    table, indices = args
    numbers = params["dimension_numbers"]
    batch = [k for k in range(ndim) if k not in numbers.offset_dims]
    paired = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    targets = {axis: batch[k] for axis, k in paired}
    axes = range(len(table.shape))
    sliced = [k for k in axes if k not in (*numbers.collapsed_slice_dims, *targets)]
    for axis, target in zip(sliced, numbers.offset_dims, strict=True):
        if params["slice_sizes"][axis] == table.shape[axis]:
            targets[axis] = target
    return [Axes(table, tuple(targets.get(k) for k in axes)), Axes(indices, (*batch, None))]


def _contraction(args: list[Node], summed: Any, batch: Any) -> list[Link]:
    """A product has the batch axes first, and then the other axes of each factor in turn."""
    links: list[Link] = []
    position = len(batch[0])
    for arg, arg_summed, arg_batch in zip(args, summed, batch, strict=True):
        free = [k for k in range(len(arg.shape)) if k not in (*arg_summed, *arg_batch)]
        targets = {axis: k for k, axis in enumerate(arg_batch)}
        targets |= {axis: position + k for k, axis in enumerate(free)}
        links.append(Axes(arg, tuple(targets.get(k) for k in range(len(arg.shape)))))
        position += len(free)
    return links
