"""How a call is timed, and the records that the benchmark modules return."""

import ctypes
import platform
import statistics
import threading
import time
from collections.abc import Callable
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
    """The usual time of a call, and what its first run took beyond that."""

    seconds: float
    first_call_extra: float


def once(call):
    """The seconds that one call takes, until its result is ready."""
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def measure(call, budget=1.0):
    """The median time of the calls that fit in `budget` seconds (3 to 200), after a first one."""
    first = once(call)
    times = []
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
    """How far a call raises the resident memory of this process, read every millisecond."""
    import psutil

    # glibc keeps freed pages, which the call would reuse and so seem to need none.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    process = psutil.Process()
    before = peak = process.memory_info().rss
    finished = threading.Event()

    def watch():
        nonlocal peak
        while not finished.wait(0.001):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = jax.block_until_ready(call())
    finally:
        finished.set()
        watcher.join()
    # The result is still held here, so a call too short to be watched counts it too.
    peak = max(peak, process.memory_info().rss)
    del result
    return (peak - before) / 2**20


def duration(seconds):
    """A time as text, to three digits."""
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    rounded = float(f"{seconds * scale:.3g}")
    return f"{rounded:g} {unit}"


def speedup(work, host, ours, peer_name, peer_seconds, goal):
    """The result of a row whose goal is to be `goal` times as fast as a peer."""
    ratio = peer_seconds / ours.seconds
    return Result(
        work,
        host.name,
        ours=duration(ours.seconds),
        peer=f"{peer_name}, {duration(peer_seconds)}",
        outcome=f"{ratio:.1f}x",
        goal=f"{goal:g}x",
        met=ratio >= goal,
        compilation=duration(ours.first_call_extra) if host.name == "numpyro" else "",
    )
