"""Encoded rows to logits: the table, the input layer and the network."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deepcross.config import Network
from deepcross.errors import InputError, suggest
from deepcross.features.encoder import Encoder
from deepcross.features.number import PIECES
from deepcross.features.rows import Rows
from deepcross.features.vocabulary import UNKNOWN
from deepcross.kernels import Floats
from deepcross.model.table import Field, Part, Table, upload
from deepcross.nn import NETWORKS
from deepcross.nn.stem import Stem

WIDE = 256
"""Deep Crossing embeds a feature of this many dimensions or more, to this many, and stacks a narrower one."""
_DEFAULT_WIDTH = 8
_ALIGNMENT = 16  # Matrix products run up to a third slower at other widths.
_SLICE = 1024
_SPREAD = 0.01


def build_network(settings: Network, blocks: Sequence[int], outputs: int) -> nn.Module:
    """The network for an input made of `blocks` of these widths."""
    if settings.name is None or settings.name not in NETWORKS:
        raise InputError(f"There is no network {settings.name!r}. {suggest(str(settings.name), NETWORKS)}")
    accepted = inspect.signature(NETWORKS[settings.name]).parameters
    options = settings.options()
    if unused := [option for option in options if option not in accepted]:
        raise InputError(f"The network {settings.name!r} has no setting {unused[0]!r}. Remove it.")
    if "fields" in accepted:
        options["fields"] = blocks
    try:
        return NETWORKS[settings.name](sum(blocks), outputs, **options)
    except ValueError as error:
        raise InputError(f"The network {settings.name!r} cannot be built: {error}") from error


def _width(settings: Network, values: int) -> int:
    if settings.embedding_dim == "fourth-root":
        return int(6 * values**0.25)
    return settings.embedding_dim or (WIDE if settings.embedding == "relu" else _DEFAULT_WIDTH)


def plan_parts(encoder: Encoder, settings: Network) -> list[Part]:
    parts = {}
    for vocabulary in (block.vocabulary for block in encoder.inputs("id", "bag") if block.vocabulary is not None):
        rows = vocabulary.table_rows
        narrow = settings.embedding == "relu" and rows < WIDE
        width = rows if narrow else _width(settings, max(vocabulary.own_rows, 1))
        parts[vocabulary.name] = Part(vocabulary.name, rows, width, narrow)
    return list(parts.values())


class Scorer(nn.Module):
    """The table is not among the parameters: it has its own optimiser, which touches only a batch's rows."""

    def __init__(
        self,
        encoder: Encoder,
        parts: Sequence[Part],
        settings: Network,
        outputs: int,
        tables: Mapping[str, Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.parts, self.outputs, self.device = list(parts), outputs, torch.device("cpu")
        self.in_bfloat16 = False
        """Whether `logits` takes its matrix products in bfloat16."""
        published = settings.embedding == "relu"
        part_of = {part.name: part for part in parts}
        looked_up = [
            (part_of[block.vocabulary.name], source, form == "bag")
            for form in ("id", "bag")
            for source, block in enumerate(encoder.inputs(form))
            if block.vocabulary is not None
        ]
        looked_up.sort(key=lambda field: field[0].one_hot)  # The stem rectifies the leading columns.
        blocks = [part.width for part, _, _ in looked_up]
        self._fields = [
            Field(part.name, source, is_bag, sum(blocks[:at])) for at, (part, source, is_bag) in enumerate(looked_up)
        ]
        self.table = Table.zeros(parts, self._fields, scale_bags=not published, stored=tables)

        width, wide = _width(settings, PIECES), []
        self.embedded_width = self._filled = sum(blocks)
        for block in encoder.inputs("floats"):
            if published and block.size >= WIDE:
                wide.append((self._filled, block.size))
            blocks.append(width if published and block.size >= WIDE else block.size)
            self._filled += block.size
        self.numbers = numbers = len(encoder.inputs("piecewise"))
        # Batch norm in the cross tower would magnify the rounding errors of constant columns.
        padding = 0 if settings.batch_norm == "both" else -(sum(blocks) + numbers * width) % _ALIGNMENT
        self.gathered_width = self._filled + padding
        blocks += [padding] * bool(padding) + [width] * numbers

        rectified = sum(part.width for part, _, _ in looked_up if published and not part.one_hot)
        self.stem = Stem(rectified, wide, width, numbers, PIECES)
        self.network = build_network(settings, blocks, outputs)

    def initialise(self) -> None:
        for shelf in self.table.shelves:
            for span in shelf.spans.values():
                part = shelf.weight[span]
                part.copy_(torch.randn(part.shape) * _SPREAD if shelf.trainable else torch.eye(*part.shape))

    def grow(self, rows: dict[str, int]) -> None:
        """Lengthen the parts. A new row starts as the unknown row, which is how its value scored until now."""
        old = self.table
        self.parts = [Part(part.name, rows[part.name], part.width, part.one_hot) for part in self.parts]
        self.table = Table.zeros(self.parts, self._fields, old.scale_bags)
        for part in self.parts:
            before, after = old.part(part.name).cpu(), self.table.part(part.name)
            after[: len(before)], after[len(before) :] = before, before[UNKNOWN]
        self.move(self.device)

    def move(self, device: torch.device | str) -> None:
        self.to(device).device = torch.device(device)
        self.table = self.table.with_weights([shelf.weight.to(device) for shelf in self.table.shelves])

    def gather(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The arguments of `stem`: the embeddings beside the floats, and the positions."""
        device = self.device
        if device.type == "cpu":
            gathered = torch.empty(rows.size, self.gathered_width)
            out = gathered.numpy()
            out[:, self.embedded_width : self._filled], out[:, self._filled :] = rows.floats, 0
        else:
            gathered = torch.zeros(rows.size, self.gathered_width, device=device)
            gathered[:, self.embedded_width : self._filled] = upload(rows.floats, device)
        self.table.gather(rows, gathered)
        return gathered, upload(rows.positions, device)

    def forward(self, gathered: Tensor, positions: Tensor) -> Any:
        return self.network(self.stem(gathered, positions))

    def logits(self, rows: Rows) -> Floats:
        """`[n, outputs]` in float32. On a CPU the rows go through in slices that fit its cache."""
        logits = np.empty((rows.size, self.outputs), np.float32)
        step = _SLICE if self.device.type == "cpu" else 8 * _SLICE
        with torch.inference_mode(), torch.autocast(self.device.type, torch.bfloat16, self.in_bfloat16):
            for start in range(0, rows.size, step):
                found = self(*self.gather(rows.slice(start, start + step)))
                logits[start : start + step] = found.float().cpu().numpy()
        return logits
