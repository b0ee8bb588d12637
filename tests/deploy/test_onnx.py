"""An exported file scores raw cells as `model.predict` does."""

import json

import numpy as np
import onnx
import pyarrow as pa
import pytest
import torch
from helpers import quick_train, toy_log

import deepcross
import deepcross.nn
from deepcross.cli import main
from deepcross.deploy.onnx import ExportError, feed, writing
from deepcross.features import encoder
from deepcross.features.category import Category
from deepcross.features.number import Number

ROLES = {
    "category": ["user", "last_user", "flag", "new"],
    "number": ["price", "odometer"],
    "tags": ["genres", "words"],
    "time": ["shown", "hour"],
    "vector": ["taste"],
}
CROSSES = ["user*price", "user*genres*flag", "depth*shown:day", "shown:month*hour:date-hour", "words*hour:date"]


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")


def log(size, seed=0):
    """Simulated cells of every raw kind, as text. A tenth are missing, and other seeds bring unseen values."""
    random = np.random.default_rng(seed)

    def pick(values):
        return random.choice(np.array(values, object), size).tolist()

    def tags(delimiter):
        values = ["a", "b", "7", "True", "喜剧", f"t{seed}"]
        return [delimiter.join(random.choice(values, random.integers(4))) for _ in range(size)]

    users = [*map(str, range(6)), "001", "-4", "NA", "12345e67", "a b", "2" * 20, f"u{seed}"]
    moments = np.datetime64("2024-02-27") + random.integers(6 * 86400, size=size).astype("timedelta64[s]")
    columns = {
        "user": pick(users),
        "last_user": pick(users),
        "flag": pick(["True", "false"]),
        "new": [f"n{number}" for number in random.integers(400, size=size)],
        "price": [f"{value:.2f}" for value in random.lognormal(-1, 0.5, size)],
        "odometer": list(map(repr, (1e9 + random.normal(0, 50, size)).tolist())),
        "depth": pick(["0", "1", "2", "-3", "1.5", "0.25", "-0.5", "007", "1000", f"{seed}.125"]),
        "genres": tags("|"),
        "words": tags(" ") if seed else [" ".join(random.choice(["a", "b", "7"], 3)) for _ in range(size)],
        "shown": [str(moment).replace("T", " ") for moment in moments],
        "hour": [f"1410{day}{hour:02}" for day, hour in random.integers([21, 0], [23, 4], (size, 2))],
        "taste": [";".join(f"{value:.3f}" for value in row) for row in random.normal(size=(size, 3))],
    }
    for cells in columns.values():
        cells[:] = np.where(random.random(size) < 0.1, "", cells).tolist()
    return columns


def trained(classes=2, **settings):
    columns = log(600)
    columns["click"] = np.random.default_rng(1).integers(classes, size=600).astype(str).tolist()
    fixed = {"epochs": 1, "early_stopping": False, "holdout": 0, "min_count": 1, "crosses": CROSSES}
    if settings.get("counts") is False:
        del fixed["crosses"]
    return shaken(quick_train(pa.table(columns), **ROLES | fixed | settings))


def shaken(model):
    """Large embeddings, so that reading any cell wrongly moves the score."""
    for shelf in model.scorer.table.shelves:
        if shelf.trainable:
            shelf.weight.normal_(0, 0.5, generator=torch.Generator().manual_seed(0))
    return model


class Exported:
    def __init__(self, model, folder):
        self.model, self.result = model, deepcross.export(model, folder / "model.onnx")
        import onnxruntime

        self.session = onnxruntime.InferenceSession(self.result.path)

    def run(self, inputs):
        return self.session.run(["probability"], inputs)[0]

    def raw(self, columns):
        """Scores cells as a program without deepcross would give them."""
        inputs = {}
        for port in self.session.get_inputs():
            assert port.shape == ["batch"]
            if port.type == "tensor(string)":
                inputs[port.name] = np.array(columns[port.name], object)
            else:
                dtype = {"tensor(float)": np.float32, "tensor(double)": np.float64}[port.type]
                inputs[port.name] = np.array([float(cell or "nan") for cell in columns[port.name]], dtype)
        return self.run(inputs)

    def agrees(self, columns):
        expected = self.model.predict(columns)
        assert np.ptp(expected) > 0.01
        for size in (len(expected), 1, 0):
            found = self.raw({name: cells[:size] for name, cells in columns.items()})
            np.testing.assert_allclose(found, expected[:size].astype(np.float32), rtol=0, atol=1e-5, strict=True)

    def agrees_through_feed(self, data):
        np.testing.assert_allclose(self.run(feed(self.model, data)), self.model.predict(data), rtol=0, atol=1e-5)


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return Exported(trained(share=["user+last_user"], negative_rate=0.5), tmp_path_factory.mktemp("onnx"))


