"""One ATen operation as nodes: how to replay it, and how its elements depend on its arguments'."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from exactdraw.backend import Array, Shape
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Axes, Moved, Node

aten = torch.ops.aten
RANDOM = "random"
"""Among the `inputs` of a node that depends on a random draw."""
Arguments = dict[str, Any]
"""An operation's arguments by name, with a `Node` for each tensor."""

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
    *("reshape", "expand", "squeeze", "unsqueeze", "permute", "transpose", "t", "detach", "alias"),
}
_MOVES = _RESHAPES | {
    *("select", "slice", "unbind", "split", "split_with_sizes", "diagonal", "unfold", "cat"),
    *("stack", "index", "index_select", "gather", "take", "roll", "flip", "repeat", "tril"),
    *("triu", "diag_embed", "embedding", "constant_pad_nd", "index_put"),
}
_DATA = {"self", "tensors", "weight", "values"}
# For each factor of a product, the axis of the result to which each of its axes goes.
_PRODUCTS = {
    "mv": ((0, None), (None,)),
    "mm": ((0, None), (None, 1)),
    "bmm": ((0, 1, None), (0, None, 2)),
}
_LINEAR = {name: name for name in ("add", "sub", "neg", "mul", "div", "sum")}
_LINEAR |= dict.fromkeys(_RESHAPES | {"clone"}, "copy")


class UntraceableError(RuntimeError):
    """Python looked at a value that depends on the inputs, so one run says nothing of the next."""


def is_random(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags


def require_traceable(op: Any, given: dict[str, Any], arguments: Arguments) -> None:
    """Raise if a Python number, or the shape of the result, comes from values that vary."""
    if op is aten.index.Tensor:
        pairs = zip(given["indices"], arguments["indices"], strict=True)
        reads = any(x is not None and x.dtype == torch.bool and node.inputs for x, node in pairs)
    else:
        reads = not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}.isdisjoint(
            op.tags
        )
    if reads:
        raise UntraceableError


