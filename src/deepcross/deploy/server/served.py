"""A model that is ready for requests, and what its clients rely on."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from deepcross.data.roles import Role
from deepcross.errors import InputError
from deepcross.model.storage import MANIFEST

if TYPE_CHECKING:
    from deepcross.model.model import Model

_EXAMPLES = {"number": 1.5, "time": "2024-01-31T12:00:00Z", "tags": ["a", "b"], "text": "some words"}


def example(role: Role) -> Any:
    """A cell that the column accepts. It is invented, since the values seen in training may be private."""
    return [0.5] * role.width if role.kind == "vector" else _EXAMPLES.get(role.kind, "a")


@dataclass(frozen=True)
class Contract:
    version: str
    roles: dict[str, Role]
    classes: list[str]

    @property
    def several_classes(self) -> bool:
        return len(self.classes) > 2

    def breach(self, new: "Contract") -> str | None:
        """Why a request that suits this model could fail, or be misread, with the new one."""
        if new.classes != self.classes:
            return f"Its classes are {new.classes}, and clients expect {self.classes}."
        for column, role in new.roles.items():
            if (old := self.roles.get(column)) is None:
                return f"It needs the column {column!r}, which clients may not send."
            takes_any_text = role.kind in ("category", "tags", "text") or role.repeats
            if not takes_any_text and _form(role) != _form(old):
                return f"It reads the column {column!r} as {_form(role)}, and clients send it as {_form(old)}."
        return None


def _form(role: Role) -> str:
    detail = role.width or role.packed
    return f"{role.kind} ({detail})" if detail else role.kind


class Served:
    def __init__(self, model: "Model", folder: Path) -> None:
        self.answer = model.answer
        roles = {role.column: role for role in model.roles}
        version = msgspec.json.decode((folder / MANIFEST).read_bytes())["sha256"][:12]
        self.contract = Contract(version, {name: roles[name] for name in model.encoder.columns}, list(model.classes))
        self._warm()

    def _warm(self) -> None:
        """Load the kernels that requests will need."""
        full = {column: example(role) for column, role in self.contract.roles.items()}
        spelled = {column: str(cell) for column, cell in full.items()}
        blank = dict.fromkeys(full)
        first = next(iter(full))
        shared = {column: cell for column, cell in full.items() if column != first}
        for rows, context in ([full], None), ([full, spelled, blank] * 100, None), ([{first: None}] * 8, shared):
            if not np.isfinite(self.answer(rows, context).probability).all():
                raise InputError("The model's scores are not numbers. Train it again.")
