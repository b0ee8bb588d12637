"""URIs, against an S3 server on loopback. The endpoint, the region and dummy credentials are always given."""

import gzip
import traceback
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from deepcross import InputError, write
from deepcross.cli import main
from deepcross.config import Reading, resolve
from deepcross.data.cells import joined
from deepcross.data.source import Source, select
from deepcross.errors import redacted

SECRET = "dummy/pass+word"
NAMES = ["click", "user"]


def read(data, names=NAMES):
    batches = select(iter(Source(data, Reading(), names)), names)
    return [row for b in batches for row in zip(*(joined(c).to_pylist() for c in b.columns.values()), strict=True)]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    nowhere = str(tmp_path_factory.mktemp("aws") / "none")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", nowhere)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", nowhere)
        server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        patch.setenv("AWS_ENDPOINT_URL_S3", endpoint)
        patch.setenv("AWS_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        store = fs.S3FileSystem(
            access_key="dummy",
            secret_key="dummy",
            region="us-east-1",
            endpoint_override=endpoint,
            allow_bucket_creation=True,
        )
        store.create_dir("logs")
        put(store, "logs/all/day=1/part 0 [é].csv", b"click,user\n1,a\n")
        put(store, "logs/all/day=2/part-0.gz", gzip.compress(b'{"user": "b", "click": 0}\n'))
        put(store, "logs/all/_SUCCESS", b"x")
        put(store, "logs/bad.csv", b"click,user\n1,a\n0\n")
        pq.write_table(pa.table({"click": [1], "user": ["c"]}), "logs/all/day=3/part-0.parquet", filesystem=store)
        yield store, f"?endpoint_override={endpoint}&region=us-east-1"
        server.stop()


def put(store, path, content):
    with store.open_output_stream(path, compression=None) as file:
        file.write(content)


@pytest.mark.parametrize(
    ("path", "users"),
    [
        ("all", "abc"),
        ("all/", "abc"),
        ("all/day=1/part 0 [é].csv", "a"),
        ("all/day=[23]", "bc"),
        ("a?l/**/*.parquet", "c"),
        ("all/*/part-*", "bc"),
    ],
)
def test_files_folders_and_globs(store, path, users):
    assert read(f"s3://dummy:{SECRET}@logs/{path}{store[1]}", ["user"]) == [(user,) for user in users]


def test_settings_may_come_from_the_environment_and_partitions_are_columns(store):
    assert read("s3://logs/all", ["day", "click"]) == [("1", "1"), ("2", "0"), ("3", "1")]


def test_the_fingerprint_follows_the_objects_and_not_the_credentials(store):
    def fingerprint(user):
        return Source(f"s3://{user}:dummy@logs/grows{store[1]}", Reading(), NAMES).fingerprint()

    put(store[0], "logs/grows/a.csv", b"click,user\n1,a\n")
    before = fingerprint("one")
    assert before == fingerprint("two")
    put(store[0], "logs/grows/a.csv", b"click,user\n1,ab\n")
    assert before != fingerprint("one")


@pytest.mark.parametrize(
    ("path", "more", "message"),
    [
        ("logs/bad.csv", "", "s3://logs/bad.csv, row 3"),
        ("logs/no such.csv", "", "s3://logs/no such.csv: no such file"),
        ("absent/log.csv", "", "s3://absent/log.csv"),
        ("logs/all", "&token=dummy-token", "Cannot read s3://logs/all"),
    ],
)
def test_credentials_stay_out_of_errors(store, path, more, message):
    uri = f"s3://dummy:{SECRET}@{path}{store[1]}{more}"
    with pytest.raises(InputError, match=message) as caught:
        read(uri)
    assert "dummy" not in "".join(traceback.format_exception(caught.value))


def test_credentials_stay_out_of_the_log_and_the_model(store, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    put(store[0], "logs/train.csv", b"click,user\n" + b"1,a\n0,b\n" * 50 + b"1\n")
    uri = f"s3://dummy:{SECRET}@logs/train.csv{store[1]}"
    options = "--label click --epochs 1 --hidden 8 --max-crosses 0 --on-bad-rows skip --out model"
    assert main(["train", uri, uri, *options.split()]) == 0
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"s3://logs/train.csv" in written
    assert b"dummy" not in written + "".join(capsys.readouterr()).encode()
    with pytest.raises(InputError, match="credentials"):
        resolve(overrides={"pretrained": f"user={uri}"})


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("in s3://key:a/b@c@logs/x@y.csv: no", "in s3://logs/x@y.csv: no"),
        ("'s3:/key:secret@logs/x'", "'s3:/logs/x'"),
        ("abfs://logs/x?sv=1&sig=a%2F: no", "abfs://logs/x: no"),
        ("hdfs://host:8020/me@work/day=?", "hdfs://host:8020/me@work/day=?"),
    ],
)
def test_redaction(text, shown):
    assert redacted(text) == shown


def test_file_uris(tmp_path):
    (tmp_path / "é 1.csv").write_text("click,user\n1,a\n")
    for uri in ((tmp_path / "é 1.csv").as_uri(), tmp_path.as_uri(), f"{tmp_path.as_uri()}/*.csv"):
        assert read(uri) == [("1", "a")]
    assert Source(tmp_path.as_uri(), Reading(), NAMES).holds_file(tmp_path / "é 1.csv")


def test_nothing_is_written_to_a_uri(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="s3:// URI"):
        write(pa.table({"a": [1]}).to_batches(), "s3://logs/scores.csv")
    assert main(["train", "absent.csv", "--label", "click", "--out", f"s3://dummy:{SECRET}@logs/model"]) == 2
    assert "s3:// URI" in capsys.readouterr().err
    assert list(Path().iterdir()) == []
