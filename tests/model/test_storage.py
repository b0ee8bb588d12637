import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import toy_log

import deepcross
from deepcross import InputError
from deepcross.files import scratch_beside
from deepcross.model import storage
from deepcross.model.storage import FORMAT_VERSION, MANIFEST


@pytest.fixture
def folder(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def tensor_file(folder):
    [file] = folder.glob("*.safetensors")
    return file


def test_a_loaded_model_is_the_saved_one(model, folder, rows, tmp_path):
    loaded = deepcross.load(folder)
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows))
    for name in ("settings", "roles", "classes"):
        assert getattr(loaded, name) == getattr(model, name)
    assert loaded.summary.history == model.summary.history
    loaded.save(tmp_path / "new" / "copy")
    assert tensor_file(tmp_path / "new" / "copy").read_bytes() == tensor_file(folder).read_bytes()
    assert sorted(folder.iterdir()) == [folder / MANIFEST, tensor_file(folder)]


def test_a_new_process_gives_the_same_scores(model, folder, rows, tmp_path):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    code = "import deepcross, numpy; numpy.save('scores', deepcross.load('model').predict('rows.csv'))"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=300)
    np.testing.assert_array_equal(np.load(tmp_path / "scores.npy"), model.predict(rows))


def test_a_loaded_model_outlives_its_folder(model, three_classes, folder, rows):
    loaded = deepcross.load(folder)
    tensor_file(folder).write_bytes(bytes(tensor_file(folder).stat().st_size))
    three_classes.save(folder)
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows))


def edit(folder, **changes):
    (folder / MANIFEST).write_text(json.dumps(json.loads((folder / MANIFEST).read_text()) | changes))


def halve(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def flip_last_bit(file):
    data = file.read_bytes()
    file.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


DAMAGE = {
    "half a manifest": (lambda folder: halve(folder / MANIFEST), "damaged"),
    "half the tensors": (lambda folder: halve(tensor_file(folder)), "does not match its checksum"),
    "a flipped bit": (lambda folder: flip_last_bit(tensor_file(folder)), "does not match its checksum"),
    "an edited manifest": (lambda folder: edit(folder, vocabularies={}), "was changed"),
    "no tensors": (lambda folder: tensor_file(folder).unlink(), "damaged"),
    "no manifest": (lambda folder: (folder / MANIFEST).unlink(), "holds no model.json"),
    "no folder": (lambda folder: folder.rename(folder.with_name("moved")), "no such folder"),
    "another tool's": (lambda folder: (folder / MANIFEST).write_text("[]"), "not written by deepcross"),
    "a newer format": (lambda folder: edit(folder, version=FORMAT_VERSION + 1), "Upgrade deepcross"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_model_is_refused(folder, damage):
    spoil, message = DAMAGE[damage]
    spoil(folder)
    with pytest.raises(InputError, match=message):
        deepcross.load(folder)


def test_the_manifest_may_be_reformatted_in_transit(model, folder, rows):
    edit(folder)
    np.testing.assert_array_equal(deepcross.load(folder).predict(rows), model.predict(rows))


def test_a_file_is_not_a_model(folder):
    with pytest.raises(InputError, match="it is a file"):
        deepcross.load(folder / MANIFEST)


@pytest.mark.parametrize("name", ["place", "place/notes.txt", "place/model.json", "place/deep/notes.txt"])
def test_saving_refuses_a_place_that_holds_something_else(model, name, tmp_path):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text('{"mine": true}')
    before = contents(tmp_path)
    with pytest.raises(InputError, match="not a deepcross model"):
        model.save(tmp_path / "place")
    assert contents(tmp_path) == before


def test_saving_over_a_model_keeps_the_users_files(three_classes, folder, tmp_path):
    for name in ("notes.txt", "tensors-mine.safetensors"):
        (folder / name).write_text("mine")
    (tmp_path / "latest").symlink_to(folder)
    three_classes.save(tmp_path / "latest")
    assert list(contents(folder).values()).count(b"mine") == 2
    assert len(list(folder.iterdir())) == 4
    np.testing.assert_array_equal(deepcross.load(folder).predict(toy_log(9)), three_classes.predict(toy_log(9)))


@pytest.mark.parametrize("target", ["model", "new"])
@pytest.mark.parametrize("moves", [0, 1])
def test_a_failure_midway_changes_nothing(three_classes, folder, moves, target, tmp_path, monkeypatch):
    real, left, before = storage.move, iter(range(moves)), contents(tmp_path)

    def move(source, destination):
        if next(left, None) is None:
            raise OSError("No space left on device")
        real(source, destination)

    monkeypatch.setattr(storage, "move", move)
    with pytest.raises(OSError, match="No space"):
        three_classes.save(tmp_path / target)
    assert contents(tmp_path) == before
    assert list(tmp_path.iterdir()) == [folder]


def test_a_failed_save_of_the_same_model_keeps_its_tensors(model, folder, monkeypatch):
    def move(source, destination):
        if destination.name == MANIFEST:
            raise KeyboardInterrupt
        source.replace(destination)

    before = contents(folder)
    monkeypatch.setattr(storage, "move", move)
    with pytest.raises(KeyboardInterrupt):
        model.save(folder)
    assert contents(folder) == before


def test_what_a_killed_save_left_does_not_block_the_next(model, tmp_path):
    with scratch_beside(tmp_path / MANIFEST) as scratch:
        (scratch / "tensors").write_text("half written")
        model.save(tmp_path)
    assert deepcross.load(tmp_path).summary.history == model.summary.history


@pytest.mark.parametrize("size", [0, 5, 2000])
def test_a_model_with_a_truncated_manifest_can_be_saved_over(model, folder, rows, size):
    (folder / MANIFEST).write_bytes((folder / MANIFEST).read_bytes()[:size])
    model.save(folder)
    np.testing.assert_array_equal(deepcross.load(folder).predict(rows), model.predict(rows))
