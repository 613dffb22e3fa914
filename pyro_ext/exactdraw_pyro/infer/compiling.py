"""A torch function, recorded once and replayed as generated Python.

A Gibbs update is hundreds of operations on small tensors, where `vmap`, autograd and the code that
builds the operations cost more than the arithmetic. A replay makes only the calls that matter, once
each. Loops and branches stay loops and branches, and what a loop leaves alone is moved out of it.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import takewhile
from operator import getitem, itemgetter
from typing import Any

import torch
from torch import Tensor, fx

from exactdraw.backend import State
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Node
from exactdraw.trees import leaves, tree_map
from exactdraw_pyro.backend import TorchBackend
from exactdraw_pyro.infer.calls import Call
from exactdraw_pyro.infer.tracing import Recorder
from exactdraw_pyro.private import schema_of

_recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)

# These have a function of the same name and arguments, which is quicker to call than the operation.
_FUNCTIONS = {
    *("add", "sub", "mul", "div", "neg", "exp", "log", "log1p", "expm1", "sqrt", "abs", "where"),
    *("lt", "le", "gt", "ge", "eq", "ne", "bitwise_and", "bitwise_or", "bitwise_not", "maximum"),
    *("minimum", "reshape", "unsqueeze", "permute", "transpose", "select", "cat", "stack", "sum"),
    *("mm", "mv", "bmm", "sigmoid", "reciprocal", "lgamma", "index_select", "clamp", "pow"),
}


class Compiled:
    """`fn`, for arguments that are tuples and dicts of tensors and None, of fixed shapes."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._versions: dict[int, tuple[Callable[..., Any], Any]] = {}

    def __call__(self, *args: Any) -> Any:
        if _recorder.get() is not None:
            return self._fn(*args)
        tensors = leaves(args)
        if len(tensors) not in self._versions:
            self._versions[len(tensors)] = self._record(args)
        replay, outputs = self._versions[len(tensors)]
        with torch.no_grad():
            results = iter(replay(*tensors))
        return tree_map(lambda _: next(results), outputs)

    def _record(self, args: Any) -> tuple[Callable[..., Any], Any]:
        recorder = Recorder(keeps_detach=False)
        inputs = tree_map(lambda x: recorder.input(object(), x), args)
        parameters = [recorder.node(x) for x in leaves(inputs)]
        token = _recorder.set(recorder)
        try:
            with torch.no_grad(), recorder:
                outputs = tree_map(torch.as_tensor, self._fn(*inputs))
        finally:
            _recorder.reset(token)
        outputs = tree_map(recorder.node, outputs)
        return _function(parameters, leaves(outputs)), outputs


