"""A user's log density of one point, as a function that gives one value for each element of x."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from types import CellType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from exactdraw.envelope import arguments
from exactdraw.envelope.plain import PlainDensity
from exactdraw.envelope.target import Target
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.in_numpy import NumPyView
from exactdraw_pyro.private import ALL_VALID
from exactdraw_pyro.validation import within_supports

# An array of this shape has no elements, and broadcasts with no data.
_EMPTY = (0,) * 5


class TorchDensity:
    """A function of one number, applied to tensors in the fastest way that gives its own values.

    It is called directly if it is elementwise. One that sums over data is mapped by `torch.vmap`,
    and one that branches in Python is called point by point.
    """

    def __init__(self, fn: Callable[..., Any], inputs: Sequence[Tensor]) -> None:
        self._fn = fn
        self._empty_inputs = [x.detach().new_empty(_EMPTY) for x in inputs]

    def __call__(self, x: Tensor, *params: Tensor) -> Tensor:
        if self._probe.is_elementwise and not self._probe.calls_log_prob:
            return self._directly((x, *params))
        apply = self._directly if self._probe.is_elementwise else self._by_points
        return within_supports(apply, (x, *params))

    def thresholds(self, x: Tensor, *params: Tensor) -> Tensor:
        """See the core's `LogDensity`. A function that branches in Python shows none."""

        def at_point(*inputs: Tensor) -> Tensor:
            with _Thresholds() as mode:
                within_supports(lambda inputs: self._fn(*inputs), inputs)
            return torch.cat([inputs[0][None][:0], *(t.reshape(-1) for t in mode.found)])

        columns = (part.reshape(-1) for part in torch.broadcast_tensors(x, *params))
        try:
            found = torch.vmap(at_point)(*columns)
        except RuntimeError:
            return x.new_zeros((*x.shape, 0))
        return found.to(x.dtype).reshape(*x.shape, found.shape[-1])

    @cached_property
    def _probe(self) -> "_Probe":
        probe = _Probe()
        try:
            with torch.no_grad(), probe:
                value = self._fn(*self._empty_inputs)
            probe.is_elementwise &= torch.is_tensor(value) and value.shape == _EMPTY
        except Exception:  # Any error that matters comes again at a real point.
            probe.is_elementwise = False
        return probe

    def _directly(self, inputs: Sequence[Tensor]) -> Tensor:
        x = inputs[0]
        value = self._fn(*inputs).to(x.dtype)
        return value if value.shape == x.shape else value.expand(x.shape)

    def _by_points(self, inputs: Sequence[Tensor]) -> Tensor:
        columns = [x.reshape(-1) for x in torch.broadcast_tensors(*inputs)]
        try:
            values = torch.vmap(self._at_point)(*columns)
        except (RuntimeError, TypeError):
            values = self._one_by_one(columns)
        return values.reshape(inputs[0].shape)

    def _one_by_one(self, columns: Sequence[Tensor]) -> Tensor:
        try:
            with _StayInTorch():
                return torch.stack([self._at_point(*row) for row in zip(*columns, strict=True)])
        except TypeError as error:
            if "numpy" in str(error):
                raise arguments.ForeignFunctionError("torch") from error
            raise

    def _at_point(self, x: Tensor, *params: Tensor) -> Tensor:
        value = TORCH.asarray(self._fn(x, *params), x)
        if value.numel() != 1:
            raise arguments.not_one_number(value.shape)
        return value.reshape(())


class _Probe(TorchFunctionMode):
    """Watches a function of empty tensors. An operation that loses an empty axis mixes points."""

    def __init__(self) -> None:
        super().__init__()
        self.is_elementwise = True
        self.calls_log_prob = False

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func in _CONVERSIONS:
            self.is_elementwise &= not _empty_axes(args)
        elif getattr(func, "__name__", None) in _MIXING:
            self.is_elementwise = False
        elif func not in _KEEPING_POINTS_APART and (kept := _empty_axes(result)) is not None:
            self.is_elementwise &= kept >= (_empty_axes([*args, *kwargs.values()]) or 0)
        caller: Any = inspect.currentframe()
        self.calls_log_prob |= caller.f_back.f_code.co_name == "log_prob"
        return result


