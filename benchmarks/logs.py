"""Write the simulated logs that shapes.py times, and compile the kernels that each one needs.

A file's name gives its shape and its format, as in `criteo.csv.gz`. Every log has a `label` column.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from rivals.work import CATEGORIES

import deepcross

random = np.random.default_rng(0)


def skewed(values: int, count: int) -> np.ndarray:
    """Ranks whose frequency falls as 1 / rank."""
    return (values ** random.random(count)).astype(np.int64) - 1


def bags(items: pa.Array, rows: int, length: int, delimiter: str) -> pa.Array:
    """Cells of `length` items on average."""
    offsets = np.concatenate([[0], np.cumsum(1 + random.poisson(length - 1, rows))])
    return pc.binary_join(pa.ListArray.from_arrays(offsets, items.take(skewed(len(items), offsets[-1]))), delimiter)


def names(prefix: str, count: int) -> pa.Array:
    return pa.array([f"{prefix}{number}" for number in range(count)])


def labelled(rows: int, columns: dict[str, object]) -> pa.Table:
    """The columns, and an ad that decides the label."""
    ad = skewed(1000, rows)
    label = random.random(rows) < random.beta(2, 6, 1000)[ad]
    return pa.table({"label": label.astype(np.int8), "ad": names("ad", 1000).take(ad), **columns})


def criteo(rows: int) -> pa.Table:
    return deepcross.simulate(rows, shape="criteo").read_all()


def distinct(rows: int, uses: int = 1) -> pa.Table:
    """Criteo's columns with no popular ids, the worst case for a large table. Each id is in `uses` rows."""
    log = criteo(rows).drop_columns(CATEGORIES)
    for name in CATEGORIES:
        log = log.append_column(name, pa.array(random.permutation(rows) // uses))
    return log


def repeated(rows: int) -> pa.Table:
    return distinct(rows, uses=100)


def text(rows: int) -> pa.Table:
    letters = list("eeeetttaaaooiinnsshrrdlcumwfgypbvk")
    words = pa.array(["".join(random.choice(letters, size)) for size in random.integers(3, 10, 20_000)])
    lengths = {"query": 3, "keyword": 3, "title": 8, "description": 30}
    return labelled(rows, {name: bags(words, rows, length, " ") for name, length in lengths.items()})


def tags(rows: int) -> pa.Table:
    items = names("t", 50_000)
    return labelled(rows, {f"tags{at}": bags(items, rows, length, "|") for at, length in enumerate([3, 10, 30] * 3)})


def wide(rows: int) -> pa.Table:
    ids = names("v", 1000)
    numbers = {f"number{at}": random.lognormal(size=rows).round(3) for at in range(250)}
    return labelled(rows, numbers | {f"id{at}": ids.take(skewed(10 ** (1 + at % 3), rows)) for at in range(249)})


SHAPES = {shape.__name__: shape for shape in (criteo, distinct, repeated, text, tags, wide)}


def write(log: pa.Table, path: Path) -> None:
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(log, path)
    else:
        with pa.output_stream(path) as file:
            pyarrow.csv.write_csv(log, file, pyarrow.csv.WriteOptions(quoting_style="none"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("rows", type=int)
    args = parser.parse_args()
    log = SHAPES[args.path.name.split(".")[0]](args.rows)
    write(log[:500], args.path)
    deepcross.train(args.path, label="label", epochs=1, progress=False).predict(args.path)
    write(log, args.path)
