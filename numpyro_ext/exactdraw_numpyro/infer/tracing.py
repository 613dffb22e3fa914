"""A JAX function as a graph of the core."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import compress
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var
from jax.interpreters.partial_eval import dce_jaxpr

from exactdraw.backend import Array
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Axes, Moved, Node
from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.staging import Staged, stage

_EMPTY = jax.make_jaxpr(lambda: ())().jaxpr
_ELEMENTWISE = frozenset(
    """abs acos acosh acospi add add_any and asin asinh asinpi atan atan2 atan2pi atanh atanpi
    bessel_i0e bessel_i1e cbrt ceil clamp convert_element_type copy copy_p cos cosh cospi digamma
    div eq erf erf_inv erfc exp exp2 exp2m1 expm1 floor fma fmuladd ge gt igamma igammac integer_pow
    is_finite le lgamma log log1p log2 log2p1 logistic lt max min mul ne neg nextafter not
    one_minus_square or polygamma polynomial pow reduce_precision regularized_incomplete_beta rem
    round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sinpi
    sqrt square stop_gradient sub tan tanh tanpi xor zeta""".split()  # noqa: SIM905
)
# For operations that only move data: how many leading operands are data, the rest being indices.
_MOVES = {
    **dict.fromkeys(["reshape", "transpose", "rev", "tile"], 1),
    **dict.fromkeys(["slice", "dynamic_slice", "gather", "split", "unstack"], 1),
    **dict.fromkeys(["pad", "dynamic_update_slice"], 2),
    **dict.fromkeys(["concatenate", "stack"]),
}
_LINEAR = {
    **{name: name for name in ("add", "sub", "neg", "mul", "div")},
    **dict.fromkeys(["broadcast_in_dim", "reshape", "squeeze", "transpose", "copy"], "copy"),
    "reduce_sum": "sum",
}


def trace(
    fn: Callable[[dict[Any, Array]], dict[Any, Any]], inputs: dict[Any, Any]
) -> dict[Any, Node]:
    """The nodes of what `fn` returns. All that does not depend on `inputs` is computed now."""
    keys: list[Any] = []

    def flat(*arrays: Array) -> list[Array]:
        outputs = fn(dict(zip(inputs, arrays, strict=True)))
        keys.extend(outputs)
        return [jnp.asarray(x) for x in outputs.values()]

    jaxpr = jax.make_jaxpr(flat)(*inputs.values())
    nodes = [graph.input_node(key, x.shape) for key, x in inputs.items()]
    made: list[Node] = []
    outputs = _inline(jaxpr, nodes, None, made)
    _fold([*outputs, *(arg for node in made if node.inputs for arg in node.args)])
    return dict(zip(keys, outputs, strict=True))


def _fold(nodes: Sequence[Node]) -> None:
    """Turn those that depend on no input into constants, with one compilation for them all."""
    groups: dict[bool, list[Node]] = {True: [], False: []}
    for node in dict.fromkeys(node for node in nodes if node.run and not node.inputs):
        groups[all(JAX.is_concrete(part.value) for part in graph.ancestry([node]))].append(node)
    staged = stage(lambda: graph.Program(groups[True])({}))
    with jax.core.eval_context():
        values = _evaluate(staged)
    values += graph.Program(groups[False])({})
    for node, value in zip(groups[True] + groups[False], values, strict=True):
        node.run, node.args, node.value = None, (), value


@jax.jit
def _evaluate(staged: Staged) -> list[Array]:
    return staged.outputs()


def _inline(
    closed: ClosedJaxpr, args: Sequence[Node], caller: str | None, made: list[Node]
) -> list[Node]:
    jaxpr = closed.jaxpr
    nodes = dict(zip(jaxpr.constvars, map(graph.constant, closed.consts), strict=True))
    nodes.update(zip(jaxpr.invars, args, strict=True))

    def read(var: Any) -> Node:
        return graph.constant(var.val) if isinstance(var, Literal) else nodes[var]

    for eqn in jaxpr.eqns:
        nodes.update(
            zip(eqn.outvars, _apply(eqn, [*map(read, eqn.invars)], caller, made), strict=True)
        )
    return [*map(read, jaxpr.outvars)]


def _apply(eqn: JaxprEqn, args: list[Node], caller: str | None, made: list[Node]) -> list[Node]:
    """The results of one equation, named after the outermost jitted function that holds it."""
    primitive = eqn.primitive.name
    varies = any(arg.inputs for arg in args)
    if primitive == "jit" and varies:
        return _inline(eqn.params["jaxpr"], args, caller or eqn.params["name"].lstrip("_"), made)
    name, shapes = caller or primitive, [getattr(var.aval, "shape", ()) for var in eqn.outvars]
    links: Sequence[Any]
    if primitive in ("custom_jvp_call", "custom_vjp_call"):
        # It runs whole, to keep its derivative, but its elements depend as those of its body do.
        body = _inline(eqn.params["call_jaxpr"], args, caller, made)
        links = [graph.broadcasting([node], len(node.shape)) for node in body]
    else:
        links = [_links(eqn, args, k, len(shape)) for k, shape in enumerate(shapes)]
    results = Node(name, (), partial(_run, eqn), args)
    made.append(results)
    summands = graph.linear(_LINEAR.get(primitive), args, shapes[0]) if shapes else ()
    fixed = _fixed_outputs(eqn, args) if primitive == "scan" and varies else {}
    return [
        fixed.get(k) or Node(name, shape, itemgetter(k), [results], None, links[k], summands)
        for k, shape in enumerate(shapes)
    ]


def _fixed_outputs(eqn: JaxprEqn, args: list[Node]) -> dict[int, Node]:
    """The results of a loop that come from constants alone, such as the bounds of a support."""
    closed, fixed = jax.make_jaxpr(partial(_run, eqn))(*(var.aval for var in eqn.invars)), {}
    for k in range(len(eqn.outvars)):
        pruned, used = dce_jaxpr(closed.jaxpr, [j == k for j in range(len(eqn.outvars))])
        needed = list(compress(args, used))
        if not any(arg.inputs for arg in needed):
            (fixed[k],) = _inline(ClosedJaxpr(pruned, closed.consts), needed, None, [])
    return fixed


def _run(eqn: JaxprEqn, *args: Array) -> list[Array]:
    """Bind one equation, which `eval_jaxpr` knows how to do in every version of JAX."""
    variables = [Var(var.aval) for var in eqn.invars]
    alone = _EMPTY.replace(
        invars=variables, outvars=eqn.outvars, eqns=[eqn.replace(invars=variables)]
    )
    return jax.core.eval_jaxpr(alone, [], *args)


def _run_now(eqn: JaxprEqn, *args: Array) -> list[Array]:
    """Concrete arguments give a concrete result, even while the caller is being traced."""
    traced = any(isinstance(arg, jax.core.Tracer) for arg in args)
    with nullcontext() if traced else jax.core.eval_context():
        return _run(eqn, *args)


def _links(
    eqn: JaxprEqn, args: list[Node], output: int, ndim: int
) -> Sequence[Axes | Moved] | None:
    name, params = eqn.primitive.name, eqn.params
    if name in _ELEMENTWISE or (name == "bitcast_convert_type" and len(args[0].shape) == ndim):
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
    if name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
        return [Moved(args[:1], lambda numbers: numbers.reshape(eqn.outvars[0].aval.shape))]
    if name in _MOVES:
        is_data = [k < (_MOVES[name] or len(args)) for k in range(len(args))]
    elif name == "scatter" and (params["unique_indices"] or args[1].size == 1):
        is_data = [True, False, True]
    else:
        return None
    if any(arg.inputs and not data for arg, data in zip(args, is_data, strict=True)):
        return _lookup(args, params, ndim) if name == "gather" else None

    def rearrange(*numbers: Array) -> Array:
        moved = iter(numbers)
        operands = [next(moved) if d else arg.value for arg, d in zip(args, is_data, strict=True)]
        fill = {"fill_value": 0} if name == "gather" else {}
        return _run_now(eqn.replace(params={**params, **fill}), *operands)[output]

    return [Moved([arg for arg, data in zip(args, is_data, strict=True) if data], rearrange)]


def _lookup(args: list[Node], params: dict[str, Any], ndim: int) -> list[Axes]:
    """A gather whose indices vary: any element along the indexed axes may be the one."""
    (table, indices), dims = args, params["dimension_numbers"]
    batch = [k for k in range(ndim) if k not in dims.offset_dims]
    paired = zip(dims.operand_batching_dims, dims.start_indices_batching_dims, strict=True)
    targets = {axis: batch[k] for axis, k in paired}
    sliced = [k for k in range(len(table.shape)) if k not in (*dims.collapsed_slice_dims, *targets)]
    for axis, target in zip(sliced, dims.offset_dims, strict=True):
        if params["slice_sizes"][axis] == table.shape[axis]:
            targets[axis] = target
    return [
        Axes(table, tuple(targets.get(k) for k in range(len(table.shape)))),
        Axes(indices, (*batch, None)),
    ]


def _contraction(args: list[Node], summed: Any, batch: Any) -> list[Axes]:
    """A product has the batch axes first, and then the other axes of each factor in turn."""
    links, position = [], len(batch[0])
    for arg, arg_summed, arg_batch in zip(args, summed, batch, strict=True):
        free = [k for k in range(len(arg.shape)) if k not in (*arg_summed, *arg_batch)]
        targets = {axis: k for k, axis in enumerate(arg_batch)}
        targets |= {axis: position + k for k, axis in enumerate(free)}
        links.append(Axes(arg, tuple(targets.get(k) for k in range(len(arg.shape)))))
        position += len(free)
    return links
