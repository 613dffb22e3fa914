"""What the examples share: the command line, the data, the reference check and the figure."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from examples.hosts import HOSTS

DATA = Path(__file__).parent / "data"


def table(name):
    return pd.read_csv(DATA / f"{name}.csv")


def reference(name):
    """The answers that other software gives on a table."""
    return json.loads((DATA / "references.json").read_text())[name]["reference"]


def compare(label, estimate, expected, tolerance):
    """Print an estimate beside its reference, and fail if they are further apart than allowed."""
    print(f"{label:<34}{float(estimate):>16.7g}   reference {expected:>14.7g} +- {tolerance:.2g}")
    np.testing.assert_allclose(float(estimate), expected, rtol=0, atol=tolerance, err_msg=label)


def run(main):
    """Call `main(host, quick)` as the command line asks, and save the figure that it returns."""
    parser = argparse.ArgumentParser(description=main.__globals__["__doc__"])
    parser.add_argument("--host", choices=HOSTS, default="numpyro")
    parser.add_argument("--quick", action="store_true", help="take fewer draws")
    parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the figure")
    options = parser.parse_args()
    name = Path(main.__globals__["__file__"]).stem
    print(f"\n== {name} in {options.host} ==")
    figure = main(HOSTS[options.host](), options.quick)
    options.output.mkdir(parents=True, exist_ok=True)
    path = options.output / f"{name}-{options.host}.png"
    figure.savefig(path, dpi=100, bbox_inches="tight")
    plt.close(figure)
    print(f"saved {path}")
