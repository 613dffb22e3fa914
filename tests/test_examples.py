"""A short run of every script in the gallery. Each checks its own result against a reference."""

import re
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
GALLERY = sorted(p.stem for p in ROOT.glob("examples/*.py") if "run(main)\n" in p.read_text())


@pytest.mark.parametrize("name", GALLERY)
def test_example(host, name, capsys):
    figure = import_module(f"examples.{name}").main(host, quick=True)
    assert "reference" in capsys.readouterr().out
    assert any(ax.has_data() for ax in figure.axes)
    plt.close(figure)


def test_make_and_the_gallery_page_have_every_example():
    listed = re.search(r"GALLERY := (.*?)\n\n", (ROOT / "Makefile").read_text(), re.S)[1]
    assert sorted(re.findall(r"\w+", listed)) == GALLERY
    scripts = re.search(r"SCRIPTS := (.*)", (ROOT / "Makefile").read_text())[1].split()
    figures = re.findall(r"figures/(\w+)\.png", (ROOT / "docs/gallery.md").read_text())
    assert sorted(figures) == sorted(GALLERY + scripts)
    assert sorted(figures) == sorted(p.stem for p in ROOT.glob("docs/figures/*"))