class Halves(torch.nn.Module):
    def __init__(self, width, outputs):
        super().__init__()
        self.first, self.second = torch.nn.Linear(width, 5), torch.nn.Linear(3, outputs)

    def forward(self, x0):
        left, right = torch.split(torch.nn.functional.gelu(self.first(x0)), 3, dim=1)
        return self.second(left * right.sum(1, keepdim=True))


@pytest.mark.parametrize(
    "settings",
    [
        {"network": "dcn", "batch_norm": "both", "numbers": "log"},
        {"network": "dcn-v2", "rank": 4, "batch_norm": "deep", "embedding_dim": "fourth-root"},
        {"network": "dcn-v2", "experts": 2, "rank": 4, "structure": "stacked", "classes": 3},
        {"network": "gdcn", "numbers": "piecewise"},
        {"network": "fcn", "hidden": None},
        {"network": "deep-crossing", "hidden": None, "residual_units": [8], "embedding": "relu", "embedding_dim": 4},
        {"network": "mlp", "numbers": "raw", "number": ["price"], "ignore": ["odometer", "depth"], "counts": False},
        {"network": "logistic", "hidden": None, "classes": 3},
        {"network": Halves, "hidden": None},
    ],
    ids=lambda settings: str(getattr(settings["network"], "__name__", settings["network"])),
)
def test_every_network_scores_raw_cells_as_predict_does(settings, tmp_path):
    Exported(trained(**settings), tmp_path).agrees(log(300, seed=1))


def test_training_values_land_on_their_knots_and_in_their_crosses(usual):
    usual.agrees(log(600))
    usual.agrees_through_feed(log(200, seed=2))
    assert {port.name: port.type for port in usual.result.inputs if port.type != "string"} == {
        "price": "float32",
        "odometer": "float64",
    }


READ = {
    "user": ["3.0", " 3", "3 ", "\t 3.0 \r\n", "-4.0", "3.00", "1", "001.0", "NA", "a b", "a  b", " ", "\u00a03", ".0"],
    "flag": ["true", "TRUE", "False", " FALSE ", "tRUE"],
    "price": ["inf", "-inf", "nan", "1e30", "-5", "0"],
    "depth": [
        *("1.0", "1.00", "+1", "1e3", "1.50", " 1.5\n", ".25", "2.", "-0", "-0.0", "-0.00", "007", "007.0", "07", "7"),
        *("NA", "null", "NaN", "-", "?", "inf", "-Infinity", "1e-300", "abc", "1.2.3", "10-20", "12ab", "9" * 30, "一"),
    ],
    "genres": [
        *("a | b", "|a||b|", "|", "7.0", "7.0|a", "true|zz", "\ta\t|\u00a0b", "['a', 'b']", '["a","7"]', "[]", "[a]"),
        *("[ 'a' , , b ]", "[a|b]", "[a", "a,b", "|".join("ab" * 40)),
    ],
    "words": ["a  b 7", " a b 7 ", "['a', 'b', '7']", "a|b"],
    "shown": [
        *("2024-02-29", "2024-02-29T10:11", "2024-02-29T23:59:59.999Z", "2024-03-01 01:00:00+05:30", "2024/3/1 7:05"),
        *("2024-02-29T22:00:00-0330", "2024-02-29 22:00:00 -03", "2024-02-28 12:00:00 UTC", " 2024-02-28\n", "NaT"),
        *("1709200000", "1709200000.5", "1709200000123", "1709200000123456", "1709200000123456789", "1969-12-31 23:59"),
        *("28.02.2024", "28/02/2024 10:00", "02/28/2024", "02-28-2024 10:00+01", "03/03/2024", "2400-02-29"),
    ],
    "hour": ["14102201.0", "2014-10-22 01:30:00", "99123123"],
    "taste": ["1; 2 ;3", "[0.5, -1, 2e-1]", "1;;3", "NA;1e50;-inf", "[]"],
}
ONLY_PREDICT_READS = {
    "user": ["3\x0b", "\t" * 100 + "3"],
    "depth": ["$1.5", "1,5", "1 000", "150%", "\u22123", "1e999", "$", "5%-9%", "\u20031"],
    "words": ["a\tb 7"],
    "shown": ["Feb 28, 2024", "2024-02-28 03:00 PM"],
    "taste": ["50%;1;2"],
}
BEYOND_FEED = {
    "depth": ["1e-320", "1" * 400],
    "genres": ["a\u2003|b"],
    "shown": ["soon", "2023-02-29", "2024-13-01", "2024-02-28 24:00", "01/02/2024", "20240228"],
    "hour": ["14103201", "141022"],
    "taste": ["1;2", "1;2;3;4", "1;x;3"],
}


