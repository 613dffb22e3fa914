"""The public tables of the examples, and the answers that other software gives on them."""

import json
from pathlib import Path

import pandas as pd

DATA = Path(__file__).parent.parent / "examples" / "data"


def table(name):
    return pd.read_csv(DATA / f"{name}.csv")


def reference(name):
    return json.loads((DATA / "references.json").read_text())[name]["reference"]
