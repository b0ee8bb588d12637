"""A scikit-learn classifier over `deepcross.train`."""

import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from deepcross.config import Config, Roles, resolve
from deepcross.data.batch import fold_name
from deepcross.errors import InputError, require_extra
from deepcross.kernels import Doubles
from deepcross.training.api import train

require_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils import check_array, check_consistent_length, column_or_1d  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

Columns = Sequence[str | int] | str | int | None


class DeepCrossClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A calibrated classifier of raw columns: ids, numbers, tags, text, times and vectors, with missing values.

    Each parameter but the last three is the setting of that name. `None` leaves it to `config`, and then to
    deepcross's default. The roles, from `category` to `ignore`, take column names or positions.

    Args:
        config: every other setting, as a TOML file or a mapping of sections.
        random_state: the `seed` setting, or a `RandomState` to draw it from. With `None`, fits still repeat.
        verbose: report progress on standard error.

    Attributes:
        model_: the `deepcross.Model`. An array's columns are named `x0`, `x1` and so on.
        classes_: the labels, sorted, in the order of `predict_proba`'s columns.
        n_features_in_: the number of columns.
        feature_names_in_: their names, if `X` was a frame with text for names.
    """

    def __init__(
        self,
        *,
        network: str | None = None,
        embedding_dim: int | str | None = None,
        hidden: Sequence[int] | None = None,
        cross_layers: int | None = None,
        dropout: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        row_l2: float | None = None,
        early_stopping: bool | None = None,
        holdout: float | None = None,
        counts: bool | None = None,
        max_crosses: int | None = None,
        min_count: int | None = None,
        category: Columns = None,
        number: Columns = None,
        tags: Columns = None,
        text: Columns = None,
        time: Columns = None,
        vector: Columns = None,
        ignore: Columns = None,
        device: str | None = None,
        config: Config = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.network = network
        self.embedding_dim = embedding_dim
        self.hidden = hidden
        self.cross_layers = cross_layers
        self.dropout = dropout
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.row_l2 = row_l2
        self.early_stopping = early_stopping
        self.holdout = holdout
        self.counts = counts
        self.max_crosses = max_crosses
        self.min_count = min_count
        self.category = category
        self.number = number
        self.tags = tags
        self.text = text
        self.time = time
        self.vector = vector
        self.ignore = ignore
        self.device = device
        self.config = config
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on a frame or an array.

        `X_val` and `y_val` are rows for early stopping and calibration. Without them some of `X` is held out, and
        learned from at the end.
        """
        self.__dict__.pop("model_", None)  # If this fit fails, the last one's model must not score the new columns.
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise InputError("Validation rows need both X_val and y_val.")
        X = self._checked(X, reset=True)
        label = self._unused(getattr(y, "name", None) or "label")
        weight = None if sample_weight is None and sample_weight_val is None else self._unused(f"{label}_weight")
        y = _labels(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise InputError("y has only one class. Training needs rows of at least two.")
        words = _words(self.classes_)

        def labelled(X: Any, y: NDArray[Any], weights: Any) -> Any:
            check_consistent_length(X, y)
            if not (known := np.isin(y, self.classes_)).all():
                raise InputError(f"y_val has the class {y[~known].tolist()[0]!r}, which y lacks.")
            added = {label: np.array(words, object)[np.searchsorted(self.classes_, y)]}
            return _data(X, self._names(), added | ({weight: _weights(weights, len(y))} if weight else {}))

        self.model_ = train(
            labelled(X, y, sample_weight),
            valid=None if X_val is None else labelled(self._checked(X_val), _labels(y_val), sample_weight_val),
            label=label,
            classes=words,
            weight=weight,
            **self._settings(),
        )
        return self

    def predict_proba(self, X: Any) -> Doubles:
        """`[rows, classes]`, in the order of `classes_`."""
        check_is_fitted(self)
        scores = self.model_.predict(_data(self._checked(X), self._names(), {}))
        return scores if scores.ndim == 2 else np.column_stack([1 - scores, scores])

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class of each row."""
        best = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[best])

    def _checked(self, X: Any, reset: bool = False) -> Any:
        """A frame keeps its columns' types. Anything else becomes an array."""
        is_frame = hasattr(X, "__arrow_c_stream__") and len(getattr(X, "shape", ())) == 2
        return validate_data(self, X, reset=reset, skip_check_array=is_frame, dtype=None, ensure_all_finite=False)

    def _names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{at}" for at in range(self.n_features_in_)]))

    def _unused(self, wish: object) -> str:
        name, taken = str(wish), set(map(fold_name, self._names()))
        while fold_name(name) in taken:
            name += "_"
        return name

    def _settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = self.get_params(deep=False)
        target = resolve(self.config).target
        if target.positive or target.classes or target.weight or target.impressions:
            raise InputError(
                "config cannot set positive, classes, weight or impressions here. fit takes y and sample_weight."
            )
        seed = settings.pop("random_state")
        settings["seed"] = seed.randint(2**31 - 1) if isinstance(seed, np.random.RandomState) else seed
        settings["progress"] = bool(settings.pop("verbose"))
        for role in Roles.__struct_fields__:
            if settings[role] is not None:
                settings[role] = [self._column(role, one) for one in np.atleast_1d(np.array(settings[role], object))]
        return settings

    def _column(self, role: str, column: Any) -> str:
        if isinstance(column, str):
            return column
        if isinstance(column, bool) or column not in range(self.n_features_in_):
            raise InputError(f"{role} takes names, or positions from 0 to {self.n_features_in_ - 1}, not {column!r}.")
        return self._names()[int(column)]


def _labels(y: Any) -> NDArray[Any]:
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    labels: NDArray[Any] = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
    check_classification_targets(labels)
    return labels


def _words(classes: NDArray[Any]) -> list[str]:
    """The classes as text if deepcross, which trims labels and merges their case, tells them apart. Else positions."""
    words = [str(value) for value in classes]
    distinct = len({word.casefold() for word in words if re.fullmatch(r"-?\d+|[^\W\d]\w*", word)}) == len(words)
    return words if distinct else [str(at) for at in range(len(words))]


def _weights(given: Any, rows: int) -> Doubles:
    weights = np.ones(rows) if given is None else np.asarray(given, np.float64)
    if weights.shape != (rows,):
        raise InputError(f"There must be one weight for each of the {rows:,} rows, not the shape {weights.shape}.")
    if not weights.any():
        raise InputError("The weights are all zero.")
    return weights


def _data(X: Any, names: list[str], added: dict[str, NDArray[Any]]) -> Any:
    """`X`, unchanged, as data that deepcross reads: under these names, and with more columns."""
    if isinstance(X, np.ndarray):
        return dict(zip(names, X.T, strict=True)) | added
    if hasattr(X, "iloc"):  # Arrow would refuse pandas's columns of mixed types, and make a column of its index.
        return X.set_axis(names, axis=1).reset_index(drop=True).assign(**added)
    return pa.table([*pa.table(X).columns, *added.values()], [*names, *added])
