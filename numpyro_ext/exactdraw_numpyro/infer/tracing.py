"""A JAX function as a graph of the core."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from exactdraw.model.host import UntraceableError
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Node
from exactdraw.tracing.operations import Op
from exactdraw.tracing.poles import POLES
from exactdraw_numpyro import compiling
from exactdraw_numpyro.infer import operations, scans
from exactdraw_numpyro.private import as_function, is_traced, outside_traces
from exactdraw_numpyro.staging import Staged, signature, stage

_evaluate = compiling.jit(Staged.outputs, runs_rarely=True)


def trace(
    fn: Callable[[dict[Any, Array]], dict[Any, Any]], inputs: dict[Any, Any]
) -> dict[Any, Node]:
    """The nodes of what `fn` returns. All that does not depend on `inputs` is computed now."""
    keys: list[Any] = []

    def flat(*arrays: Array) -> list[Array]:
        outputs = fn(dict(zip(inputs, arrays, strict=True)))
        keys.extend(outputs)
        return [jnp.asarray(x) for x in outputs.values()]

    jaxpr = jax.make_jaxpr(flat)(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs.values()))
    outputs = _inline(jaxpr, [graph.input_node(key, x.shape) for key, x in inputs.items()], None)
    _fold(graph.ancestry(outputs, lambda node: (*node.args, *node.operands) if node.inputs else ()))
    return dict(zip(keys, outputs, strict=True))


def _fold(nodes: Sequence[Node]) -> None:
    """Turn those that depend on no input into constants, with one compilation for them all."""
    concrete: list[Node] = []
    traced: list[Node] = []
    for node in nodes:
        if node.run and not node.inputs:
            has_tracers = any(is_traced(part.value) for part in graph.ancestry([node]))
            (traced if has_tracers else concrete).append(node)
    staged = stage(lambda: graph.evaluate(concrete, {}))
    with outside_traces():
        values = _evaluate(staged)
    for node, value in zip(concrete + traced, values + graph.evaluate(traced, {}), strict=True):
        node.run, node.args, node.value = None, (), value
        node.op, node.operands, node.controls, node.links = Op.OTHER, (), (), ()


def _inline(closed: ClosedJaxpr, args: Sequence[Node], caller: str | None) -> list[Node]:
    jaxpr = closed.jaxpr
    nodes = dict(zip(jaxpr.constvars, map(graph.constant, closed.consts), strict=True))
    nodes.update(zip(jaxpr.invars, args, strict=True))

    def read(var: Any) -> Node:
        if isinstance(var, Literal):
            return graph.constant(np.asarray(var.val, var.aval.dtype))
        return nodes[var]

    for eqn in jaxpr.eqns:
        nodes.update(zip(eqn.outvars, _apply(eqn, [*map(read, eqn.invars)], caller), strict=True))
    return [*map(read, jaxpr.outvars)]


def _apply(eqn: JaxprEqn, args: list[Node], caller: str | None) -> list[Node]:
    """The results of one equation, named after the outermost jitted function that holds it."""
    primitive = eqn.primitive.name
    params = eqn.params
    if not all(isinstance(var.aval, jax.core.ShapedArray) for var in (*eqn.invars, *eqn.outvars)):
        raise UntraceableError  # A mutable reference, whose writes a graph would drop.
    if any(arg.inputs for arg in args):
        if primitive == "jit":
            return _inline(params["jaxpr"], args, caller or params["name"].lstrip("_"))
        if primitive == "scan" and caller != "scan" and params["length"]:
            avals = [var.aval for var in eqn.invars]
            return _inline(jax.make_jaxpr(partial(scans.vectorised, params))(*avals), args, "scan")
        if primitive == "and" and _tests_finiteness(*args):
            return [graph.constant(np.ones(eqn.outvars[0].aval.shape, bool))]

    name = caller or primitive
    shapes = [var.aval.shape for var in eqn.outvars]
    described = _descriptions(eqn, args, caller)
    run = as_function(eqn)
    if len(shapes) == 1:
        node = Node(name, shapes[0], lambda *x: run(*x)[0], args, None, *described[0])
        node.is_elementwise = primitive in operations.ELEMENTWISE
        node.signature = signature(eqn) if node.inputs else None
        node.pole = POLES.get(_function_name(eqn))
        return [node]
    results = Node(name, (), run, args)
    return [
        Node(name, shape, itemgetter(k), [results], None, *described[k])
        for k, shape in enumerate(shapes)
    ]


def _function_name(eqn: JaxprEqn) -> str:
    if eqn.primitive.name == "custom_jvp_call":
        return eqn.params["call_jaxpr"].jaxpr.debug_info.func_name
    return eqn.primitive.name


def _descriptions(eqn: JaxprEqn, args: list[Node], caller: str | None) -> list[Any]:
    primitive = eqn.primitive.name
    outputs = range(len(eqn.outvars))
    if not any(arg.inputs for arg in args):
        return [() for _ in outputs]
    if primitive in ("custom_jvp_call", "custom_vjp_call"):
        # It runs whole, to keep its derivative, but its elements depend as those of its body do.
        body = _inline(eqn.params["call_jaxpr"], args, caller)
        return [(Op.COPY, [node], (), graph.broadcasting([node], len(node.shape))) for node in body]
    if primitive == "cond":
        branches = [_inline(branch, args[1:], caller) for branch in eqn.params["branches"]]
        return [
            (Op.MOVE, nodes, args[:1], graph.broadcasting([args[0], *nodes], len(nodes[0].shape)))
            for nodes in zip(*branches, strict=True)
        ]
    found = [operations.describe(eqn, args, k) for k in outputs]
    mixing = [graph.Axes(arg, (None,) * len(arg.shape)) for arg in args]
    return [each._replace(links=each.links or mixing) for each in found]


def _tests_finiteness(earlier: Node, last: Node) -> bool:
    """Whether these make up NumPyro's check that a value is real, which no update can fail."""
    if earlier.op is not Op.AND or last.op is not Op.UNEQUAL:
        return False
    is_itself, is_below = earlier.operands
    if is_itself.op is not Op.EQUAL or is_below.op is not Op.UNEQUAL:
        return False
    ends = [test.operands[1].value for test in (is_below, last)]
    tested = {*is_itself.operands, is_below.operands[0], last.operands[0]}
    return len(tested) == 1 and all(
        isinstance(end, np.ndarray) and np.isinf(end).all() for end in ends
    )
