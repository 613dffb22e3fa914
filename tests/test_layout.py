"""The core imports no host, and neither adapter imports the other's."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
JAX = {"jax", "numpyro", "flowjax", "exactdraw_numpyro"}
TORCH = {"torch", "pyro", "zuko", "exactdraw_pyro"}


@pytest.mark.parametrize(
    ("folder", "forbidden"), [("shared", JAX | TORCH), ("numpyro_ext", TORCH), ("pyro_ext", JAX)]
)
def test_dependency_rule(folder, forbidden):
    sources = [path.read_text() for path in (ROOT / folder).rglob("*.py")]
    imported = {
        name for text in sources for name in re.findall(r"^\s*(?:from|import) (\w+)", text, re.M)
    }
    assert "exactdraw" in imported
    assert not imported & forbidden
