"""A model as an ONNX file that takes raw columns."""

from pathlib import Path

import msgspec

from deepcross.deploy.onnx.check import ROWS, largest_difference
from deepcross.deploy.onnx.inputs import Layout, Port, feed
from deepcross.errors import InputError, require_extra
from deepcross.files import PathLike, move, scratch_beside
from deepcross.model.model import Model, opened

__all__ = ["Export", "ExportError", "Port", "export", "feed"]

TOLERANCE = 1e-5


class ExportError(RuntimeError):
    """The file did not score as the model does."""


class Export(msgspec.Struct):
    path: str
    data: str | None
    """The file of external data, which must stay beside `path`."""
    bytes: int
    inputs: list[Port]
    classes: list[str]
    checked_rows: int
    largest_difference: float


def export(model: Model | PathLike, out: PathLike) -> Export:
    """Write an ONNX file that gives the probabilities of `model.predict`.

    The file takes the place of `out` only after ONNX Runtime has scored made-up rows with it as the model does.
    """
    require_extra("onnx", "onnx", "onnxruntime")
    from deepcross.deploy.onnx.writing import data_files, write

    target = Path(out).resolve()
    if Path(out).suffix.lower() != ".onnx" or (target.exists() and not target.is_file()):
        raise InputError(f"Cannot export to {out}. Name a file that ends in .onnx.")
    model = opened(model)
    if model.scorer.in_bfloat16:
        raise InputError("An exported model scores in float32. Load the model without `precision` to export it.")
    layout = Layout(model.encoder)
    with scratch_beside(target) as folder:
        written = folder / target.name
        data = write(model, layout, written)
        if not (difference := largest_difference(model, written)) <= TOLERANCE:
            raise ExportError(
                f"In ONNX Runtime, the export's probabilities differ from the model's by up to {difference:.1e}, "
                f"and {TOLERANCE:.0e} is allowed. Nothing was written."
            )
        files = [data, written] if data else [written]
        size = sum(file.stat().st_size for file in files)
        for file in files:
            move(file, target.with_name(file.name))
    for file in data_files(target):
        if not data or file.name != data.name:
            file.unlink()
    beside = str(target.with_name(data.name)) if data else None
    return Export(str(out), beside, size, layout.ports, list(model.classes), ROWS, difference)
