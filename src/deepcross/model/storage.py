"""The model folder: a JSON manifest and safetensors files. No pickle, so loading one runs no code.

Tensor files are named after their checksums, and the manifest is renamed into place last. A reader therefore
finds the whole old model or the whole new one, whenever the writer is stopped.
"""

import hashlib
import json
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import safetensors.numpy
import safetensors.torch
from safetensors import SafetensorError

from deepcross import __version__
from deepcross.errors import InputError
from deepcross.features.base import Feature
from deepcross.features.index import KeyIndex
from deepcross.features.vocabulary import Vocabulary
from deepcross.files import PathLike, local_path, move, scratch_beside


class Format(NamedTuple):
    """What a folder holds. Checkpoints and prepared data are stored as models are."""

    noun: str
    version: int
    remedy: str = "Copy it again, or train it again."


FORMAT_VERSION = 2
MODEL = Format("model", FORMAT_VERSION)
MANIFEST = "model.json"
_TENSOR_FILE = re.compile(r"tensors-[0-9a-f]{16}\.safetensors")
_SCRATCH = re.compile(rf"\.{re.escape(MANIFEST)}\.[0-9a-f]+\.tmp")
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError, SafetensorError)
"""What a model that was cut short or edited can raise as it is opened."""

Content = TypeVar("Content")


def check_destination(path: PathLike, format: Format = MODEL) -> None:
    """Refuse a place that holds anything but a model."""
    target = local_path(path)
    if not target.exists():
        return
    # A first save into an empty folder leaves these if it is killed.
    if target.is_dir() and all(_TENSOR_FILE.fullmatch(f.name) or _SCRATCH.fullmatch(f.name) for f in target.iterdir()):
        return
    try:
        _read_manifest(target, format)
    except InputError as error:
        # A manifest that was cut short is not JSON. The tensors beside it show whose it was.
        if not (error.__cause__ and any(_TENSOR_FILE.fullmatch(file.name) for file in target.iterdir())):
            raise InputError(
                f"{path} exists and is not a deepcross {format.noun}. Choose another place, or remove it."
            ) from None


def _taken_apart(content: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The manifest's content, and the arrays that it names."""
    tensors: dict[str, np.ndarray] = {}
    vocabularies: dict[str, Any] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, Vocabulary):
            if value.name not in vocabularies:
                vocabularies[value.name] = msgspec.to_builtins(value.state(), enc_hook=describe)
            return value.name
        if isinstance(value, KeyIndex):
            return {key: describe(array) for key, array in value.state().items()}
        tensors[name := str(len(tensors))] = np.require(value, requirements="C")  # Any other order is saved wrongly.
        return {"tensor": name}

    return {"model": msgspec.to_builtins(content, enc_hook=describe), "vocabularies": vocabularies}, tensors


def dumps(content: Any) -> tuple[str, bytes]:
    """The two files of a folder, in memory and without checksums."""
    manifest, tensors = _taken_apart(content)
    return json.dumps(manifest | {"version": FORMAT_VERSION}), safetensors.numpy.save(tensors)


def loads(text: str, tensors: bytes, kind: type[Content]) -> Content:
    manifest = json.loads(text)
    _check_version(manifest, "The pickled model", MODEL)
    return _rebuild(manifest, safetensors.numpy.load(tensors), kind)


def write(content: Any, path: PathLike, format: Format = MODEL) -> None:
    check_destination(path, format)
    target = Path(path).resolve()
    for left in target.glob(f".{MANIFEST}.*.tmp"):  # By a save that was killed, since none takes an hour.
        if time.time() - left.stat().st_mtime > 3600:
            shutil.rmtree(left, ignore_errors=True)
    described, tensors = _taken_apart(content)
    manifest = {"format": f"deepcross-{format.noun}", "version": format.version, "written_by": __version__} | described
    # Inside an existing folder, since that may be a mount point or have a parent that is not writable.
    with scratch_beside(target / MANIFEST if target.exists() else target) as scratch:
        staged = scratch / "tensors"
        try:
            safetensors.numpy.save_file(tensors, staged)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error
        digest = digest_of(staged)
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
            with suppress(PermissionError):  # Windows keeps a file that is mapped. A later save removes it.
                file.unlink()


def read(path: PathLike, kind: type[Content], format: Format = MODEL, mmap: bool = False) -> Content:
    """With `mmap`, the arrays are views of the tensor file. Writing to one changes only this process's copy."""
    folder = Path(path)
    manifest = _read_manifest(folder, format)
    _check_version(manifest, path, format)
    try:
        if manifest.pop("sha256", None) != _checksum(manifest):
            raise ValueError(f"{MANIFEST} was changed")
        file = folder / Path(manifest["tensors"]["file"]).name
        if not file.is_file():
            raise ValueError(f"{file.name} is missing")
        if digest_of(file) != manifest["tensors"]["sha256"]:
            raise ValueError(f"{file.name} does not match its checksum")
        if mmap:
            return _rebuild(manifest, {name: t.numpy() for name, t in safetensors.torch.load_file(file).items()}, kind)
        return _rebuild(manifest, safetensors.numpy.load_file(file), kind)
    except DAMAGE as error:
        raise damaged(path, error, format) from error


def size(path: PathLike) -> int:
    """The bytes of a model's own files."""
    return sum(f.stat().st_size for f in Path(path).iterdir() if f.name == MANIFEST or _TENSOR_FILE.fullmatch(f.name))


def _check_version(manifest: dict[str, Any], name: object, format: Format) -> None:
    if isinstance(version := manifest.get("version"), int) and version > format.version:
        raise InputError(
            f"{name} has {format.noun} format {version}, and this deepcross reads up to {format.version}. "
            "Upgrade deepcross."
        )


def damaged(path: PathLike, reason: object, format: Format = MODEL) -> InputError:
    reason = f"{reason} is missing" if isinstance(reason, KeyError) else str(reason).rstrip(".")
    return InputError(f"The {format.noun} {path} is damaged: {reason}. {format.remedy}")


def _rebuild(manifest: dict[str, Any], tensors: dict[str, np.ndarray], kind: type[Content]) -> Content:
    def loaded(value: Any) -> Any:
        return tensors[value["tensor"]] if isinstance(value, dict) else value

    vocabularies = {
        name: Vocabulary.restore(**{key: loaded(value) for key, value in state.items()})
        for name, state in manifest["vocabularies"].items()
    }

    if any(name != vocabulary.name for name, vocabulary in vocabularies.items()):
        raise ValueError("a vocabulary has two names")

    def restore(wanted: type, value: Any) -> Any:
        if wanted is Vocabulary:
            return vocabularies[value]
        if wanted is KeyIndex:
            parts = {"keys": value} if "tensor" in value else value  # Format 1 stored only the keys.
            return KeyIndex.restore(**{key: loaded(part) for key, part in parts.items()})
        return loaded(value)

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
    except (OSError, ValueError, RecursionError) as error:
        raise damaged(folder, f"{MANIFEST} cannot be read ({error})", format) from error
    if not isinstance(manifest, dict) or manifest.get("format") != f"deepcross-{format.noun}":
        raise InputError(f"{folder} is not a {format.noun}: its {MANIFEST} was not written by deepcross for one.")
    return manifest


def digest_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _checksum(manifest: dict[str, Any]) -> str:
    """Of the content, so that line endings and indentation may change in transit."""
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
