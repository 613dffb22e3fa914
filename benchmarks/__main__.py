"""Print benchmark tables as Markdown."""

import argparse
from importlib import import_module

from benchmarks.timing import duration, measure, peak_megabytes
from tests.hosts import HOSTS

AREAS = ("counts", "sums", "envelope", "gibbs", "selection", "growth", "zoo", "rejection", "plots")


def line(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def header(*cells):
    line(*cells)
    line(*["---"] * len(cells))


def goals(modules, wanted):
    """Print the `wanted` rows, or else all of them, each beside its peer and its goal."""
    header("row", "work", "host", "exactdraw", "peer", "result", "goal", "compilation")
    rows = {row: run for module in modules for row, run in module.ROWS.items()}
    for row, run in rows.items():
        if wanted and row not in wanted:
            continue
        for work, host, ours, peer, outcome, goal, met, compilation in run():
            outcome = outcome if met else f"**{outcome} (missed)**"
            line(row, work, host, ours, peer, outcome, goal, compilation)


def members(modules, wanted):
    """Print the cost of the calls whose names hold a `wanted` word, or else of all."""
    header("call", "sizes", "NumPyro", "first call", "memory", "Pyro", "first call", "memory")
    for member in (member for module in modules for member in module.MEMBERS):
        if not wanted or any(word in member.name for word in wanted):
            sizes = " / ".join(f"{size:,}" for size in member.sizes)
            cells = [cell for make in HOSTS.values() for cell in timed(member, make)]
            line(member.name, f"{sizes} {member.size_of}", *cells)


def timed(member, make_host):
    """One host's cells: the time at each size, the extra time of a first call, and the memory."""
    calls = [member.prepare(make_host(member.dtype), size) for size in member.sizes]
    timings = [measure(call, budget=0.2) for call in calls]
    return (
        " / ".join(duration(timing.seconds) for timing in timings),
        f"{max(timing.first_call_extra for timing in timings):.1f} s",
        f"{peak_megabytes(calls[-1]):.0f} MB",
    )


parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", help="rows such as C1, or words in the names of members")
parser.add_argument("--members", action="store_true", help="time every public member instead")
parser.add_argument("--area", choices=AREAS, help="one part of the library only")
options = parser.parse_args()
modules = [import_module(f"benchmarks.{a}") for a in ([options.area] if options.area else AREAS)]
(members if options.members else goals)(modules, options.names)