class KernelBackend(TorchBackend):
    """The backend whose loops and branches can be recorded."""

    @property
    def traces_loops(self) -> bool:  # type: ignore[override]
        return _recorder.get() is not None

    def scan(self, step: Any, init: Any, xs: Any = None, **options: Any) -> Any:
        if isinstance(xs, tuple) and xs[0] is None:  # Chunks have no keys here.
            xs = ([None] * len(xs[1]), *xs[1:])
        return super().scan(step, init, xs, **options)

    def while_loop(
        self, unfinished: Callable[[State], Tensor], step: Callable[[State], State], init: State
    ) -> State:
        recorder = _recorder.get()
        if recorder is None:
            return super().while_loop(unfinished, step, init)
        init = tree_map(torch.as_tensor, init)
        key = object()
        carry = tree_map(partial(recorder.input, key), init)
        parameters = [recorder.node(x) for x in leaves(carry)]
        with recorder.scope(key) as outer_inputs:
            test = recorder.node(unfinished(carry))
        with recorder.scope(key):
            after = tree_map(lambda _, new: torch.as_tensor(new), carry, step(carry))
        ends = [recorder.node(x) for x in leaves(after)]
        shared = _frontier([test, *ends], lambda node: key in node.inputs)
        goes_on = _function([*parameters, *shared], [test])
        body = _function([*parameters, *shared], ends)

        def loop(*arrays: Tensor) -> Sequence[Tensor]:
            state: Sequence[Tensor] = arrays[: len(parameters)]
            fixed = arrays[len(parameters) :]
            while goes_on(*state, *fixed)[0]:
                state = body(*state, *fixed)
            return state

        starts = [recorder.node(x) for x in leaves(init)]
        return _results(
            recorder, Node("loop", (), loop, [*starts, *shared], inputs=outer_inputs), init
        )

    def cond(
        self, test: Tensor, if_true: Callable[[], State], otherwise: Callable[[], State]
    ) -> State:
        recorder = _recorder.get()
        if recorder is None:
            return super().cond(test, if_true, otherwise)
        choice = recorder.node(torch.as_tensor(test))
        first_serial = graph.constant(None).serial
        results = []
        for branch in (if_true, otherwise):
            with recorder.scope(object()) as outer_inputs:
                results.append(tree_map(torch.as_tensor, branch()))
        results[1] = tree_map(lambda _, x: x, *results)
        ends = [[recorder.node(x) for x in leaves(result)] for result in results]
        shared = _frontier([*ends[0], *ends[1]], lambda node: node.serial > first_serial)
        first, second = (_function(shared, each) for each in ends)

        def choose(test: Tensor, *arrays: Tensor) -> Sequence[Tensor]:
            return first(*arrays) if test else second(*arrays)

        return _results(
            recorder, Node("branch", (), choose, [choice, *shared], inputs=outer_inputs), results[1]
        )


def _frontier(outputs: Sequence[Node], is_inside: Callable[[Node], bool]) -> list[Node]:
    """The nodes that vary, lie outside a body, and are read inside it."""
    reached = graph.ancestry(outputs, lambda node: node.args if is_inside(node) else ())
    return [node for node in reached if not is_inside(node) and not node.is_constant]


def _results(recorder: Recorder, whole: Node, examples: Any) -> Any:
    """Tensors like the `examples` that stand for the arrays in the tuple `whole`."""
    numbers = iter(range(len(leaves(examples))))

    def result(example: Tensor) -> Tensor:
        node = Node(whole.name, tuple(example.shape), itemgetter(next(numbers)), [whole])
        return recorder.result(node, example)

    return tree_map(result, examples)


def _function(
    parameters: Sequence[Node], outputs: Sequence[Node]
) -> Callable[..., Sequence[Tensor]]:
    """Generated code that computes the `outputs` from the arrays of the `parameters`."""
    code = fx.Graph()
    given = set(parameters)
    nodes = [
        n for n in graph.ancestry(outputs, lambda n: () if n in given else n.args) if n not in given
    ]
    constants = [node for node in nodes if node.run is None]
    variables = {node: code.placeholder(f"x{node.serial}") for node in (*constants, *parameters)}
    for node in nodes:
        args = [variables[arg] for arg in node.args]
        if isinstance(node.run, Call) and node.run.dtype is None:
            variables[node] = code.call_function(*_direct(node.run, args))
        elif isinstance(node.run, itemgetter):
            variables[node] = code.call_function(getitem, (args[0], node.run(range(2**31))))
        elif node.run is not None:
            variables[node] = code.call_function(_named(node.run), tuple(args))
    code.output(tuple(variables[node] for node in outputs))
    return partial(
        fx.GraphModule(torch.nn.Module(), code).forward, *(node.value for node in constants)
    )


def _direct(call: Call, args: Sequence[Any]) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The function, the positional arguments and the keywords of a call."""
    filled = call.filled(args)
    names = [argument.name for argument in schema_of(call.op).arguments if not argument.kwarg_only]
    positional = tuple(filled.pop(name) for name in takewhile(call.arguments.__contains__, names))
    name = call.op.overloadpacket.__name__
    return getattr(torch, name) if name in _FUNCTIONS else call.op, positional, filled


def _named(run: Callable[..., Any]) -> Callable[..., Any]:
    """`run` as a plain function, which is what generated code can refer to."""

    def step(*arrays: Tensor) -> Any:
        return run(*arrays)

    return step


KERNEL_BACKEND = KernelBackend()
