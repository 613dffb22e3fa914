"""The core imports no host, and neither adapter imports the other's."""

import re
import subprocess
import sys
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


def test_devices_can_still_be_chosen_after_the_import():
    script = """
import exactdraw_numpyro, jax
jax.config.update("jax_num_cpu_devices", 3)
assert len(jax.devices("cpu")) == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)