def rows_with(spellings):
    """One row for each spelling, and last an ordinary row."""
    changes = [(column, cell) for column, cells in spellings.items() for cell in cells]
    columns = log(len(changes) + 1, seed=3)
    for row, (column, cell) in enumerate(changes):
        columns[column][row] = cell
    return columns


def test_each_documented_spelling_is_read_in_company_and_alone(usual):
    columns = rows_with(READ)
    usual.agrees(columns)
    alone = [usual.raw({name: [cells[at]] for name, cells in columns.items()})[0] for at in range(len(columns["user"]))]
    np.testing.assert_allclose(alone, usual.raw(columns), atol=1e-6)


@pytest.mark.parametrize("spellings", [ONLY_PREDICT_READS, BEYOND_FEED])
def test_a_cell_that_the_graph_cannot_read_makes_only_its_row_nan(usual, spellings):
    found = usual.raw(rows_with(spellings))
    assert np.isnan(found).tolist() == [True] * (len(found) - 1) + [False]


def test_feed_respells_what_only_predict_reads(usual):
    usual.agrees_through_feed(rows_with(ONLY_PREDICT_READS))
    typed = log(2) | {"user": [3.0, None], "flag": [True, False], "genres": [["a", None], []], "depth": [1.5, None]}
    usual.agrees_through_feed(typed | {"taste": [[1.0, None, 2.0], None], "shown": [1709200000, None]})
    with pytest.raises(deepcross.InputError, match=r"row 2, column 'genres'.*cannot be written as tags"):
        feed(usual.model, typed | {"genres": [["a"], ["a|b"]]})


@pytest.mark.parametrize(
    ("column", "pieces"),
    [
        ("user", [*"37.0- \t\n\x01", ".0", "\u00a0", "\uffff"]),
        ("depth", [*"0012.5-+e, $%'\t", ".0", "000", "NA", "inf", "\u2212", "\u00a0"]),
        ("genres", [*"ab7||,[]'\" \t", ".0", "\u00a0", "\u2003"]),
        ("words", [*"ab7  ,[]'\t", ".0", "\u00a0"]),
    ],
)
def test_a_random_cell_gets_the_score_of_predict_or_nan(usual, column, pieces):
    random = np.random.default_rng(0)
    cells = ["".join(random.choice(pieces, random.integers(7))) for _ in range(1500)]
    cells = [cell for cell in cells + [f"[{cell}]" for cell in cells[:700]] if ",00" not in cell]  # 1,000 is refused.
    columns = rows_with({column: cells})
    found = usual.raw(columns)
    wrong = np.abs(found - usual.model.predict(columns, decimal=".")) > 1e-5
    assert [cell for cell, differs in zip(cells, wrong, strict=False) if differs] == []
    assert np.isnan(found).mean() < 0.7


def test_dates_of_any_century_and_the_order_that_training_proved(tmp_path):
    random = np.random.default_rng(0)
    days = np.datetime64("1600-01-01") + random.integers(300_000, size=400)
    when = [f"{day.day:02}/{day.month:02}/{day.year}" for day in days.tolist()]
    columns = {"when": when, "click": random.integers(2, size=400)}
    crosses = ["when:day*when:month", "when:date*when:weekday"]
    model = quick_train(pa.table(columns), time=["when"], crosses=crosses, split_by="random", epochs=1)
    Exported(shaken(model), tmp_path).agrees({"when": [*when, "01.02.2024", "2024-01-02"]})


@pytest.mark.parametrize("columns", [["price"], ["user"]])
def test_a_single_column_without_counts(columns, tmp_path):
    data = toy_log(300)
    model = quick_train(data[[*columns, "click"]], counts=False, embedding_dim=16, epochs=1)
    Exported(shaken(model), tmp_path).agrees({name: data[name].astype(str).tolist() for name in columns})


def test_odd_column_names(tmp_path):
    data = toy_log(300)
    names = ["用户 编号", "probability", "probability_", "_0", "_7", "gathered", "batch"]
    odd = pa.table({name: data[["user", "ad"][at % 2]] for at, name in enumerate(names)} | {"click": data["click"]})
    exported = Exported(shaken(quick_train(odd, epochs=1)), tmp_path)
    names[1] = "probability__"
    assert [port.name for port in exported.session.get_inputs()] == names
    exported.agrees_through_feed(odd)