class _Thresholds(TorchFunctionMode):
    """Collects the quantities whose signs a function depends on."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[Tensor] = []

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "").strip("_")
        if name in _THRESHOLDS and len(args) > _THRESHOLDS[name][0]:
            place, lowest = _THRESHOLDS[name]
            left, right = (args[0], args[1]) if lowest is None else (args[place], lowest)
            if any(map(_is_float_tensor, (left, right))):
                self.found.append(left - right)
        return func(*args, **(kwargs or {}))


class _StayInTorch(TorchFunctionMode):
    """Refuses to hand a tensor to NumPy or to `math`, where its derivative would be lost."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func in _CONVERSIONS:
            raise arguments.ForeignFunctionError("torch")
        return func(*args, **(kwargs or {}))


_CONVERSIONS = {Tensor.__array__, Tensor.__float__, Tensor.item, Tensor.numpy, Tensor.tolist}
# The last operand that matters, and the lowest value that it may have, or None in a comparison.
_THRESHOLDS = {
    **dict.fromkeys(("gt", "ge", "lt", "le", "greater", "less"), (1, None)),
    **dict.fromkeys(("log", "sqrt", "pow"), (0, 0)),
    "log1p": (0, -1),
    "xlogy": (1, 0),
}
# These can mix points and still keep their axes.
_MIXING = {"__matmul__", "matmul", "einsum", "cumsum", "softmax", "log_softmax", "sort", "flip"}
# A mask picks points out and puts them back, and a check of validity changes no value.
_KEEPING_POINTS_APART = {Tensor.__getitem__, ALL_VALID}


def _is_float_tensor(x: Any) -> bool:
    return isinstance(x, Tensor) and x.is_floating_point()


def _empty_axes(x: Any) -> int | None:
    """The most axes of length 0 in a tensor or in a list of them, or None if there is no tensor."""
    if isinstance(x, Tensor):
        return x.shape.count(0)
    if not isinstance(x, list | tuple):
        return None
    return max((n for n in map(_empty_axes, x) if n is not None), default=None)


def as_it_is_now(fn: Any) -> Any:
    """`fn`, with the variables that it closes over bound to their present values.

    Pyro calls `log_prob` after the model has returned, when a loop variable has moved on.
    """
    if not isinstance(fn, FunctionType) or not fn.__closure__:
        return fn
    cells = tuple(c if c == CellType() else CellType(c.cell_contents) for c in fn.__closure__)
    bound = FunctionType(fn.__code__, fn.__globals__, fn.__name__, fn.__defaults__, cells)
    bound.__kwdefaults__ = fn.__kwdefaults__
    return bound


def make_target(
    log_density: Any, params: Sequence[Any], low: Any, high: Any, derivative: Any = None
) -> Target:
    """Convert a user's arguments, and wrap the functions among them."""
    target = arguments.make_target(TORCH, log_density, params, low, high)
    density: Any
    if derivative is None:
        density = TorchDensity(log_density, (target.low, *target.params))
    else:
        arguments.check_function("derivative", derivative)
        density = _SuppliedDensity(log_density, derivative, target.low)
    return target._replace(log_density=density)


class _SuppliedDensity(PlainDensity):
    """A log density with the user's derivative. Each may be written in NumPy or in torch."""

    def __init__(
        self, log_density: Callable[[Any], Any], derivative: Callable[[Any], Any], like: Tensor
    ) -> None:
        self._on_numpy = _OnNumPy(log_density, like)
        self._in_torch = NumPyView(TorchDensity(log_density, [like]), like.device)
        super().__init__(self._on_numpy, _OnNumPy(derivative, like))

    def differentiate(self, x: Any, step: Any = None) -> tuple[Any, Any]:
        # NumPy cannot report an overflow in torch, but torch can carry a step through.
        if step is not None and self._on_numpy.needs_tensors:
            with contextlib.suppress(arguments.ForeignFunctionError):
                return self._in_torch.differentiate(x, step=step)
        return super().differentiate(x, step)


class _OnNumPy:
    """A function of NumPy numbers and arrays, for one that may take only tensors."""

    def __init__(self, fn: Callable[[Any], Any], like: Tensor) -> None:
        self._fn = fn
        self._like = like
        self.needs_tensors = False

    @torch.no_grad()
    def __call__(self, x: Any) -> Any:
        try:
            value = self._fn(x)
        except (AttributeError, TypeError, ValueError):
            value = within_supports(self._fn, TORCH.asarray(np.array(x), self._like))
            self.needs_tensors = True
        return TORCH.to_numpy(value) if torch.is_tensor(value) else value
