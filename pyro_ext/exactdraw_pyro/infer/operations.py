"""One ATen operation in the core's terms: its name, and how its elements depend on others."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from exactdraw.tracing import graph
from exactdraw.tracing.graph import Axes, Link, Moved, Node, Scattered
from exactdraw.tracing.operations import Op
from exactdraw.tracing.poles import POLES
from exactdraw_pyro.infer.calls import Arguments, Call, nodes_in
from exactdraw_pyro.private import tree_leaves

# Those that torch does not tag as pointwise.
_ELEMENTWISE = {
    *("_to_copy", "rsub", "floor_divide", "masked_fill", "log_sigmoid_forward", "softplus"),
    *("hardtanh", "elu", "leaky_relu", "gelu", "heaviside", "fill", "zero"),
}
_LOSSES = {"binary_cross_entropy", "binary_cross_entropy_with_logits", "mse_loss"}
_ALONG_DIM = {
    *("sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "all", "any"),
    *("logsumexp", "var", "std", "linalg_vector_norm", "count_nonzero", "sort"),
    *("cumsum", "cumprod", "logcumsumexp", "_softmax", "_log_softmax"),
}
_RESHAPES = {
    "reshape",
    "expand",
    "squeeze",
    "unsqueeze",
    "permute",
    "transpose",
    "t",
    "detach",
    "alias",
}
_MOVES = _RESHAPES | {
    *("select", "slice", "unbind", "split", "split_with_sizes", "diagonal", "unfold", "cat"),
    *("stack", "index", "index_select", "gather", "take", "roll", "flip", "repeat", "tril"),
    *("triu", "diag_embed", "embedding", "constant_pad_nd", "index_put"),
}
_SCATTERS = {"index_add": "source", "scatter_add": "src", "index_put": "values"}
_DATA = {"self", "tensors", "weight", "values"}
# For each factor of a product, the axis of the result to which each of its axes goes.
_PRODUCTS = {
    "dot": ((None,), (None,)),
    "mv": ((0, None), (None,)),
    "mm": ((0, None), (None, 1)),
    "bmm": ((0, 1, None), (0, None, 2)),
}
_ARITHMETIC = {
    **dict.fromkeys(_PRODUCTS, Op.PRODUCT),
    **dict.fromkeys(["cumsum", "mean"], Op.ACCUMULATE),
    **dict.fromkeys(["sigmoid", "_softmax"], Op.SIGMOID),
    **dict.fromkeys(["amin", "amax", "minimum", "maximum"], Op.EXTREME),
    "add": Op.ADD,
    "sub": Op.SUBTRACT,
    "neg": Op.NEGATE,
    "mul": Op.MULTIPLY,
    "div": Op.DIVIDE,
    "pow": Op.POWER,
    "sum": Op.SUM,
    "abs": Op.ABS,
    "exp": Op.EXP,
    "log": Op.LOG,
}
_LOGICAL = {
    **dict.fromkeys(["lt", "le"], Op.LESS),
    **dict.fromkeys(["logical_and", "bitwise_and", "mul"], Op.AND),
    **dict.fromkeys(["logical_or", "bitwise_or", "add"], Op.OR),
    **dict.fromkeys(["logical_not", "bitwise_not"], Op.NOT),
    "eq": Op.EQUAL,
    "ne": Op.UNEQUAL,
    "all": Op.ALL,
    "any": Op.ANY,
}
_EXPONENTS = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1}


def nodes(call: Call, result: Any, source_dtype: Any, inputs: frozenset[Any]) -> list[Node]:
    """A node for each tensor in the `result` that a call gave when it was recorded."""
    name = call.op.overloadpacket.__name__.lstrip("_")
    args = nodes_in(call.arguments)
    if call.op in (torch.ops.aten.copy.default, torch.ops.aten.fill.Tensor):
        shape, dtype = tuple(result.shape), result.dtype
        op = Op.COPY if dtype.is_floating_point else Op.OTHER
        links = graph.broadcasting(args[1:], len(shape))
        return [
            Node(
                "copy",
                shape,
                lambda x: x.to(dtype).expand(shape),
                args[1:],
                None,
                op,
                args[1:],
                (),
                links,
            )
        ]

    def node(output: Tensor, number: int, run: Any, args: Sequence[Node]) -> Node:
        meaning = _meaning(call, output.dtype, source_dtype)
        links = _links(call, number, tuple(output.shape))
        if links is None:
            links = [Axes(arg, (None,) * len(arg.shape)) for arg in nodes_in(call.arguments)]
        is_elementwise = run is call and _is_elementwise(call) and not inputs
        return Node(
            name, tuple(output.shape), run, args, None, *meaning, links, inputs, is_elementwise
        )

    if torch.is_tensor(result):
        only = node(result, 0, call, args)
        only.pole = POLES.get(name)
        return [only]
    whole = Node(name, (), call, args, inputs=inputs)
    return [
        node(x, k, itemgetter(k), [whole]) for k, x in enumerate(result or ()) if torch.is_tensor(x)
    ]


def _meaning(
    call: Call, dtype: Any, source_dtype: Any
) -> tuple[Op, Sequence[Node], Sequence[Node]]:
    """The operation, its operands and its controls."""
    name = call.op.overloadpacket.__name__
    arguments = call.arguments
    args = nodes_in(arguments)

    def named(*keys: str) -> list[Node]:
        found = (arguments[key] for key in keys if key in arguments)
        return [x if isinstance(x, Node) else graph.constant(x) for x in found]

    pair = named("self", "other", "exponent", "vec", "mat2", "tensor")
    if (
        call.dtype
        or dtype.is_complex
        or arguments.get("alpha", 1) != 1
        or arguments.get("rounding_mode")
    ):
        return Op.OTHER, args, ()
    if _is_scatter(name, arguments):
        data = named("self", _SCATTERS[name])
        return Op.ACCUMULATE, data, [arg for arg in args if arg not in data]
    if name in _MOVES:
        data = nodes_in([x for key, x in arguments.items() if key in _DATA])
        op = Op.COPY if name in _RESHAPES else Op.OTHER if arguments.get("value") else Op.MOVE
        return op, data, nodes_in([x for key, x in arguments.items() if key not in _DATA])
    if name in ("clone", "_to_copy"):
        is_narrowed = dtype == torch.bool or (
            source_dtype.is_floating_point and not dtype.is_floating_point
        )
        return (
            Op.COPY
            if dtype == source_dtype or not (is_narrowed or source_dtype.is_complex)
            else Op.OTHER,
            args,
            (),
        )
    if name == "where":
        return Op.SELECT, pair, named("condition")
    if name == "masked_fill":
        return Op.SELECT, named("value", "self"), named("mask")
    if dtype == torch.bool:
        return (
            (Op.LESS, pair[::-1], ())
            if name in ("gt", "ge")
            else (_LOGICAL.get(name, Op.OTHER), pair, ())
        )
    if name == "rsub":
        return Op.SUBTRACT, pair[::-1], ()
    if name in _EXPONENTS:
        return Op.POWER, [args[0], graph.constant(_EXPONENTS[name])], ()
    if name == "linalg_solve_triangular":
        return Op.SOLVE, args[1:], args[:1]
    return (_ARITHMETIC[name], pair, ()) if name in _ARITHMETIC else (Op.OTHER, args, ())


def _links(call: Call, output: int, shape: tuple[int, ...]) -> Sequence[Link] | None:
    name = call.op.overloadpacket.__name__
    arguments = call.arguments
    args = nodes_in(arguments)
    ndim = len(shape)
    if _is_elementwise(call):
        return graph.broadcasting(args, ndim)
    if name in _ALONG_DIM and arguments.get("dim") not in (None, []):
        return [graph.mixing(args[0], tree_leaves(arguments["dim"]), ndim)]
    if name in _PRODUCTS:
        return [Axes(*pair) for pair in zip(args, _PRODUCTS[name], strict=True)]
    if name == "linalg_solve_triangular" and all(len(arg.shape) == ndim for arg in args):
        solved = -2 if arguments.get("left", True) else -1
        return [graph.mixing(args[0], [-2, -1], ndim), graph.mixing(args[1], [solved], ndim)]
    if name == "linalg_cholesky_ex" and output == 0:
        return [graph.mixing(args[0], [-2, -1], ndim)]
    if _is_scatter(name, arguments):
        return _scatter(call, ndim)
    return _move(call, output, ndim) if name in _MOVES else None


def _is_elementwise(call: Call) -> bool:
    name = call.op.overloadpacket.__name__
    is_unreduced = name in _LOSSES and call.arguments.get("reduction") == 0
    return torch.Tag.pointwise in call.op.tags or name in _ELEMENTWISE or is_unreduced


def _is_scatter(name: str, arguments: Arguments) -> bool:
    return name in _SCATTERS and arguments.get("accumulate", name != "index_put")


def _move(call: Call, output: int, ndim: int) -> list[Link]:
    arguments = {key: x for key, x in call.arguments.items() if key != "value"}
    data = {key: x for key, x in arguments.items() if key in _DATA}
    controls = {key: x for key, x in arguments.items() if key not in _DATA}
    indices = nodes_in(controls)
    reordered = Call(call.op, data | controls)

    def rearrange(*arrays: Any) -> Tensor:
        device = arrays[-1].device if indices or torch.is_tensor(arrays[-1]) else None
        return tree_leaves(reordered(*(torch.as_tensor(x, device=device) for x in arrays)))[output]

    table, *by_index = _lookup(call, ndim) or [
        None,
        *(Axes(x, (None,) * len(x.shape)) for x in indices),
    ]
    return [Moved(nodes_in(data), rearrange, indices, table), *by_index]


def _scatter(call: Call, ndim: int) -> list[Link]:
    key = _SCATTERS[call.op.overloadpacket.__name__]
    target, source = call.arguments["self"], call.arguments[key]
    controls = {k: x for k, x in call.arguments.items() if k not in ("self", key, "alpha")}
    indices = nodes_in(controls)
    reordered = Call(call.op, {"self": target, key: source} | controls)

    def destinations(*arrays: Tensor) -> np.ndarray:
        """Where each element goes, which the transpose of the scatter tells."""
        zeros = [torch.zeros(node.shape, dtype=torch.float64) for node in (target, source)]
        _, pull_back = torch.func.vjp(
            lambda x: reordered(zeros[0], x, *(i.cpu() for i in arrays)), zeros[1]
        )
        places = torch.arange(1, target.size + 1, dtype=torch.float64).reshape(target.shape)
        return pull_back(places)[0].numpy().astype(int) - 1

    mixing = [Axes(index, (None,) * len(index.shape)) for index in indices]
    # One value of `index_put` may be broadcast to many places.
    is_one_to_one = key != "values" or all(
        index.shape == source.shape[: len(index.shape)] for index in indices
    )
    link = (
        Scattered(source, destinations, indices)
        if is_one_to_one
        else Axes(source, (None,) * len(source.shape))
    )
    return [*graph.broadcasting([target], ndim), link, *mixing]


def _lookup(call: Call, ndim: int) -> list[Any] | None:
    """The links of a table that is indexed, whatever the indices are, and of the indices."""
    name = call.op.overloadpacket.__name__
    arguments = call.arguments
    table, *indices = nodes_in(arguments)
    rank = len(table.shape)
    if name == "gather" and rank:
        sizes = enumerate(zip(table.shape, indices[0].shape, strict=True))
        mixed = [arguments["dim"], *(k for k, (own, wanted) in sizes if own != wanted)]
        return [graph.mixing(table, mixed, ndim), *graph.broadcasting(indices, ndim)]
    if name == "index":
        axes = [k for k, index in enumerate(arguments["indices"]) if index is not None]
    elif name in ("index_select", "embedding") and rank:
        axes = [arguments.get("dim", 0) % rank]
    else:
        return None
    first = axes[0]
    after = rank - axes[-1] - 1
    if first + len(axes) + after != rank or any(_is_mask(index) for index in indices):
        return None
    targets = (*range(first), *(None,) * len(axes), *range(ndim - after, ndim))
    return [Axes(table, targets), *graph.broadcasting(indices, ndim - after)]


def _is_mask(index: Node) -> bool:
    return index.is_constant and index.value.dtype == torch.bool
