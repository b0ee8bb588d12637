"""The settings: one typed structure behind TOML files, command-line flags and Python keywords.

Keys are unique across sections, so a flag or a keyword needs no section. `None` means that the value
follows from the data or from the network.
"""

import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta

from deepcross.errors import InputError, redacted, suggest

Count = Annotated[int, Meta(ge=1, le=2**30)]
Width = Annotated[int, Meta(ge=1, le=2**16)]
Natural = Annotated[int, Meta(ge=0, le=2**32)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
NonNegative = Annotated[float, Meta(ge=0, le=1e9)]
Share = Annotated[float, Meta(gt=0, le=1)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
Names = tuple[str, ...]


def about(description: str) -> Meta:
    return Meta(description=description)


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Reading(Section, frozen=True):
    """How files are read"""

    separator: Annotated[str | None, about("the character between cells, or 'tab'; found if not given")] = None
    encoding: Annotated[str, about("the text encoding")] = "utf-8"
    columns: Annotated[Names, about("the column names of a file without a header")] = ()
    format: Annotated[Literal["criteo"] | None, about("Criteo's own files, which have no header")] = None
    decimal: Annotated[Literal[".", ","] | None, about("the decimal mark, if a file leaves it open")] = None
    date_order: Annotated[Literal["dmy", "mdy"] | None, about("how to read 01/02/2024, if a file leaves it open")] = (
        None
    )
    on_bad_rows: Annotated[Literal["stop", "skip"], about("stop at the first bad row, or skip them all")] = "stop"
    bad_rows: Annotated[str | None, about("the new file for skipped rows; bad-rows.jsonl if not given")] = None


class Target(Section, frozen=True):
    """The label and the rows' weights"""

    label: Annotated[str | None, about("the column to predict")] = None
    positive: Annotated[str | None, about("which of the label's two values is a click")] = None
    classes: Annotated[Names, about("the label's values, if it has more than two; found if not given")] = ()
    weight: Annotated[str | None, about("a column of row weights")] = None
    impressions: Annotated[str | None, about("a column of impressions; the label then counts clicks")] = None
    negative_rate: Annotated[Share, about("the share of its negatives that the log kept")] = 1.0
    downsample: Annotated[Share, about("train the network on this share of the negatives")] = 1.0


class Roles(Section, frozen=True):
    """Column roles, which override the inferred ones"""

    category: Annotated[Names, about("ids and categories")] = ()
    number: Annotated[Names, about("quantities")] = ()
    tags: Annotated[Names, about("sets of values, as lists or delimited text")] = ()
    text: Annotated[Names, about("free text")] = ()
    time: Annotated[Names, about("dates and times")] = ()
    vector: Annotated[Names, about("lists of numbers of one length")] = ()
    ignore: Annotated[Names, about("columns to leave out")] = ()


class Features(Section, frozen=True):
    """How columns become the network's input"""

    counts: Annotated[bool, about("add each value's impressions and smoothed click rate")] = True
    crosses: Annotated[Names, about("combinations to count, such as 'user*campaign'")] = ()
    max_crosses: Annotated[Natural, about("the most combinations that the search may add")] = 24
    count_memory_mb: Annotated[Positive, about("the cap on the crosses' count tables")] = 256.0
    match: Annotated[bool, about("add the overlap between text columns")] = True
    numbers: Annotated[
        Literal["auto", "piecewise", "log", "raw"],
        about("'auto' is piecewise-linear, and also a category if values repeat"),
    ] = "auto"
    min_count: Annotated[Count | None, about("the rows that a value needs for its own embedding")] = None
    max_values: Annotated[Count, about("the most embeddings in a column")] = 1_000_000
    cap_by: Annotated[Literal["frequency", "clicks"], about("which values stay within that cap")] = "frequency"
    max_tracked: Annotated[Count, about("the most distinct values remembered in a column")] = 4_000_000
    hash: Annotated[Names, about("categories or tags to hash instead of keeping a vocabulary")] = ()
    hash_buckets: Annotated[Count, about("the buckets of each hashed column")] = 262_144
    share: Annotated[Names, about("columns with one table, such as 'item+last_item'")] = ()
    pretrained: Annotated[Names, about("embeddings to start from, such as 'item=vectors.parquet'")] = ()
    freeze: Annotated[Names, about("pretrained columns whose given vectors do not learn")] = ()


class Network(Section, frozen=True):
    """The network"""

    name: Annotated[
        str | None, about("dcn, dcn-v2, deep-crossing, gdcn, fcn, mlp or logistic; by default a small low-rank dcn-v2")
    ] = None
    embedding_dim: Annotated[Width | Literal["fourth-root"] | None, about("the embeddings' width")] = None
    embedding: Annotated[
        Literal["lookup", "relu"],
        about("'relu' embeds wide features as Deep Crossing does and stacks the rest"),
    ] = "lookup"
    hidden: Annotated[tuple[Width, ...] | None, about("the widths of the deep tower")] = None
    dropout: Annotated[Fraction | None, about("the dropout rate")] = None
    cross_layers: Annotated[Natural | None, about("the number of cross layers")] = None
    cross_init: Annotated[Literal["small", "normal"] | None, about("dcn: how cross layers start")] = None
    batch_norm: Annotated[Literal["none", "deep", "both"] | None, about("the towers with batch norm")] = None
    batch_norm_affine: Annotated[bool | None, about("dcn: batch norm learns a scale and shift")] = None
    structure: Annotated[Literal["parallel", "stacked"] | None, about("how the two towers join")] = None
    rank: Annotated[Width | None, about("dcn-v2: the rank of the cross layers")] = None
    experts: Annotated[Count | None, about("dcn-v2: low-rank experts in each cross layer")] = None
    exponential_layers: Annotated[Natural | None, about("fcn: layers of the exponential branch")] = None
    residual_units: Annotated[tuple[Width, ...] | None, about("deep-crossing: the units' inner widths")] = None
    inner_relu: Annotated[bool | None, about("deep-crossing: a ReLU before each addition")] = None

    def options(self) -> dict[str, Any]:
        """The given keys that go to the network's constructor. The others shape its input."""
        values = msgspec.structs.asdict(self)
        del values["name"], values["embedding_dim"], values["embedding"]
        return {key: value for key, value in values.items() if value is not None}


class Training(Section, frozen=True):
    """Training"""

    epochs: Annotated[Count | None, about("the most passes over the rows")] = None
    batch_size: Annotated[Count | None, about("rows in a step")] = None
    seed: Annotated[Natural, about("the seed of every random choice")] = 0
    device: Annotated[str, about("cpu, cuda or cuda:N")] = "cpu"
    precision: Annotated[
        Literal["auto", "float32", "bfloat16"], about("'auto' is bfloat16 where the hardware has it")
    ] = "auto"
    learning_rate: Annotated[Positive | None, about("Adam's rate for the dense weights")] = None
    weight_decay: Annotated[NonNegative, about("plain L2 on the dense weights and the rows touched")] = 0.0
    clip_norm: Annotated[Positive | None, about("clip the dense gradient to this norm")] = None
    row_optimizer: Annotated[Literal["adagrad", "adam"], about("row-wise Adagrad or lazy Adam")] = "adagrad"
    row_learning_rate: Annotated[Positive | None, about("the rate for embedding rows")] = None
    row_l2: Annotated[NonNegative, about("L2 on a row, divided by its value's frequency")] = 3.0
    row_gradient: Annotated[Literal["sum", "mean"], about("how a row's uses in a batch combine")] = "sum"
    input_dropout: Annotated[Fraction, about("dropout on the stacked input, reached over ten epochs")] = 0.1
    weight_averaging: Annotated[bool, about("keep a moving average of the weights")] = True
    early_stopping: Annotated[bool, about("validate within the epoch, stop early, keep the best")] = True
    calibrate: Annotated[bool, about("fit a calibrator, and keep it if it helps")] = True
    holdout: Annotated[Fraction | None, about("the share held out when no validation data is given")] = None
    split_by: Annotated[str | None, about("the time column to hold out by, or 'random'")] = None


class Settings(Section, frozen=True):
    reading: Reading = Reading()
    target: Target = Target()
    roles: Roles = Roles()
    features: Features = Features()
    network: Network = Network()
    training: Training = Training()


class Key(msgspec.Struct, frozen=True):
    section: str
    field: str
    type: Any
    description: str
    default: Any

    @property
    def is_list(self) -> bool:
        return any(get_origin(option) is tuple for option in (self.type, *get_args(self.type)))


def _describe(section: str, field: msgspec.structs.FieldInfo) -> Key:
    *_, meta = parts = get_args(field.type)
    bare = Annotated[parts[:-1]] if len(parts) > 2 else parts[0]
    return Key(section, field.name, bare, meta.description, field.default)


SECTIONS: dict[str, type[Section]] = {field.name: field.type for field in msgspec.structs.fields(Settings)}
# `name` means nothing outside its section, so the flag and the keyword are `network`.
KEYS = {
    "network" if field.name == "name" else field.name: _describe(section, field)
    for section, kind in SECTIONS.items()
    for field in msgspec.structs.fields(kind)
}

Config = Settings | str | os.PathLike[str] | Mapping[str, Any] | None


def resolve(config: Config = None, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Settings from a TOML file or a mapping of sections, with flat `overrides` on top."""
    sections: dict[str, dict[str, Any]] = {section: {} for section in SECTIONS}
    place = f"{config}: " if isinstance(config, str | os.PathLike) else ""
    for section, values in _sections(config).items():
        if section not in SECTIONS:
            raise InputError(f"{place}{section!r} is not a section. {_advice(section, SECTIONS)}")
        if not isinstance(values, Mapping):
            keys_of = ", ".join(SECTIONS[section].__struct_fields__[:3])
            raise InputError(f"{place}[{section}] is a section, not a key. It holds keys such as {keys_of}.")
        keys = {key.field: key for key in KEYS.values() if key.section == section}
        for name, value in values.items():
            if name not in keys:
                raise InputError(f"{place}[{section}] has no key {name!r}. {_advice(name, keys)}")
            sections[section][name] = _checked(f"{place}[{section}] {name}", keys[name], value)
    for name, value in (overrides or {}).items():
        if name not in KEYS:
            raise InputError(f"There is no setting {name!r}. {suggest(name, KEYS)}")
        if value is not None:
            sections[KEYS[name].section][KEYS[name].field] = _checked(name, KEYS[name], value)
    settings = msgspec.convert(sections, Settings)
    _check_combinations(settings)
    return settings


def _sections(config: Config) -> Mapping[str, Any]:
    if isinstance(config, Settings):
        return dict(msgspec.to_builtins(config))
    if config is None or isinstance(config, Mapping):
        return config or {}
    try:
        return tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{config}: cannot read the settings as TOML: {error}") from error


def _advice(name: str, known: Mapping[str, Any]) -> str:
    return f"It is a key of [{KEYS[name].section}]." if name in KEYS else suggest(name, known)


def _checked(place: str, key: Key, value: Any) -> Any:
    """`value` as the key's type. Text, as flags give it, stands for numbers and comma-separated lists."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if key.field == "pretrained" and redacted(str(value)) != str(value):  # A model keeps its settings.
        raise InputError(f"{place} cannot hold a URI's credentials or options. Give them in the environment.")
    if key.is_list and isinstance(value, str | int):
        value = [item.strip() for item in str(value).split(",") if item.strip()]
    elif isinstance(value, str) and str not in (key.type, *get_args(key.type)):
        value = _number(value)
    if key.field == "positive" and value is not None:
        value = str(value)
    elif key.field == "classes" and isinstance(value, list | tuple):
        value = [str(item) for item in value]
    try:
        return msgspec.convert(value, key.type, strict=False)
    except msgspec.ValidationError as error:
        options = [str(word) for word in choices(key.type)]
        advice = f" {suggest(str(value), options)}" if options else ""
        rule = str(error).replace("`", "").replace(" | null", "")
        raise InputError(f"{place} cannot be {value!r} ({rule}).{advice}") from error


def _number(text: str) -> int | float | str:
    """A number as Python reads it, which allows .5 and 1_000, or else the text."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def choices(annotation: Any) -> list[Any]:
    """The literal values that a key's type allows."""
    options = (annotation, *get_args(annotation))
    return [word for option in options if get_origin(option) is Literal for word in get_args(option)]


def _check_combinations(settings: Settings) -> None:
    target, features, usual = settings.target, settings.features, Features()
    conflicts = {
        "crosses are counted, so they need counts = true": features.crosses and not features.counts,
        "format names the columns itself, so leave out columns": (settings.reading.format and settings.reading.columns),
        "with impressions the label is a click count, so leave out positive, classes and downsample": (
            target.impressions and (target.positive or target.classes or target.downsample < 1)
        ),
        "positive is for two classes and classes for more, so give one of them": (target.positive and target.classes),
        "classes needs two or more different values": (
            target.classes and len({name.casefold() for name in target.classes}) < max(len(target.classes), 2)
        ),
        "max_crosses and count_memory_mb need counts = true": not features.counts
        and (features.max_crosses not in (0, usual.max_crosses) or features.count_memory_mb != usual.count_memory_mb),
        "bad_rows needs on_bad_rows = 'skip'": settings.reading.bad_rows and settings.reading.on_bad_rows != "skip",
        "hash_buckets needs columns to hash": not features.hash and features.hash_buckets != usual.hash_buckets,
        "split_by needs a holdout above 0": settings.training.split_by and settings.training.holdout == 0,
        "max_tracked cannot be below max_values": features.max_tracked < features.max_values,
    }
    for message, conflict in conflicts.items():
        if conflict:
            raise InputError(f"The settings conflict: {message}.")