def normal_form(op: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The same call in a form that writes to no argument and assumes no layout in memory."""
    if op in (aten.view.default, aten._unsafe_view.default):
        return aten.reshape.default, {"self": given["self"], "shape": given["size"]}
    name, parameters = op.overloadpacket.__name__, _parameters(op)
    if op._schema.is_mutable:
        name = "normal_functional" if name == "normal_" else name[:-1]
        op = _overload(name, parameters)
        if op is None:
            raise UntraceableError
    if torch.Tag.pointwise in op.tags and isinstance(given.get("other"), int | float):
        # A number is wrapped in a tensor anew at each call, which costs as much as the call.
        wrapped = _overload(name, [(k, "Tensor" if k == "other" else t) for k, t in parameters])
        if wrapped is not None and torch.is_tensor(given["self"]):
            dtype = torch.result_type(given["self"], given["other"])
            other = torch.tensor(given["other"], dtype=dtype, device=given["self"].device)
            return wrapped, {**given, "other": other}
    return op, given


def _parameters(op: Any) -> list[tuple[str, str]]:
    return [(argument.name, str(argument.type)) for argument in op._schema.arguments]


def _overload(name: str, parameters: list[tuple[str, str]]) -> Any:
    packet = getattr(aten, name, None)
    forms = (getattr(packet, overload) for overload in (packet.overloads() if packet else ()))
    return next((form for form in forms if _parameters(form) == parameters), None)


def nodes(op: Any, arguments: Arguments, outputs: list[Array]) -> list[Node]:
    """A node for each of the `outputs` that the operation gave when it was recorded."""
    shapes, dtypes = [tuple(x.shape) for x in outputs], [x.dtype for x in outputs]
    if op in (aten.copy.default, aten.fill.Tensor):
        source = nodes_in(arguments)[1:]
        links = graph.broadcasting(source, len(shapes[0]))
        return [
            Node(
                "copy", shapes[0], lambda x: x.to(dtypes[0]).expand(shapes[0]), source, links=links
            )
        ]
    name, (leaves, spec) = op.overloadpacket.__name__.lstrip("_"), tree_flatten(arguments)
    flat = not any(map(nodes_in, (x for x in arguments.values() if not isinstance(x, Node))))

    def run(*tensors: Array) -> list[Array]:
        given = iter(tensors)
        if flat:
            filled = {
                key: next(given) if isinstance(x, Node) else x for key, x in arguments.items()
            }
        else:
            filled = tree_unflatten(
                [next(given) if isinstance(x, Node) else x for x in leaves], spec
            )
        results = op(**filled)
        results = [results] if torch.is_tensor(results) else filter(torch.is_tensor, results or ())
        # An operation that ran in place kept the dtype of its target.
        return [x if x.dtype == t else x.to(t) for x, t in zip(results, dtypes, strict=True)]

    inputs = frozenset([RANDOM] if is_random(op) else [])
    results = Node(name, (), run, nodes_in(arguments), inputs=inputs)
    return [
        Node(
            name,
            shape,
            itemgetter(k),
            [results],
            links=_links(op, arguments, k, len(shape)),
            summands=_summands(op, arguments, shape),
        )
        for k, shape in enumerate(shapes)
    ]


def nodes_in(arguments: Any) -> list[Node]:
    return [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Node)]


def _links(op: Any, arguments: Arguments, output: int, ndim: int) -> Sequence[Axes | Moved] | None:
    name, nodes = op.overloadpacket.__name__, nodes_in(arguments)
    unreduced = name in _LOSSES and arguments.get("reduction") == 0
    if torch.Tag.pointwise in op.tags or name in _ELEMENTWISE or unreduced:
        return graph.broadcasting(nodes, ndim)
    if name in _ALONG_DIM and arguments.get("dim") not in (None, []):
        return [graph.mixing(nodes[0], tree_leaves(arguments["dim"]), ndim)]
    if name in _PRODUCTS:
        return [Axes(*pair) for pair in zip(nodes, _PRODUCTS[name], strict=True)]
    data = {key: x for key, x in arguments.items() if key in _DATA}
    indices = {key: x for key, x in arguments.items() if key not in _DATA and key != "value"}
    if name not in _MOVES or arguments.get("accumulate"):
        return None
    if any(node.inputs for node in nodes_in(indices)):
        return _lookup(name, arguments, ndim)
    return [Moved(nodes_in(data), _rearranger(op, data, indices, output))]


def _lookup(name: str, arguments: Arguments, ndim: int) -> list[Axes] | None:
    """Indexing by indices that vary: any element along the indexed axes may be the one."""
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
    first, after = axes[0], rank - axes[-1] - 1
    if first + len(axes) + after != rank or any(_is_mask(index) for index in indices):
        return None
    targets = (*range(first), *(None,) * len(axes), *range(ndim - after, ndim))
    return [Axes(table, targets), *graph.broadcasting(indices, ndim - after)]


def _is_mask(index: Node) -> bool:
    return index.is_constant and index.value.dtype == torch.bool


def _rearranger(op: Any, data: Arguments, indices: Arguments, output: int) -> Callable[..., Array]:
    def rearrange(*numbers: Any) -> Array:
        moved = map(torch.from_numpy, numbers)
        data_now = tree_map_only(Node, lambda _: next(moved), data)
        indices_now = tree_map_only(Node, lambda node: node.value.cpu(), indices)
        return tree_leaves(op(**data_now, **indices_now))[output]

    return rearrange


def _summands(op: Any, arguments: Arguments, shape: Shape) -> list[tuple[Node, Any]]:
    if arguments.get("alpha", 1) != 1 or arguments.get("rounding_mode") is not None:
        return []
    operands = [arguments[key] for key in ("self", "other") if key in arguments]
    nodes = [x if isinstance(x, Node) else graph.constant(x) for x in operands]
    return graph.linear(_LINEAR.get(op.overloadpacket.__name__), nodes, shape)
