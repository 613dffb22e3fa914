"""The code in the README, the manual and the docstrings runs, and the manual is in step."""

import doctest
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import jax
import numpyro
import pytest

from docs import build_api
from examples.hosts import NumPyro, Pyro

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = [
    import_module(found.name)
    for package in ("exactdraw", "exactdraw_numpyro", "exactdraw_pyro")
    for found in pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
]
DOCTESTS = [
    test for module in MODULES for test in doctest.DocTestFinder().find(module) if test.examples
]


@pytest.fixture(autouse=True)
def default_precision():
    NumPyro("float32"), Pyro("float32")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_page_runs(page):
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.S):
        exec(compile(block, page.name, "exec"), namespace)
    assert "ed" in namespace


@pytest.mark.parametrize("test", DOCTESTS, ids=lambda test: test.name)
def test_docstring_example(test):
    test.globs = {
        "ed": import_module("exactdraw_numpyro"),
        "jax": jax,
        "jnp": jax.numpy,
        "key": jax.random.key(0),
        "numpyro": numpyro,
        "dist": numpyro.distributions,
        "MCMC": numpyro.infer.MCMC,
        "NUTS": numpyro.infer.NUTS,
    }
    assert doctest.DocTestRunner().run(test).failed == 0


def test_the_api_reference_is_current():
    assert build_api.PAGE.read_text() == build_api.build(), "run `make api`"


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
