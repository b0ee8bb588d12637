"""A model as it is stored, and the checks that it passes before a kernel sees it."""

from typing import Literal

import msgspec
import numpy as np
import torch

from deepcross.config import Settings
from deepcross.data.labels import Labels
from deepcross.data.roles import Role
from deepcross.features.encoder import Encoder
from deepcross.kernels import Floats, checked, finite
from deepcross.model.calibration import Calibration
from deepcross.model.scorer import Scorer
from deepcross.model.summary import Summary
from deepcross.model.table import Part

TableType = Literal["float32", "float16", "int8"]


class Description(msgspec.Struct, kw_only=True):
    """All of a model but its weights."""

    settings: Settings
    roles: list[Role]
    labels: Labels
    calibration: Calibration
    summary: Summary
    encoder: Encoder
    optimizer: dict[str, np.ndarray]
    """Not needed for scoring, but for training to go on. A model that was shrunk has none."""


class Stored(Description, kw_only=True):
    parts: list[Part]
    tables: dict[str, np.ndarray]
    """In int8, a row's last number is the power of two that scales the others."""
    dense: dict[str, np.ndarray]
    table_type: TableType = "float32"

    @classmethod
    def of(cls, description: Description, scorer: Scorer, table_type: TableType) -> "Stored":
        return cls(
            **msgspec.structs.asdict(description),
            parts=scorer.parts,
            tables={shelf.name: narrowed(shelf.weight.cpu().numpy(), table_type) for shelf in scorer.table.shelves},
            dense={name: tensor.cpu().numpy() for name, tensor in scorer.state_dict().items()},
            table_type=table_type,
        )

    def description(self) -> Description:
        return Description(**{name: getattr(self, name) for name in Description.__struct_fields__})

    def scorer(self) -> Scorer:
        """It shares float32 tables with this object. Raises one of `storage.DAMAGE` if anything does not fit."""
        self._check()
        tables = {name: _widened(checked(table, self.table_type, 2)) for name, table in self.tables.items()}
        for name, array in (tables | self.dense).items():
            if not finite(array) or (name.endswith("running_var") and (array < 0).any()):
                raise ValueError(f"the weights {name!r} are out of range")
        weights = {name: torch.from_numpy(table) for name, table in tables.items()}
        with torch.random.fork_rng(devices=[]):
            scorer = Scorer(self.encoder, self.parts, self.settings.network, self.labels.outputs, weights)
        scorer.load_state_dict({name: torch.from_numpy(array) for name, array in self.dense.items()})
        return scorer

    def _check(self) -> None:
        classes, calibration, network = len(self.labels.classes), self.calibration, self.settings.network
        if classes < 2 or len(calibration.intercepts) != self.labels.outputs:
            raise ValueError("the calibration does not match the classes")
        if not finite([calibration.slope, *calibration.intercepts]):
            raise ValueError("the calibration is out of range")
        if len({part.name for part in self.parts}) < len(self.parts):
            raise ValueError("two embedding tables have one name")
        self.encoder.check({part.name: part.rows for part in self.parts}, classes)
        # The network is built before its weights are compared with it, so one of any size could exhaust the memory.
        largest = max(len(self.dense), *(max(array.shape, default=0) for array in self.dense.values()))
        for name, value in network.options().items():
            if any(isinstance(size, int) and size > largest for size in np.ravel(value).tolist()):
                raise ValueError(f"the setting {name!r} does not match the weights")


def narrowed(table: Floats, table_type: TableType) -> np.ndarray:
    """Rounding a table twice changes nothing, so a model that was shrunk can be saved again."""
    if table_type != "int8":
        return table.astype(table_type, copy=False)
    exponents = np.frexp(np.abs(table).max(1, keepdims=True) / np.float32(127.5))[1].clip(-100, 100)
    return np.hstack([np.rint(np.ldexp(table, -exponents)), exponents]).astype(np.int8)


def _widened(table: np.ndarray) -> Floats:
    if table.dtype != np.int8:
        return table.astype(np.float32, copy=False)
    return np.asarray(np.ldexp(table[:, :-1], table[:, -1:].clip(-100, 100), dtype=np.float32))
