"""JSON Lines, Arrow files and pipes give the rows of the clean CSV, and limits refuse what is past them."""

import bz2
import csv
import gzip
import io
import json
import os
import random
import sys
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from deepcross import InputError, inspect, write
from deepcross.config import Reading, Target
from deepcross.data import delimited, formats, json_lines, limits
from deepcross.data.cells import joined
from deepcross.data.labels import Labels, LabelSurvey
from deepcross.data.source import Source, select

NAMES = ["click", "user"]
TABLE = pa.table({"click": [1, 0], "user": ["001", "é"]})
ROWS = [("1", "001"), ("0", "é")]
CSV = "click,user\n1,001\n0,é\n".encode()
JSON = '{"click": 1, "user": "001"}\n{"user": "é", "click": "0"}\n'.encode()


def batches(data, names=NAMES, **reading):
    return list(select(iter(Source(data, Reading(**reading), names)), names))


def read(data, names=NAMES, **reading):
    blocks = ([joined(cells).to_pylist() for cells in b.columns.values()] for b in batches(data, names, **reading))
    return [row for block in blocks for row in zip(*block, strict=True)]


def arrow(new, **options):
    sink = io.BytesIO()
    with new(sink, TABLE.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(TABLE, 1)
    return sink.getvalue()


@pytest.fixture
def save(tmp_path):
    def save(content, name="log"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


STREAMS = {
    "csv": CSV,
    "csv, bzip2": bz2.compress(CSV),
    "csv, two gzip members": gzip.compress(CSV[:14]) + gzip.compress(CSV[14:]),
    "json": JSON,
    "json, gzip": gzip.compress(JSON),
    "json, zstd": pa.compress(JSON, "zstd", asbytes=True),
    "json from Windows": b"\xef\xbb\xbf\r\n" + JSON.replace(b"\n", b"\r\n\r\n").strip(),
    "arrow stream": arrow(pa.ipc.new_stream),
    "arrow stream, gzip": gzip.compress(arrow(pa.ipc.new_stream)),
}
FILES = STREAMS | {"arrow file": arrow(pa.ipc.new_file), "feather": arrow(pa.ipc.new_file, compression="lz4")}


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_files_without_an_extension(save, content):
    assert read(save(content)) == ROWS


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize("content", STREAMS.values(), ids=STREAMS)
def test_standard_input(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Pipe(content)))
    assert read("-") == ROWS
    with pytest.raises(InputError, match="only once"):
        Source("-", Reading(), NAMES).fingerprint()


def test_what_has_its_index_at_the_end_cannot_be_piped(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Pipe(FILES["arrow file"])))
    with pytest.raises(InputError, match=r"standard input .*Save it"):
        read("-")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
@pytest.mark.parametrize(("head", "line"), [(b"click,user\n", b"1,a\n"), (b"", b'{"click":1,"user":"a"}\n')])
def test_a_pipe_gives_rows_before_it_ends(tmp_path, monkeypatch, head, line):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1 << 18)
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", 1 << 18)
    os.mkfifo(tmp_path / "pipe")
    seen, in_time = threading.Event(), []

    def feed():
        with (tmp_path / "pipe").open("wb", buffering=0) as pipe:
            pipe.write(head + line * ((2 << 20) // len(line) + 1))
            in_time.append(seen.wait(30))

    feeder = threading.Thread(target=feed, daemon=True)
    feeder.start()
    rows = select(iter(Source(tmp_path / "pipe", Reading(), NAMES)), NAMES)
    assert next(rows).columns["user"][0].as_py() == "a"
    seen.set()
    assert sum(map(len, rows)) > 1000
    feeder.join()
    assert in_time == [True]


def test_json_values_keep_their_spelling(save):
    values = ["7", '"7"', "7.0", "12345678901234567890123", "1.50", "true", "null", "NaN", '["a",1,null]', "[]"]
    path = save("".join(f'{{"id": {value}, "u": {{"a": {at}}}}}\n' for at, value in enumerate(values[:8])))
    expected = ["7", "7", "7.0", "12345678901234567890123", "1.50", "true", None, None]
    assert read(path, ["id", "u.a"]) == [(value, str(at)) for at, value in enumerate(expected)]
    [batch] = batches(save(f'{{"id": {values[8]}}}\n{{"id": []}}\n{{}}'), ["id"])
    assert batch.columns["id"].to_pylist() == [["a", "1", None], [], None]


def test_a_json_number_has_a_decimal_point_whatever_the_model_remembers(save):
    [batch] = batches(save('{"bid": 1.234}'), ["bid"], decimal=",")
    assert batch.spelling.decimal != ","


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"click": 1, "user": ', "not a JSON object"),
        (b"[1, 2]", "another kind of value"),
        (b'{"user": 1, "user": 2}', "a key twice"),
        (b'{"user": "\\ud800"}', "surrogate"),
        (b'{"user": "\xe9"}', "--encoding"),
        (b'{"user":' + b"[" * 100_000, "not a JSON object"),
    ],
    ids=range(6),
)
def test_a_bad_line_of_json_is_named(save, line, message):
    with pytest.raises(InputError, match=f"line 4: .*{message}"):
        read(save(JSON + b"\n" + line + b"\n" + JSON))


