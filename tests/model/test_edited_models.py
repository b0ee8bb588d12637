"""A folder whose checksums were made to match after an edit is refused, or else scores without a fault."""

import copy
import json

import numpy as np
import pytest
from helpers import ads_log, quick_train
from safetensors.numpy import load_file, save_file

import deepcross
from deepcross import InputError
from deepcross.features import index
from deepcross.model import storage

ROUNDS = 80
ROWS = ads_log(140).to_dict("records")
VALUES = [-1, 0, 1, 10**9, 10**30, 0.5, float("nan"), float("inf"), "", "user", None, True, [], {}, {"tensor": "0"}]
CHANGES = [
    lambda a: a[: len(a) // 2],
    lambda a: a[:0],
    lambda a: a.reshape(-1, 1),
    lambda a: np.concatenate([a, a]),
    lambda a: a[::-1],
    lambda a: a.astype(np.float64),
    lambda a: a.astype(np.int8),
    lambda a: np.zeros_like(a),
    lambda a: np.full(a.shape, -2).astype(a.dtype),
    lambda a: np.full(a.shape, np.nan if a.dtype.kind == "f" else 2**31 - 1).astype(a.dtype),
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("original"), ads_log(300).drop(columns="keyword")
    model = quick_train(
        log, epochs=1, crosses=["user*campaign*position"], batch_norm="deep", hash=["match_type"], hash_buckets=9
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "STORED_WHOLE", 100)
        model.save(folder)
    manifest = json.loads((folder / storage.MANIFEST).read_text())
    return manifest, load_file(folder / manifest["tensors"]["file"])


def is_refused(folder, manifest, tensors):
    file = folder / manifest["tensors"]["file"]
    save_file({name: np.require(array, requirements="C") for name, array in tensors.items()}, file)
    manifest = {key: value for key, value in manifest.items() if key != "sha256"}
    manifest["tensors"] = {"file": file.name, "sha256": storage.digest_of(file)}
    (folder / storage.MANIFEST).write_text(json.dumps(manifest | {"sha256": storage._checksum(manifest)}))
    try:
        model = deepcross.load(folder)
        scores = [model.predict(ROWS[:3]), model.predict(ROWS[3:], separator=",")]
    except InputError:
        return True
    assert np.isfinite(np.concatenate(scores)).all()
    return False


def places(node):
    for key, child in node.items() if isinstance(node, dict) else list(enumerate(node))[:40]:
        yield node, key
        if isinstance(child, dict | list) and key not in ("summary", "roles", "knots", "mean", "spread", "training"):
            yield from places(child)


def test_the_original_opens(original, tmp_path):
    assert not is_refused(tmp_path, *original)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_an_edited_manifest(original, seed, tmp_path):
    random, manifest = np.random.default_rng(seed), copy.deepcopy(original[0])
    everywhere = [*places(manifest["model"]), *places(manifest["vocabularies"])]
    node, key = everywhere[random.integers(len(everywhere))]
    if random.random() < 0.2:
        del node[key]
    else:
        node[key] = VALUES[random.integers(len(VALUES))]
    is_refused(tmp_path, manifest, original[1])


@pytest.mark.parametrize("seed", range(ROUNDS // 2))
def test_an_edited_tensor(original, seed, tmp_path):
    random, (manifest, tensors) = np.random.default_rng(seed), original
    name = random.choice([name for name, array in sorted(tensors.items()) if array.ndim])
    with np.errstate(all="ignore"):
        changed = CHANGES[seed % len(CHANGES)](tensors[name])
    is_refused(tmp_path, manifest, tensors | {name: changed})


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model["parts"][0].update(rows=10**12),
        lambda model: model["settings"]["network"].update(hidden=[10**5, 10**5]),
        lambda model: model["settings"]["network"].update(cross_layers=10**9),
        lambda model: model["encoder"]["counts"]["tables"].reverse(),
        lambda model: model["encoder"]["features"].pop(0),
        lambda model: model["labels"]["classes"].append("2"),
    ],
)
def test_parts_that_do_not_match_are_refused(original, edit, tmp_path):
    manifest = copy.deepcopy(original[0])
    edit(manifest["model"])
    assert is_refused(tmp_path, manifest, original[1])
