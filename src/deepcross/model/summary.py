"""What a training run did. It is saved with the model."""

import msgspec

from deepcross.analysis import markup
from deepcross.analysis.metrics import Metrics


class Check(msgspec.Struct):
    """One point of the learning curve."""

    epoch: float
    train_loss: float
    valid_loss: float | None


class Summary(msgspec.Struct, kw_only=True):
    network: str
    rows: int
    """All the rows of the training data, those held out too."""
    validation: str
    """Where the validation rows came from."""
    crosses: list[str]
    """The combinations that are counted, given ones first."""
    batch_size: int
    precision: str
    dense_parameters: int
    table_rows: int
    history: list[Check]
    best_epoch: float
    calibrated: bool
    metrics: Metrics | None
    """On the validation rows, which chose the weights, so a little optimistic."""
    warnings: list[str]
    rows_per_second: float
    """Of the training steps alone."""
    seconds: float

    def facts(self) -> list[tuple[str, str]]:
        return [
            ("network", f"{self.network}, {self.dense_parameters:,} dense weights, {self.table_rows:,} embeddings"),
            ("trained", f"{self.rows:,} rows, weights of epoch {self.best_epoch:.2f}, {self.seconds:.1f} s"),
            ("validation", self.validation),
            ("calibrator", "kept" if self.calibrated else "none"),
            *(("warning", warning) for warning in self.warnings),
        ]

    def html_tables(self) -> list[str]:
        return [
            markup.table(("training", ""), self.facts()),
            markup.table(("on the validation rows", ""), self.metrics.listed() if self.metrics else ()),
            markup.table(("crosses",), ((cross,) for cross in self.crosses)),
        ]

    def _repr_html_(self) -> str:
        return markup.panel("Training summary", *self.html_tables())