def test_a_json_key_may_come_late_or_in_another_part_but_must_come(save, monkeypatch):
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", 64)
    without = b'{"click": 0}\n' * 20
    blanks = [("0", None)] * 20
    assert read(save(without + JSON + without)) == blanks + ROWS + blanks
    assert read([save(without, "a"), save(JSON, "b"), save(without, "c")]) == blanks + ROWS + blanks
    with pytest.raises(InputError, match="no column 'user'"):
        read(save(without))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[{"click": 1}]', "one JSON array"),
        (FILES["arrow file"][:-20], "Cannot read"),
        (FILES["arrow stream"][:-20], "Cannot read"),
        (FILES["arrow stream"].replace("é".encode(), b"\xf0\xf0"), "Cannot read"),
        (gzip.compress(JSON)[:-12], "Cannot read"),
    ],
    ids=range(5),
)
def test_damaged_files(save, content, message):
    with pytest.raises(InputError, match=message):
        read(save(content))


@pytest.mark.parametrize("seed", range(24))
def test_random_rows_survive_any_form_and_any_block_boundary(save, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", rng.choice([1, 50, 300]))
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", rng.choice([1, 50, 300]))
    monkeypatch.setattr(formats, "CHUNK_BYTES", rng.choice([7, 4096]))
    names = ["click", "user", "a", "b", "c"]
    letters = 'ab0 ,;|\t"\n\r\\{é点\u2028'
    rows = [["1", *("".join(rng.choices(letters, k=rng.randint(0, 3))) or None for _ in names[1:])] for _ in range(60)]
    text, newline = io.StringIO(newline=""), rng.choice(["\n", "\r\n", "\r"])
    if seed % 3:
        quoting = csv.QUOTE_MINIMAL if newline == "\r\n" else csv.QUOTE_ALL
        writer = csv.writer(text, delimiter=rng.choice(",;|\t"), lineterminator=newline, quoting=quoting)
        writer.writerows([names, *rows])
    else:
        for row in rows:
            filled = {name: cell for name, cell in zip(names, row, strict=True) if cell}
            text.write(json.dumps(filled, ensure_ascii=seed % 2) + newline)
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "gb18030"])
    content = text.getvalue().removesuffix(rng.choice(["", newline])).encode(encoding)
    path = save(rng.choice([bytes, gzip.compress])(content))
    assert read(path, names, encoding=encoding) == list(map(tuple, rows))
    first = 2 if seed % 3 else 1
    assert [n for batch in batches(path, encoding=encoding) for n in batch.numbers] == list(range(first, first + 60))


@pytest.mark.parametrize("seed", range(40))
def test_a_file_with_random_damage_is_read_or_refused(save, seed):
    rng = random.Random(seed)
    content = bytearray([CSV * 3, JSON * 3][seed % 2])
    for _ in range(rng.randint(1, 4)):
        content[rng.randrange(len(content))] = rng.choice(b'"\n\r,{}\0\xff\\ ')
    try:
        assert len(read(save(bytes(content)))) <= len(content.splitlines())
    except InputError as error:
        assert "log" in str(error)


