"""The bodies of `/predict` and `/rank`."""

import math
from collections.abc import Callable, Collection
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import msgspec

from deepcross.data.batch import fold_name
from deepcross.deploy.server.http import JSON, Headers, Refusal, Reply, decode, encode
from deepcross.deploy.server.options import Options
from deepcross.deploy.server.served import Contract
from deepcross.kernels import Doubles
from deepcross.model.results import Ranking

Row = dict[str, Any]
Cell = TypeVar("Cell")
_Scalar = str | int | float | bool | None
_Flat = _Scalar | list[_Scalar]
_CONTEXT_FACTOR = 8
"""Written out in every row, the context may come to this many times the limit on the body."""


class Job(NamedTuple):
    rows: list[Row]
    context: Row | None
    render: Callable[[Doubles], Reply]


class _Predict(msgspec.Struct, Generic[Cell], forbid_unknown_fields=True):
    rows: list[dict[str, Cell]]
    context: dict[str, Cell] | None = None


class _Rank(_Predict[Cell], rename={"rows": "candidates"}):
    rows: list[dict[str, Cell]]
    top: Annotated[int, msgspec.Meta(ge=1)] | None = None


Request = TypeVar("Request", bound=_Predict[Any])
_STRICT: dict[type, Callable[[bytes], Any]] = {
    _Predict: msgspec.json.Decoder(_Predict[_Flat]).decode,
    _Rank: msgspec.json.Decoder(_Rank[_Flat]).decode,
}


class JsonRoutes:
    def __init__(self, contract: Contract, options: Options) -> None:
        self._options = options
        self._columns = set(map(fold_name, contract.roles))
        self._classes = {"classes": contract.classes} if contract.several_classes else {}

    def predict(self, body: bytes, headers: Headers) -> Job:
        request = self._read(body, _Predict)
        return Job(request.rows, request.context, self._probabilities)

    def rank(self, body: bytes, headers: Headers) -> Job:
        request = self._read(body, _Rank)

        def render(probability: Doubles) -> Reply:
            order, best = Ranking.of(probability, request.top)
            return encode({"indices": order.tolist(), "probabilities": best.tolist()}), JSON

        return Job(request.rows, request.context, render)

    def _probabilities(self, probability: Doubles) -> Reply:
        return encode({"probabilities": probability.tolist(), **self._classes}), JSON

    def _read(self, body: bytes, shape: type[Request]) -> Request:
        """Strict JSON with flat cells is checked as it is decoded. Any other body is gone through cell by cell."""
        request: Request
        try:
            request, checked = _STRICT[shape](body), True
        except (ValueError, msgspec.DecodeError):
            request, checked = decode(body, shape), False
        count, context = len(request.rows), request.context
        check_count(count, self._options)
        if not checked:
            _tidy_row(context or {}, "The context", self._columns)
            for number, row in enumerate(request.rows, 1):
                _tidy_row(row, f"The request, row {number}", self._columns)
        if context and len(encode(context)) * count > _CONTEXT_FACTOR * self._options.max_body_bytes:
            raise Refusal(413, f"The context is too long for {count:,} rows. Send fewer, or raise --max-body-bytes.")
        return request


def check_count(rows: int, options: Options) -> None:
    if rows > options.max_rows:
        raise Refusal(
            413, f"{rows:,} rows are over the limit of {options.max_rows:,}. Send fewer, or raise --max-rows."
        )


def _tidy_row(row: Row, place: str, columns: Collection[str]) -> None:
    for column in list(row):
        if fold_name(column) not in columns:
            del row[column]
            continue
        try:
            cell = row[column]
            row[column] = list(map(scalar, cell)) if isinstance(cell, list) else scalar(cell)
        except ValueError as error:
            raise Refusal(400, f"{place}, column {column!r}: {error}") from None


def scalar(value: Any) -> Any:
    """One value as the model takes it."""
    if isinstance(value, dict | list):
        raise ValueError("a cell holds a string, a number, a boolean, null, or a flat list of those.")
    try:
        if isinstance(value, str):
            value.encode()
        elif isinstance(value, bytes):
            return value.decode()
    except UnicodeError:
        raise ValueError("the text is not valid UTF-8.") from None
    return None if isinstance(value, float) and math.isnan(value) else value
