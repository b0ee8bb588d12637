"""Test log loss on the real evaluation sets, and on simulated logs whose best possible loss is known.

    python benchmarks/accuracy.py peers DATA       deepcross with no options, beside CatBoost and LightGBM
    python benchmarks/accuracy.py networks DATA    every network
    python benchmarks/accuracy.py ablation DATA    the default, less one part at a time
    python benchmarks/accuracy.py no-counts DATA   a network on its own
    python benchmarks/accuracy.py plenty           2M simulated rows, with and without counts

DATA holds a folder for each set, with train.csv.gz, valid.csv.gz and test.csv.gz, whose label column is `label`.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import mean

from process import DEEPCROSS, run, table

HERE = Path(__file__).parent
PEERS = ("catboost", "lightgbm")
NETWORKS = ("dcn", "dcn-v2", "deep-crossing", "gdcn", "fcn", "mlp", "logistic")
# A peer's name, or the flags of `deepcross train`.
STUDIES = {
    "peers": ["", *PEERS],
    "networks": ["", *(f"--network {name}" for name in NETWORKS)],
    "ablation": [
        "",
        "--no-counts",
        "--max-crosses 0",
        "--no-match",
        "--numbers piecewise",
        "--numbers log",
        "--row-l2 0",
        "--no-weight-averaging",
        "--batch-norm none",
        "--input-dropout 0",
        "--no-calibrate",
    ],
    "no-counts": [f"--config {HERE.parent / 'examples' / 'dcn-v2-no-counts.toml'}"],
}
# Where a part plays no role, leaving it out would only repeat the default run.
PLAYS_A_ROLE = {
    "--no-match": {"homedepot"},
    "--numbers piecewise": {"adult", "avazu", "criteo", "movielens"},
    "--numbers log": {"adult", "covertype", "criteo"},
}


def measure(contender: str, folder: Path, seed: int, model: Path) -> dict:
    if contender in PEERS:
        done = run(sys.executable, HERE / "peers.py", contender, folder, "--seed", seed)
        metrics = json.loads(done.output)
    else:
        train, valid, test = (folder / f"{split}.csv.gz" for split in ("train", "valid", "test"))
        flags = [*contender.split(maxsplit=1), "--seed", seed, "--out", model]
        done = run(*DEEPCROSS, "train", train, "--label", "label", "--valid", valid, *flags)
        metrics = json.loads(run(*DEEPCROSS, "evaluate", model, test, "--json").output)
    result = {"log_loss": metrics["log_loss"], "auc": metrics["auc"], "seconds": done.seconds, "peak_mb": done.peak_mb}
    print(folder.name, repr(contender), seed, json.dumps(result), file=sys.stderr, flush=True)
    return result


def study(contenders: list[str], folders: list[Path], seeds: int, peer_seeds: int, scratch: Path) -> None:
    results: dict[tuple[str, str], list[dict]] = {}
    for seed in range(seeds):
        for folder in folders:
            for contender in contenders:
                if contender in PEERS and seed >= peer_seeds:
                    continue
                if folder.name in PLAYS_A_ROLE.get(contender, {folder.name}):
                    result = measure(contender, folder, seed, scratch / "model")
                    results.setdefault((contender, folder.name), []).append(result)
    for key, form in {"log_loss": "{:.4f}", "auc": "{:.4f}", "seconds": "{:.1f}", "peak_mb": "{:,.0f}"}.items():
        rows = []
        for contender in contenders:
            values = [[result[key] for result in results.get((contender, folder.name), [])] for folder in folders]
            rows.append([contender or "default", *(form.format(mean(v)) if v and v[0] else "" for v in values)])
        print(table([key, *(folder.name for folder in folders)], rows), end="\n\n")


def plenty(rows: int, scratch: Path) -> None:
    import pandas as pd
    from sklearn.metrics import log_loss

    lines = []
    log, test, model = scratch / "log.parquet", scratch / "test.parquet", scratch / "model"
    for shape, label in {"ads": "click", "criteo": "label"}.items():
        run(*DEEPCROSS, "simulate", "--shape", shape, "--rows", rows, "--out", log)
        run(*DEEPCROSS, "simulate", "--shape", shape, "--rows", 500_000, "--seed", 1, "--truth", "--out", test)
        truth = pd.read_parquet(test, columns=[label, "true_probability"])
        best = log_loss(truth[label], truth["true_probability"])
        lines.append([shape, f"{best:.4f}"])
        for flags in ([], ["--no-counts"]):
            done = run(*DEEPCROSS, "train", log, "--label", label, "--out", model, *flags)
            loss = json.loads(run(*DEEPCROSS, "evaluate", model, test, "--json").output)["log_loss"]
            lines[-1].append(f"+{loss - best:.4f} ({done.seconds:.0f} s, {done.peak_mb:,.0f} MB)")
    print(table(["Simulated log", "Best possible", "Default", "Without counts"], lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=[*STUDIES, "plenty"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--sets", nargs="+", help="the default is all in DATA")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer-seeds", type=int, default=3, help="fewer seeds for the slow peers")
    parser.add_argument("--rows", type=int, default=2_000_000, help="for plenty")
    args = parser.parse_args()
    if args.data is None and args.study != "plenty":
        parser.error("give the DATA folder")
    with tempfile.TemporaryDirectory() as scratch:
        run(*DEEPCROSS, "demo", "--rows", 2000)  # The first run compiles the kernels.
        if args.study == "plenty":
            plenty(args.rows, Path(scratch))
        else:
            names = args.sets or sorted(file.parent.name for file in args.data.glob("*/train.csv.gz"))
            study(STUDIES[args.study], [args.data / name for name in names], args.seeds, args.peer_seeds, Path(scratch))
