"""Write docs/api.md from the docstrings of the NumPyro adapter."""

import inspect
import re
import textwrap
from pathlib import Path

import exactdraw_numpyro as ed
from exactdraw import plot

PAGE = Path(__file__).with_name("api.md")
HEAD = """# API reference

`make api` builds this page from the docstrings. It shows the NumPyro adapter,
`import exactdraw_numpyro as ed`. The Pyro adapter, `exactdraw_pyro`, has the same names, but
nothing in it takes a `key`. Everything not listed here is private.
"""


def signature(obj):
    """The parameters without their annotations."""
    found = inspect.signature(obj)
    kept = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(inspect.Signature(kept))


def markdown(docstring):
    def example(match):
        return f"```pycon\n{textwrap.dedent(match[1]).strip()}\n```\n"

    def listing(match):
        items = re.sub(r"\n\s+", " ", textwrap.dedent(match[2]).strip()).splitlines()
        bullets = (re.sub(r"^([^:]+): ", r"- `\1`: ", item) for item in items)
        return f"{match[1]}:\n\n" + "\n".join(bullets) + "\n"

    text = re.sub(r"^(?:Examples?:\n+)?( *>>>.*\n(?:.+\n)*)", example, docstring + "\n", flags=re.M)
    text = re.sub(r"^(Args|Attributes|Returns):\n((?: {4}.*\n)+)", listing, text, flags=re.M)
    return text.strip()


def members(cls):
    """The documented public members that exactdraw itself defines on a distribution."""
    found = {}
    for base in reversed(cls.__mro__ if hasattr(cls, "log_prob") else []):
        if base.__module__.startswith("exactdraw"):
            found |= {name: x for name, x in vars(base).items() if not name.startswith("_")}
    for name, member in sorted(found.items()):
        is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
        if hasattr(member, "__get__") and member.__doc__:
            call = signature(getattr(cls, name)) if is_method else ""
            yield f"### `{name}{call}`\n\n{markdown(inspect.cleandoc(member.__doc__))}"


def entries():
    for name in ed.__all__:
        if name == "constraints":
            yield "ed.constraints.binary_count", ed.constraints.binary_count
        else:
            yield f"ed.{name}", getattr(ed, name)
    for name in plot.__all__:
        yield f"exactdraw.plot.{name}", getattr(plot, name)


def build():
    parts = [HEAD.strip()]
    for name, obj in entries():
        own = obj.__module__.startswith("exactdraw")
        text = markdown(inspect.getdoc(obj)) if own else "NumPyro's own class."
        parts += [f"## {name}", f"`{name}{signature(obj)}`", text]
        parts += members(obj) if inspect.isclass(obj) else []
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build())
