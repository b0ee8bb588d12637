"""Every kind of source gives the same rows, each once, in order, and under its own number."""

import csv
import gzip
import logging
import random
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from deepcross import InputError, write
from deepcross.config import Reading
from deepcross.data import delimited
from deepcross.data.cells import joined
from deepcross.data.header import CRITEO_COLUMNS
from deepcross.data.source import Source, select

TABLE = pa.table({"click": [1, 0, 0], "user": ["001", "NA", None], "query": ["café, noir", 'a 12" tv', "two\nlines"]})
ROWS = [("1", "001", "café, noir"), ("0", "NA", 'a 12" tv'), ("0", None, "two\nlines")]


def batches(data, names=("click", "user"), **reading):
    return select(iter(Source(data, Reading(**reading), names, ["label", "click"])), names)


def read(data, names=("click", "user"), **reading):
    columns = ([joined(cells).to_pylist() for cells in b.columns.values()] for b in batches(data, names, **reading))
    return [row for block in columns for row in zip(*block, strict=True)]


@pytest.fixture
def save(tmp_path):
    def save(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.tsv.zst", "a.csv.bz2", "A.TSV.GZ", "a.parquet"])
def test_what_is_written_reads_back(tmp_path, name):
    assert write(TABLE.to_batches(2), tmp_path / name) == 3
    assert read(tmp_path / name, TABLE.column_names) == ROWS
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.zst", "a.parquet"])
def test_the_format_does_not_need_its_extension(tmp_path, name):
    write(TABLE.to_batches(), tmp_path / name)
    assert read((tmp_path / name).rename(tmp_path / "part-0"), TABLE.column_names) == ROWS


FRAMES = {
    "arrow": lambda: TABLE,
    "pandas": TABLE.to_pandas,
    "pandas with an index": lambda: TABLE.to_pandas().set_axis(["x", "y", "z"]),
    "pandas categories": lambda: TABLE.to_pandas().astype("category"),
    "pandas of mixed types": lambda: TABLE.to_pandas().assign(click=[1, "0", 0]),
    "polars": lambda: pl.from_arrow(TABLE),
    "polars categories": lambda: pl.from_arrow(TABLE).cast({"user": pl.Categorical}),
    "duckdb": lambda: duckdb.from_arrow(TABLE),
    "rows": TABLE.to_pylist,
    "rows without empty keys": lambda: [{k: v for k, v in row.items() if v is not None} for row in TABLE.to_pylist()],
    "columns": TABLE.to_pydict,
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_frames(frame):
    assert read(frame(), TABLE.column_names) == ROWS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((2, 2)), "Cannot read a ndarray"),
        (pd.Series([1, 2]), "Give a data frame"),
        (pd.DataFrame([[1, 2, 3]], columns=["click", "click", "user"]), "two columns named 'click'"),
        ({"click": 1, "user": "a"}, r"Put a single row in a list"),
        ([{}], "rows are empty"),
        ([{"click": 1, "user": "\ud800"}], "Column 'user'"),
    ],
)
def test_what_is_not_a_table_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        read(data)


FORMS = {
    "no last newline": "click,user\n1,a\n0,b",
    "CRLF and a byte-order mark": "\ufeffclick,user\r\n1,a\r\n0,b\r\n\x1a",
    "CR": "click,user\r1,a\r0,b\r",
    "semicolons": "sep=;\nclick;user\n1;a\n0;b\n",
    "bars": "user|click\na|1\nb|0\n",
    "quotes": '"click","user"\n"1","a"\n"0","b"\n',
    "spaces around quotes": '"x" , "click" , "user"\n "a, b" , "1" , "a" \n"c, "", d", "0", "b"',
    "other case and spacing": " Click , USER\n1,a\n0,b\n",
    "a title": "Clicks of March,\nclick\n\nclick,user\n1,a\n0,b\n",
    "empty rows": "\nclick,user\n1,a\n\n  \n,\n0,b\n,\n\n",
    "trailing separators in the rows": "click,user\n1,a,\n0,b,\n",
    "a trailing separator in the header": "click,user,\n1,a\n0,b\n",
    "R's row names": '"click" "user"\n"1" 1 "a"\n"2" 0 "b"\n'.replace(" ", "\t"),
    "a pandas index, and a name among the values": ",click,user,x,y\n0,1,a,click,user\n1,0,b,view,bot\n",
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_files_as_people_save_them(save, content):
    assert read(save(content)) == [("1", "a"), ("0", "b")]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "gbk"])
