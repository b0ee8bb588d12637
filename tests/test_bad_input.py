"""Bad input gets a short message with the place and the remedy, status 2, and no half-written output."""

import re
import shutil
from pathlib import Path

import pytest

from deepcross.cli import main
from deepcross.data import delimited

HEADER = "click,user,bid,day\n"
ROWS = "".join(f"{at % 2},u{at % 7},{at}.5,2024-03-{at % 28 + 1:02}\n" for at in range(100))
TRAIN = "train log.csv --label click --epochs 1 --max-crosses 0 --hidden 8"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    (folder / "log.csv").write_text(HEADER + ROWS)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main([*TRAIN.split(), "--out", "model"]) == 0
    return folder


@pytest.fixture
def refused(trained, tmp_path, monkeypatch, capsys):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    (tmp_path / "scores.csv").write_text("earlier scores")
    monkeypatch.chdir(tmp_path)

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def refused(command, message):
        before = contents()
        try:
            status = main(command.split())
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert (status, out) == (2, "")
        error = err[err.index("error: ") :]
        assert re.search(message, error), error
        assert len(error) < 300
        assert "Traceback" not in err
        assert contents() == before

    return refused


@pytest.mark.parametrize("command", [f"{TRAIN} --out model", "predict model log.csv --out scores.csv"])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,u1,2.5", "log.csv, row 102: 3 cells where the header has 4. Correct the row"),
        ("1,u1,2,5,2024-03-01", "log.csv, row 102: 5 cells"),
        ("1,u1,cheap,2024-03-01", "log.csv, row 102, column 'bid': 'cheap' is not a number.*--category"),
        ("1,u1,2.5,2024-02-30", "log.csv, row 102, column 'day': '2024-02-30' is not a time. Correct"),
        ("1,u1,2.5,01/02/2024", "log.csv, row 102, column 'day': .*--date-order"),
        ('1,u1,2.5,"2024-03-01', "log.csv.* row 10[12].* quote"),
    ],
)
def test_a_bad_row_in_the_middle_of_a_file(refused, monkeypatch, command, row, message):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1024)
    Path("log.csv").write_text(f"{HEADER}{ROWS}{row}\n{ROWS}")
    refused(command, message)


@pytest.mark.parametrize("command", [f"{TRAIN} --out new", "evaluate model log.csv"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "log.csv is empty. It needs a header"),
        (HEADER, "log.csv has .*no rows"),
        (ROWS, "log.csv seems to have no header.*--columns"),
        (HEADER.replace("click", "clicks") + ROWS, "log.csv has no column 'click'. Did you mean 'clicks'"),
        (f"{HEADER[:-1]},user\n" + ROWS.replace("\n", ",x\n"), "log.csv has two columns named 'user'.*--ignore"),
        (f"{HEADER}{ROWS},u1,2.5,2024-03-01\n", "log.csv, row 102, column 'click': the label is missing. Fill"),
        (f"{HEADER}{ROWS}7,u1,2.5,2024-03-01\n", "log.csv, row 102, column 'click': '7' is not one of.*Correct"),
        (f"{HEADER}{ROWS}1,é,2.5,2024-03-01\n", "log.csv, row 102: this is not utf-8.*--encoding"),
        (f"{HEADER}{ROWS * 130}1,é", "log.csv, row 13002: this is not utf-8"),
    ],
    ids=range(9),
)
def test_a_bad_file(refused, command, content, message):
    Path("log.csv").write_text(content, encoding="latin-1")
    refused(command, message)


def test_one_class(refused):
    Path("log.csv").write_text(HEADER + ROWS.replace("1,u", "0,u"))
    refused(f"{TRAIN} --out model", "log.csv: the label 'click' is '0' in every row. Training needs")


def test_files_that_disagree(refused):
    Path("less.csv").write_text("click,user,day\n1,u1,2024-03-01\n")
    refused("predict model log.csv less.csv --out scores.csv", "less.csv has no column 'bid'")
    refused("train less.csv log.csv --label click --out new", "log.csv has a column 'bid' that less.csv lacks")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train absent.csv --label click --out new", "absent.csv: no such file"),
        ("inspect *.parquet --label click", r"\*.parquet: no such file"),
        ("train log.csv --out new", "--label"),
        ("train log.csv --label click", "required: --out"),
        (f"{TRAIN} --out new --valid absent.csv", "absent.csv: no such file"),
        (f"{TRAIN} --out new --batchsize 2", "Did you mean '--batch-size'"),
        (f"{TRAIN} --out new --network dcn2", "Did you mean 'dcn"),
        (f"{TRAIN} --out new --config log.csv", "log.csv: cannot read the settings as TOML.*line 1"),
        (f"{TRAIN} --out new --encoding klingon", "no encoding 'klingon'"),
        (f"{TRAIN} --out new --separator ::", "one ASCII character"),
        (f"{TRAIN} --out scores.csv", "scores.csv"),
        ("predict absent log.csv", "absent"),
        ("predict model log.csv --keep usr --out scores.csv", "Did you mean 'user'"),
        ("predict model log.csv --threshold 2", "between 0 and 1"),
        ("predict model log.csv --out log.csv", "also the input"),
        ("predict model log.csv --out model", "model is a folder"),
        ("predict model log.csv --out log.csv/scores.csv", "Cannot write"),
        ("simulate --rows 0 --out new.csv", "--rows"),
        ("trian", "invalid choice"),
    ],
)
def test_bad_arguments(refused, command, message):
    refused(command, message)


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
def test_a_damaged_model(refused, pattern):
    path = next(Path("model").glob(pattern))
    path.write_bytes(path.read_bytes()[:-9])
    refused("predict model log.csv --out scores.csv", "model.* damaged")
