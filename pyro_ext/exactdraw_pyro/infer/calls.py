"""One recorded ATen operation, in a form that can be replayed on other tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from exactdraw.model.host import UntraceableError
from exactdraw.tracing.graph import Node
from exactdraw_pyro.private import schema_of, tree_leaves

Arguments = dict[str, Any]
"""An operation's arguments by name, with a `Node` for each tensor."""


@dataclass(frozen=True, eq=False)
class Call:
    """The `run` of a node. It takes the arrays of the nodes among its `arguments`, in order."""

    op: Any
    arguments: Arguments
    dtype: torch.dtype | None = None
    """That of the result, if the operation ran in place and so kept the dtype of its target."""

    def __call__(self, *tensors: Tensor) -> Any:
        result = self.op(**self.filled(tensors))
        return result if self.dtype is None else result.to(self.dtype)

    def filled(self, arrays: Sequence[Any]) -> Arguments:
        given = iter(arrays)

        def fill(x: Any) -> Any:
            if isinstance(x, list | tuple):
                return [fill(each) for each in x]
            return next(given) if isinstance(x, Node) else x

        return {name: fill(x) for name, x in self.arguments.items()}


def nodes_in(arguments: Any) -> list[Node]:
    return [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Node)]


def is_random(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags


def require_traceable(op: Any, given: dict[str, Any], arguments: Arguments) -> None:
    """Raise if a Python number, or the shape of the result, comes from values that vary."""
    if (
        op
        in (
            torch.ops.aten.index.Tensor,
            torch.ops.aten.index_put.default,
            torch.ops.aten.index_put_.default,
        )
        and "indices" in given
    ):
        pairs = zip(given["indices"], arguments["indices"], strict=True)
        reads = any(x is not None and x.dtype == torch.bool and node.inputs for x, node in pairs)
    else:
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        reads = not tags.isdisjoint(op.tags) or op is torch.ops.aten.as_strided.default
    if reads:
        raise UntraceableError


def normal_form(op: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The same call in a form that writes to no argument and assumes no layout in memory."""
    if op in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default):
        return torch.ops.aten.reshape.default, {"self": given["self"], "shape": given["size"]}
    if op in (
        torch.ops.aten.index_put.default,
        torch.ops.aten.index_put_.default,
    ) and _fills_a_mask(given):
        mask = given["indices"][0]
        return torch.ops.aten.where.self, {
            "condition": mask,
            "self": given["values"],
            "other": given["self"],
        }
    name = op.overloadpacket.__name__
    parameters = _parameters(op)
    if schema_of(op).is_mutable:
        name = "normal_functional" if name == "normal_" else name[:-1]
        is_in_place = op.overloadpacket.__name__.endswith("_")
        op = _overload(name, parameters) if is_in_place else None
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


def _fills_a_mask(given: dict[str, Any]) -> bool:
    """Whether an assignment is `x[mask] = number`, which a `where` does with fixed shapes."""
    mask, *others = given["indices"]
    is_mask = mask is not None and mask.dtype == torch.bool and mask.shape == given["self"].shape
    return is_mask and not others and given["values"].ndim == 0 and not given.get("accumulate")


def _parameters(op: Any) -> list[tuple[str, str]]:
    return [(argument.name, str(argument.type)) for argument in schema_of(op).arguments]


def _overload(name: str, parameters: list[tuple[str, str]]) -> Any:
    packet = getattr(torch.ops.aten, name, None)
    forms = (getattr(packet, overload) for overload in (packet.overloads() if packet else ()))
    return next((form for form in forms if _parameters(form) == parameters), None)
