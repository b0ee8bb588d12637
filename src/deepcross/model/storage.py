"""The model folder: a JSON manifest and safetensors files. No pickle, so loading one runs no code.

Tensor files are named after their checksums, and the manifest is renamed into place last. A reader therefore
finds the whole old model or the whole new one, whenever the writer is stopped.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from deepcross import __version__
from deepcross.errors import InputError
from deepcross.features.base import Feature
from deepcross.features.index import KeyIndex
from deepcross.features.vocabulary import Vocabulary
from deepcross.files import PathLike, move, scratch_beside


class Format(NamedTuple):
    """What a folder holds. Checkpoints and prepared data are stored as models are."""

    noun: str
    version: int


FORMAT_VERSION = 1
MODEL = Format("model", FORMAT_VERSION)
MANIFEST = "model.json"
_TENSOR_FILE = re.compile(r"tensors-[0-9a-f]{16}\.safetensors")
_SCRATCH = re.compile(rf"\.{re.escape(MANIFEST)}\.[0-9a-f]+\.tmp")

Content = TypeVar("Content")


def check_destination(path: PathLike, format: Format = MODEL) -> None:
    """Refuse a place that holds anything but a model."""
    target = Path(path)
    if not target.exists():
        return
    # A first save into an empty folder leaves these if it is killed.
    if target.is_dir() and all(_TENSOR_FILE.fullmatch(f.name) or _SCRATCH.fullmatch(f.name) for f in target.iterdir()):
        return
    try:
        _read_manifest(target, format)
    except InputError:
        raise InputError(
            f"{path} exists and is not a deepcross {format.noun}. Choose another place, or remove it."
        ) from None


def write(content: Any, path: PathLike, format: Format = MODEL) -> None:
    check_destination(path, format)
    target = Path(path).resolve()
    tensors: dict[str, np.ndarray] = {}
    vocabularies: dict[str, Any] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, Vocabulary):
            if value.name not in vocabularies:
                vocabularies[value.name] = msgspec.to_builtins(value.state(), enc_hook=describe)
            return value.name
        array = value.keys if isinstance(value, KeyIndex) else value
        tensors[name := str(len(tensors))] = np.require(array, requirements="C")  # Any other order is saved wrongly.
        return {"tensor": name}

    manifest = {"format": f"deepcross-{format.noun}", "version": format.version, "written_by": __version__}
    manifest |= {"model": msgspec.to_builtins(content, enc_hook=describe), "vocabularies": vocabularies}
    # Inside an existing folder, since that may be a mount point or have a parent that is not writable.
    with scratch_beside(target / MANIFEST if target.exists() else target) as scratch:
        staged = scratch / "tensors"
        try:
            safetensors.numpy.save_file(tensors, staged)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error
        digest = _digest(staged)
        name = f"tensors-{digest[:16]}.safetensors"
        manifest["tensors"] = {"file": name, "sha256": digest}
        manifest["sha256"] = _checksum(manifest)
        (scratch / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        staged.chmod((scratch / MANIFEST).stat().st_mode)
        destination = target if target.exists() else scratch / "model"
        destination.mkdir(exist_ok=True)
        is_new = not (destination / name).exists()
        try:
            move(staged, destination / name)
            move(scratch / MANIFEST, destination / MANIFEST)
        finally:
            if is_new and (scratch / MANIFEST).exists():  # No manifest will ever name these tensors.
                (destination / name).unlink(missing_ok=True)
        if destination != target:
            destination.rename(target)
    for file in target.iterdir():
        if _TENSOR_FILE.fullmatch(file.name) and file.name != name:
            file.unlink()


def read(path: PathLike, kind: type[Content], format: Format = MODEL) -> Content:
    folder = Path(path)
    manifest = _read_manifest(folder, format)
    if isinstance(version := manifest.get("version"), int) and version > format.version:
        raise InputError(
            f"{path} has {format.noun} format {version}, and this deepcross reads up to {format.version}. "
            "Upgrade deepcross."
        )
    try:
        if manifest.pop("sha256", None) != _checksum(manifest):
            raise ValueError(f"{MANIFEST} was changed")
        file = folder / Path(manifest["tensors"]["file"]).name
        if _digest(file) != manifest["tensors"]["sha256"]:
            raise ValueError(f"{file.name} does not match its checksum")
        return _rebuild(manifest, safetensors.numpy.load_file(file), kind)
    except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
        raise damaged(path, error, format) from error


def damaged(path: PathLike, reason: object, format: Format = MODEL) -> InputError:
    return InputError(f"The {format.noun} {path} is damaged: {reason}. Copy it again, or train it again.")


def _rebuild(manifest: dict[str, Any], tensors: dict[str, np.ndarray], kind: type[Content]) -> Content:
    def loaded(value: Any) -> Any:
        return tensors[value["tensor"]] if isinstance(value, dict) else value

    vocabularies = {
        name: Vocabulary.restore(**{key: loaded(value) for key, value in state.items()})
        for name, state in manifest["vocabularies"].items()
    }

    def restore(wanted: type, value: Any) -> Any:
        if wanted is Vocabulary:
            return vocabularies[value]
        return KeyIndex(loaded(value)) if wanted is KeyIndex else loaded(value)

    if "encoder" not in manifest["model"]:
        return msgspec.convert(manifest["model"], kind, dec_hook=restore)
    kinds = {feature.__name__: feature for feature in _subclasses(Feature)}
    encoder = manifest["model"]["encoder"]
    features = [msgspec.convert(feature, kinds[feature["type"]], dec_hook=restore) for feature in encoder["features"]]
    encoder["features"] = []
    content = msgspec.convert(manifest["model"], kind, dec_hook=restore)
    content.encoder.features = features  # type: ignore[attr-defined]
    return content


def _subclasses(base: type[Feature]) -> list[type[Feature]]:
    return [found for child in base.__subclasses__() for found in (child, *_subclasses(child))]


def _read_manifest(folder: Path, format: Format) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        problem = "it is a file" if folder.exists() else "there is no such folder"
        problem = f"it holds no {MANIFEST}" if folder.is_dir() else problem
        raise InputError(
            f"{folder} is not a {format.noun}: {problem}. Give the folder that `deepcross train --out` wrote."
        )
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError) as error:
        raise damaged(folder, f"{MANIFEST} cannot be read ({error})", format) from error
    if not isinstance(manifest, dict) or manifest.get("format") != f"deepcross-{format.noun}":
        raise InputError(f"{folder} is not a {format.noun}: its {MANIFEST} was not written by deepcross for one.")
    return manifest


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _checksum(manifest: dict[str, Any]) -> str:
    """Of the content, so that line endings and indentation may change in transit."""
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