def test_encodings(save, encoding):
    path = save("click,user\n1,é\n".encode(encoding))
    assert read(path, encoding=encoding) == [("1", "é")]
    with pytest.raises(InputError, match="--encoding"):
        read(path)


@pytest.mark.parametrize("cell", ["red, shoe", "a|b", "1,5"])
def test_a_single_column_is_not_split(save, cell):
    assert read(save(f"query\n{cell}\n\n{cell}\n"), ["query"]) == [(cell,), (None,), (cell,)]


def test_named_columns_fit_a_file_with_or_without_its_header_and_label(save):
    how = {"columns": ("click", "user", "ad")}
    assert read(save("1,a,x\n"), **how) == read(save("click,user,ad\n1,a,x\n"), **how) == [("1", "a")]
    assert read(save("a,x\n"), ["user", "ad"], **how) == [("a", "x")]
    assert read(save("1,5;2,5\n"), ["user", "ad"], **how) == [("1,5", "2,5")]
    assert read(save("a,x|y\n"), ["user", "ad"], **how) == [("a", "x|y")]
    with pytest.raises(InputError, match="has 4 columns, but 3 are named"):
        read(save("1,1,a,x\n2,0,b,y\n"), **how)


@pytest.mark.parametrize("names", [CRITEO_COLUMNS, CRITEO_COLUMNS[1:]])
def test_criteo_files_have_no_header(save, names):
    path = save("\t".join(name.lower() + "0" for name in names) + "\n", "day.txt")
    assert read(path, ["I1", "C26"], format="criteo") == [("i10", "c260")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("click,user\n1,a,3\n0,b,4\n", "row 2: 3 cells"),
        ("click,user\n1,a\n\n \n0\n", "row 5: 1 cells"),
        ('click,user\n1,"a\n0,b\n1,c\n', "row 2, column 'user': a quote opens"),
        ('click,user\r1,"a\r0,b\r1,c\r', "row 2, column 'user': a quote opens"),
        ('click\tuser\n1\t"big\n0\t12" tv\n', "row 2, column 'user': a quote opens"),
        (b"click,user\n1,a\n0,\xe9\n", "row 3: this is not utf-8"),
        (b"click,user\n" + b"1,a\n" * 300_000 + b"0,\xe9\n", "row 300002, column 'user': this is not utf-8"),
        (gzip.compress(b"click,user\n1,a\n")[:-12], "Cannot read"),
        (b"PK\x03\x04", "zip archive or a workbook"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_rows_are_never_shifted_or_swallowed(save, content, message):
    with pytest.raises(InputError, match=message):
        read(save(content))


@pytest.mark.parametrize(("content", "level"), [("1,a\n,\n0,b\n", logging.WARNING), ("1,a\n0,b\n \n", logging.INFO)])
def test_empty_rows_are_reported(save, caplog, content, level):
    with caplog.at_level(logging.INFO, "deepcross"):
        read(save("click,user\n" + content))
    assert [(record.levelno, "passed over 1 " in record.message) for record in caplog.records] == [(level, True)]


@pytest.mark.parametrize("seed", range(8))
def test_random_cells_and_their_row_numbers_survive_block_boundaries(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 256)
    rng, path, expected = random.Random(seed), tmp_path / "log.csv", {}
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=",\t;|"[seed % 4], lineterminator=rng.choice(["\n", "\r\n"]))
        writer.writerow(["click", "user", "a", "b", "c"])
        for number in range(2, 300):
            if rng.random() < 0.1:
                writer.writerow(rng.choice([[], [" "], [""] * 5]))
                continue
            expected[number] = "".join(rng.choices('ab,;|\t"\n é点', k=rng.randint(1, 3)))
            writer.writerow([1, expected[number], "", "", "x"])
    found = list(batches(path))
    assert len(found) > 5
    assert [b.start for b in found] == np.cumsum([0, *map(len, found[:-1])]).tolist()
    assert {
        n: cell for b in found for n, cell in zip(b.numbers, b.columns["user"].to_pylist(), strict=True)
    } == expected


def test_a_huge_row_group_streams(tmp_path):
    rows = 1_000_000
    table = pa.table({"click": np.arange(rows) % 2, "user": np.arange(rows)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=rows, compression="none")
    before, peak, seen = pa.total_allocated_bytes(), 0, 0
    for batch in batches(tmp_path / "a.parquet"):
        assert batch.columns["user"][0].as_py() == seen == batch.numbers[0] - 1
        peak, seen = max(peak, pa.total_allocated_bytes() - before), seen + len(batch)
    assert seen == rows
    assert peak < table.nbytes / 2


def test_folders_and_globs(tmp_path, save):
    save("user,click\nb,0\n", "out/part-1.csv")
    save("click,user\n1,a\n", "out/part-0.csv")
    for name, content in {"_SUCCESS": "", ".part-0.csv.crc": "x", "_temporary/part-9.csv": "x", "part-2": ""}.items():
        save(content, f"out/{name}")
    out = tmp_path / "out"
    for data in (out, out / "*", tmp_path / "**/part-[01].csv", [out / "part-0.csv", str(out / "part-1.csv")]):
        assert read(data) == [("1", "a"), ("0", "b")]
    assert [batch.file for batch in batches(out)] == [0, 1]


def test_hive_partitions_are_columns_and_links_are_followed(tmp_path, save):
    save("click\n1\n", "out/user=a%2Fb/part-0.csv")
    elsewhere = save("click\n0\n", "elsewhere/part-0.csv").parent
    (tmp_path / "out/user=c").symlink_to(elsewhere)
    save("click\n0\n", "out/user=__HIVE_DEFAULT_PARTITION__/part-0.csv")
    assert read(tmp_path / "out") == [("0", ""), ("1", "a/b"), ("0", "c")]
    (tmp_path / "out/part-1.csv").symlink_to(tmp_path / "gone.csv")
    with pytest.raises(InputError, match="broken link"):
        read(tmp_path / "out")


def test_a_file_named_twice_is_read_once_with_a_warning(save, caplog):
    path = save("click,user\n1,a\n")
    assert read([path, path.parent]) == [("1", "a")]
    assert "more than once" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
@pytest.mark.parametrize(("middle", "status"), [("", 0), ("1\n", 2)])
def test_the_process_ends_cleanly_with_a_file_half_read(save, encoding, middle, status):
    """Arrow reads ahead on its own threads, which must not outlive the interpreter."""
    rows = "1,abcdefghijklmnop\n0,b\n"
    path = save("click,user\n" + rows * 15_000 + middle + rows * 200_000)
    script = (
        "import sys; from deepcross.data import delimited; from deepcross.cli import main;"
        "delimited.BLOCK_BYTES = 1 << 16; sys.exit(main())"
    )
    command = [sys.executable, "-c", script, "inspect", path, "--label", "click", "--encoding", encoding]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr.count("\n")) == (status, bool(status)), done.stderr


def test_the_process_ends_cleanly_with_a_reader_still_open(save):
    path = save("click,user\n" + "1,abcdefghijklmnop\n" * 2_000_000)
    script = (
        "import sys; from deepcross.config import Reading; from deepcross.data.source import Source;"
        "rows = iter(Source(sys.argv[1], Reading(encoding='latin-1'), ['click'])); next(rows); next(rows)"
    )
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
