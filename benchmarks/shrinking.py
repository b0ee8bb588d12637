"""What bfloat16 scoring and `deepcross shrink` cost in accuracy, and save in size.

python benchmarks/shrinking.py DATA/criteo [--model DIR]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from process import table

import deepcross
from deepcross.model import storage

CHOICES = [(1, "float16"), (1, "int8"), (2, "int8"), (5, "int8"), (20, "int8")]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", type=Path, help="a default model of this data, to save training one")
    args = parser.parse_args()
    train, valid, test = (args.folder / f"{split}.csv.gz" for split in ("train", "valid", "test"))
    whole = deepcross.load(args.model) if args.model else deepcross.train(train, label="label", valid=valid)
    exact, rows = whole.predict(test), []
    with TemporaryDirectory() as folder:
        whole.save(folder)
        models = {"As trained": whole, '`precision="bfloat16"`': deepcross.load(folder, precision="bfloat16")}
        models |= {f"`--min-count {n} --tables {kind}`": whole.shrink(min_count=n, tables=kind) for n, kind in CHOICES}
        for name, model in models.items():
            model.save(folder)
            found, change = model.evaluate(test), np.abs(model.predict(test) - exact)
            figures = (f"{figure:.4f}" for figure in (found.auc, found.log_loss, change.mean(), change.max()))
            rows.append([name, f"{storage.size(folder) / 1e6:.1f}", *figures])
    header = ["Model", "Folder, MB", "Test AUC", "Test log loss", "Mean change of a probability", "Largest change"]
    print(table(header, rows))