def test_an_encoding_that_would_garble_utf8_is_refused(save):
    assert read(save(CSV.decode().encode("latin-1")), encoding="latin-1") == ROWS
    assert read(save("click,user\n1,a\n"), encoding="latin-1") == [("1", "a")]
    for encoding in ("latin-1", "cp1252", "gbk", "utf-16"):
        with pytest.raises(InputError, match="--encoding utf-8"):
            read(save(CSV), encoding=encoding)


def test_a_doubled_column_matters_only_if_it_differs_and_is_used(save):
    path = save("click,user,x,user,x\n1,001,1,001,2\n0,é,1,é,2\n")
    assert read(path) == ROWS
    assert [role.kind for role in inspect(path, label="click", ignore="x")] == ["label", "category", "ignore"]
    with pytest.raises(InputError, match=r"two columns named 'x'.*--ignore"):
        inspect(path, label="click")


def test_kept_cells_are_not_changed_to_fit_an_earlier_part(tmp_path):
    def kept(*parts):
        write([pa.record_batch({"id": part}) for part in parts], tmp_path / "out.parquet")
        return pq.read_table(tmp_path / "out.parquet")["id"].to_pylist()

    assert kept([1], ["2"], [None]) == [1, 2, None]
    assert kept([None], ["001"], [2]) == [None, "001", "2"]
    with pytest.raises(InputError, match="'id' changes from int64 to string"):
        kept([1], ["001"])


def wide(columns):
    return {"click": [1], "user": ["a"]} | {f"c{at}": [1] for at in range(columns - 2)}


@pytest.mark.parametrize("form", ["frame", "log.csv", "log.jsonl"])
@pytest.mark.parametrize(
    ("make", "limit", "message"),
    [
        (wide, limits.MAX_COLUMNS, "over 10,000 columns"),
        (lambda size: wide(2) | {"user": ["a" * size]}, limits.MAX_CELL_BYTES, r"column 'user': .* over 1 MB"),
        (lambda size: wide(2) | {"user": [["a"] * size]}, limits.MAX_TOKENS, r"column 'user': .* over 100,000 words"),
    ],
    ids=["columns", "bytes", "tokens"],
)
def test_limits(tmp_path, form, make, limit, message):
    def data(size):
        table = pa.table(make(size))
        if form == "log.jsonl":
            (tmp_path / form).write_text(json.dumps(table.to_pylist()[0]))
        elif form == "log.csv":
            write(table.to_batches(), tmp_path / form)
        return table if form == "frame" else tmp_path / form

    assert len(read(data(limit))) == 1
    with pytest.raises(InputError, match=message):
        read(data(limit + 1))


@pytest.mark.parametrize("start", [b"", CSV + b"1,", CSV + b'1,"', JSON + b'{"user": "'])
def test_an_endless_row_is_refused_without_reading_it_all(monkeypatch, start):
    pipe = Pipe(start + b"a" * (2 * limits.MAX_ROW_BYTES))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
    with pytest.raises(InputError, match="which is the limit"):
        read("-")
    assert pipe.tell() < 1.25 * limits.MAX_ROW_BYTES


def test_long_cells_that_are_stored_once_come_in_small_batches(tmp_path):
    def table(size):
        return pa.table({"click": [1] * 1000, "user": pa.DictionaryArray.from_arrays([0] * 1000, ["a" * size])})

    pq.write_table(table(90_000), tmp_path / "log.parquet", store_schema=False)
    assert max(map(len, batches(tmp_path / "log.parquet"))) < 400
    with pytest.raises(InputError, match=r"row 1, column 'user': .* over 1 MB"):
        read(table(2 << 20))


def test_the_limit_on_classes():
    def check(classes):
        batch = batches({"click": list(range(classes)), "user": ["a"] * classes})[0]
        return LabelSurvey(Target(), Labels("click", [])).read(batch)

    assert len(check(1000).label) == 1000
    with pytest.raises(InputError, match="over 1000 values"):
        check(1001)
