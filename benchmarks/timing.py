"""How a call is timed, and the records that the benchmark modules return."""

import ctypes
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax


class Result(NamedTuple):
    """One line of the table of goals. The fields but `met` are text, ready to print."""

    work: str
    host: str
    ours: str
    peer: str
    outcome: str
    goal: str
    met: bool
    compilation: str = ""


class Member(NamedTuple):
    """A public call to time at a small size, a usual one and ten times that.

    `prepare(host, size)` builds the inputs and returns the call, which takes no argument.
    """

    name: str
    size_of: str
    sizes: tuple[int, int, int]
    prepare: Callable
    dtype: str = "float64"


class Timing(NamedTuple):
    seconds: float
    first_call_extra: float


def once(call):
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def measure(call, budget=1.0):
    """The median time of the calls that fit in `budget` seconds (3 to 200), after a first one."""
    first, times = once(call), []
    while len(times) < 3 or (sum(times) < budget and len(times) < 200):
        times.append(once(call))
    seconds = statistics.median(times)
    return Timing(seconds, max(first - seconds, 0.0))


def drawing(host, fn, *arrays):
    """The call `fn(draw, *arrays)` as users make it: under `jit` with a key in NumPyro.

    `draw` stands for `host.draw`. The arrays are arguments, so nothing is folded at compile time.
    """
    if host.name == "pyro":
        return lambda: fn(host.draw, *arrays)
    compiled = jax.jit(lambda key, *xs: fn(lambda f, *a, **k: f(key, *a, **k), *xs))
    key = host.key()
    return lambda: compiled(key, *arrays)


def peak_megabytes(call):
    """How far a call raises the resident memory of this process (Linux only)."""

    def high_water():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    # Hand freed pages back, or the call would reuse them and seem to need none.
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = high_water()
    once(call)
    return high_water() - before


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def speedup(work, host, ours, peer_name, peer_seconds, goal):
    """The result of a row whose goal is to be `goal` times as fast as a peer."""
    ratio = peer_seconds / ours.seconds
    peer = f"{peer_name}, {duration(peer_seconds)}"
    compilation = duration(ours.first_call_extra) if host.name == "numpyro" else ""
    return Result(
        work, host.name, duration(ours.seconds), peer, f"{ratio:.1f}x", f"{goal:g}x",
        ratio >= goal, compilation,
    )  # fmt: skip
