"""Write an ONNX model that takes raw columns"""

import sys
from argparse import ArgumentParser
from typing import TYPE_CHECKING

from deepcross.cli import display
from deepcross.cli.options import add_json

if TYPE_CHECKING:
    from deepcross.deploy.onnx import Export, Port

USAGE = "MODEL --out FILE.onnx"


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="FILE", help="the file to write, ending in .onnx")
    add_json(parser)


def run(model: str, out: str, as_json: bool = False) -> int:
    from deepcross.deploy.onnx import ExportError, export

    try:
        display.show(export(model, out), _describe, as_json)
    except ExportError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def _describe(result: "Export") -> str:
    rows = [(port.name, port.type, f"[{', '.join(map(str, port.shape))}]", _takes(port)) for port in result.inputs]
    lines = [display.table([("input", "type", "shape", "takes"), *rows]), ""]
    if encoded := [repr(port.name) for port in result.inputs if port.form == "encoded"]:
        lines.append(
            f"Not raw columns: {', '.join(encoded)}. Standard operators cannot compute these inputs (letter trigrams, "
            "hashed ids).\nGet them from the encoder: deepcross.deploy.onnx.feed(model, rows)."
        )
    if result.data:
        lines.append(f"The weights are in {result.data}. Keep it beside the model.")
    lines.append(
        f"Wrote {result.path} ({result.bytes / 1e6:,.1f} MB). On {result.checked_rows:,} made-up rows, ONNX Runtime "
        f"is within {result.largest_difference:.1e} of the model."
    )
    return "\n".join(lines)


def _takes(port: "Port") -> str:
    takes = f"{port.form} separated by {port.delimiter!r}" if port.delimiter else port.form
    return takes if port.columns == [port.name] else f"{takes}, from {' and '.join(map(repr, port.columns))}"
