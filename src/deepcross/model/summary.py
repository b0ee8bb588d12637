"""What a training run did. It is saved with the model."""

import msgspec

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
