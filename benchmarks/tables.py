"""Times `wb.data.load` on tables of a million rows, beside `pandas.read_csv`.

python -m benchmarks.tables
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import workbench as wb


def tables(rows: int) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any], dict[str, Any]]]:
    """A name, the content, how it is written, and what `load` must be told."""
    random = np.random.default_rng(0)
    numbers = pd.DataFrame(random.normal(size=(rows, 10)).round(4)).add_prefix("x")
    named = numbers.assign(label=random.choice(["oak", "birch", "épicéa"], rows))
    yield "10 floats, text labels", named, {}, {}
    yield "2 floats, number labels", numbers[["x0", "x1"]].assign(label=numbers.index % 3), {}, {}
    counts = (100 * numbers).astype(int).assign(label=numbers.index % 3)
    yield "10 integers, number labels", counts, {}, {}
    ids = named.assign(id="s" + named.index.astype(str))
    yield "A column of unique ids, left out", ids, {}, {"ignore": "id"}
    european = {"sep": ";", "decimal": ",", "encoding": "cp1252"}
    yield "Semicolons, decimal commas, Windows-1252", named, european, {"encoding": "cp1252"}
    excel = {"encoding": "utf-8-sig", "lineterminator": "\r\n"}
    yield "A byte-order mark, Windows line ends", named, excel, {}
    gappy = named.assign(x0=named.x0.mask(named.index % 100 == 0))
    yield "1% of rows with an empty cell, dropped", gappy, {}, {"missing": "drop"}
    marked = named.assign(x0=gappy.x0.astype(object).fillna("n/a"))
    yield "1% of rows with n/a, dropped", marked, {}, {"missing": "drop"}


def best_of(calls: list[Callable[[], object]], repeats: int) -> list[float]:
    """The calls take turns, so that a busy moment hits them alike."""
    seconds = np.empty((repeats, len(calls)))
    for repeat, index in np.ndindex(seconds.shape):
        start = time.perf_counter()
        calls[index]()
        seconds[repeat, index] = time.perf_counter() - start
    return seconds.min(axis=0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print("| Table | `pandas.read_csv` | `wb.data.load` | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, content, dialect, options in tables(arguments.rows):
            content.to_csv(path, index=False, **dialect)
            # pandas is told how the file is written, while `load` has to find out.
            told = {key: value for key, value in dialect.items() if key != "lineterminator"}
            theirs = partial(pd.read_csv, path, **told)
            ours = partial(wb.data.load, path, **options)
            expected = theirs().dropna().filter(like="x").to_numpy(np.float32)
            np.testing.assert_array_equal(ours().x, expected)
            reference, own = best_of([theirs, ours], arguments.repeats)
            print(f"| {name} | {reference:.2f} s | {own:.2f} s | {own / reference:.2f} |")


if __name__ == "__main__":
    main()