def test_text_and_hashed_columns_enter_encoded_and_the_command_says_so(tmp_path, capsys):
    ads = deepcross.simulate(500).read_all()
    model = shaken(quick_train(ads, hash=["user", "tags"], hash_buckets=64, crosses=["user*query"], epochs=1))
    model.save(tmp_path / "model")
    assert main(["export", str(tmp_path / "model"), "--out", str(tmp_path / "ads.onnx")]) == 0
    (notice,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("Not raw"))
    assert [f"'{name}'" in notice for name in ("user", "tags", "query", "campaign")] == [True, True, True, False]

    exported = Exported(model, tmp_path)
    exported.agrees_through_feed(deepcross.simulate(20_000, seed=1).read_all())  # More than one piece.
    exported.agrees_through_feed([dict.fromkeys(ads.column_names)])
    exported.agrees_through_feed([])
    described = json.loads(exported.session.get_modelmeta().custom_metadata_map["deepcross.inputs"])
    assert [(port["name"], port["shape"]) for port in described] == [
        (port.name, port.shape) for port in exported.session.get_inputs()
    ]


def test_an_unknown_kind_of_feature_enters_encoded(tmp_path, monkeypatch):
    class Initial(Category, kw_only=True):
        def values(self, batch):
            return pa.array([cell and cell[:2] for cell in super().values(batch).to_pylist()], pa.string())

    class Squared(Number, kw_only=True):
        def values(self, batch, learn):
            return super().values(batch, learn) ** 2

    def initial(role, builder):
        return [Initial(name=role.column, column=role.column, vocabulary=builder.vocabulary(role))]

    def squared(role, _):
        return [Squared(name=role.column, column=role.column, scale="piecewise")]

    monkeypatch.setattr(encoder, "KINDS", encoder.KINDS | {"category": initial, "number": squared})
    exported = Exported(shaken(quick_train(toy_log(300), crosses=["user*price"], epochs=1)), tmp_path)
    assert {port.form for port in exported.result.inputs} == {"encoded"}
    exported.agrees_through_feed(toy_log(100, seed=1))


def test_a_shrunk_model_exports_and_one_that_scores_in_bfloat16_is_refused(usual, tmp_path):
    usual.model.shrink(min_count=3, tables="int8").save(tmp_path / "model")
    Exported(deepcross.load(tmp_path / "model"), tmp_path).agrees(log(600))
    with pytest.raises(deepcross.InputError, match="scores in float32"):
        deepcross.export(deepcross.load(tmp_path / "model", precision="bfloat16"), tmp_path / "model.onnx")


def test_the_file_is_standard_onnx(usual):
    onnx.checker.check_model(usual.result.path, full_check=True)
    file = onnx.load(usual.result.path)
    versions = {opset.domain: opset.version for opset in file.opset_import}
    assert (file.ir_version, versions) == (9, {"": 20, "ai.onnx.ml": 4})


def test_past_the_limit_weights_and_crosses_become_external_data(usual, tmp_path, monkeypatch):
    (tmp_path / "model.onnx.notes.data").touch()
    monkeypatch.setattr(writing, "INLINE_BYTES", 16_000)
    exported = Exported(usual.model, tmp_path)
    exported.agrees(log(600))
    onnx.checker.check_model(exported.result.path)

    def tables(path):
        nodes = onnx.load(path, load_external_data=False).graph.node
        return sum(node.ByteSize() for node in nodes if node.op_type == "LabelEncoder")

    assert tables(exported.result.path) < 20_000 < tables(usual.result.path)
    assert exported.result.data.startswith(exported.result.path)
    del exported

    monkeypatch.setattr(writing, "INLINE_BYTES", 1000)
    with pytest.raises(deepcross.InputError, match="vocabularies take"):
        deepcross.export(usual.model, tmp_path / "model.onnx")
    assert len(list(tmp_path.iterdir())) == 3
    monkeypatch.undo()
    assert deepcross.export(usual.model, tmp_path / "model.onnx").data is None
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "model.onnx.notes.data"]


def test_a_file_that_scores_differently_does_not_replace_the_old_one(tmp_path):
    @deepcross.nn.register
    class Moody(torch.nn.Linear):
        def __init__(self, width, outputs):
            super().__init__(width, outputs)

        def forward(self, x0):
            return super().forward(x0) + (1.0 if x0.abs().sum() > 0 else 0.0)  # Tracing keeps one branch.

    model = shaken(quick_train(toy_log(200)[["user", "click"]], network=Moody, hidden=None, epochs=1))
    (tmp_path / "model.onnx").write_text("old")
    with pytest.raises(ExportError, match="differ from the model's"):
        deepcross.export(model, tmp_path / "model.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("out", ["model.json", "folder.onnx"])
def test_only_an_onnx_file_is_written(out, tmp_path, capsys):
    (tmp_path / "folder.onnx").mkdir()
    assert main(["export", str(tmp_path), "--out", str(tmp_path / out)]) == 2
    assert "ends in .onnx" in capsys.readouterr().err
