"""The pictures, drawn on axes that are not shown."""

from matplotlib.figure import Figure

from benchmarks import counts, envelope, rejection, shapes
from benchmarks.timing import Member
from exactdraw import plot


def picture(name, size_of, sizes, make):
    def prepare(host, size):
        subject = make(host, size)
        return lambda: getattr(plot, name)(subject, ax=Figure().subplots())

    return Member(f"plot.{name}", size_of, sizes, prepare, "float32")


def _law(host, size):
    return host.ed.TruncatedBernoulli(logits=host.array(*counts.coins(size)), exactly=size // 2)


def _ars(host, size):
    return host.draw(host.ed.ars, envelope.log_rate(host.xp), size)


def _rejection(host, size):
    return rejection.draw(host, shapes.banana, rejection.gaussian(host), size)


ROWS = {}
MEMBERS = [
    picture("inclusion", "coins", (10, 1000, 10_000), _law),
    picture("envelope", "draws", (100, 10_000, 100_000), _ars),
    picture("rejection", "draws", (100, 10_000, 100_000), _rejection),
]
