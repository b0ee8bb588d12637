"""TOML files, flags and keywords are one set of settings."""

from pathlib import Path

import msgspec
import pytest

from deepcross import InputError
from deepcross.cli.parser import build_parser
from deepcross.config import KEYS, SECTIONS, Settings, resolve

TOML = """
[target]
classes = [-1, 0, 1]

[roles]
category = ["user", "città"]

[features]
counts = false
numbers = "log"
min_count = 2

[network]
name = "dcn-v2"
embedding_dim = 16
structure = "parallel"
cross_layers = 3
hidden = [400, 400]
dropout = 0.1

[training]
epochs = 1
batch_size = 4096
early_stopping = false
weight_averaging = false
row_l2 = 0.0
"""
FLAGS = """--classes -1,0,1 --category user --category città --no-counts --numbers log --min-count 2 --network dcn-v2
--embedding-dim 16 --structure parallel --cross-layers 3 --hidden 400,400 --dropout .1 --epochs 1 --batch-size 4_096
--no-early-stopping --no-weight-averaging --row-l2 0"""


def test_toml_flags_and_keywords_agree(tmp_path):
    (tmp_path / "a.toml").write_text(TOML, encoding="utf-8-sig", newline="\r\n")
    settings = resolve(tmp_path / "a.toml")
    assert (settings.network.hidden, settings.target.classes) == ((400, 400), ("-1", "0", "1"))
    flags = vars(build_parser().parse_args(["train", "log.csv", "--out", "model", *FLAGS.split()]))
    assert resolve(None, {name: value for name, value in flags.items() if name in KEYS}) == settings
    keywords = {name: getattr(getattr(settings, key.section), key.field) for name, key in KEYS.items()}
    assert resolve(None, keywords) == resolve(settings) == resolve(msgspec.to_builtins(settings)) == settings


def test_keywords_override_the_file():
    training = resolve({"training": {"epochs": 2, "seed": 5}}, {"epochs": 3, "seed": None}).training
    assert (training.epochs, training.seed) == (3, 5)
    assert resolve() == Settings()


def test_text_stays_text():
    settings = resolve(None, {"label": "1", "positive": "01", "category": "7", "hidden": 64, "separator": "\t"})
    assert (settings.target.label, settings.target.positive, settings.roles.category) == ("1", "01", ("7",))
    assert (settings.network.hidden, settings.reading.separator) == ((64,), "\t")


def test_keys_are_unique_across_sections():
    assert len(KEYS) == sum(len(section.__struct_fields__) for section in SECTIONS.values())


@pytest.mark.parametrize("path", sorted((Path(__file__).parents[1] / "examples").glob("*.toml")), ids=lambda p: p.name)
def test_examples_are_valid(path):
    assert resolve(path) != Settings()


@pytest.mark.parametrize(
    ("config", "keywords", "message"),
    [
        (None, {"epoch": 1}, "Did you mean 'epochs'"),
        ({"training": {"batch-size": 1}}, {}, "Did you mean 'batch_size'"),
        ({"trainig": {}}, {}, "Did you mean 'training'"),
        ({"network": {"epochs": 1}}, {}, r"a key of \[training\]"),
        ({"epochs": 1}, {}, r"a key of \[training\]"),
        ({"network": "dcn"}, {}, r"\[network\] is a section"),
        (None, {"numbers": "logs"}, "Did you mean 'log'"),
        (None, {"epochs": "0"}, "epochs cannot be 0.*>= 1"),
        (None, {"epochs": "2.5"}, "epochs cannot be 2.5"),
        (None, {"dropout": "nan"}, "dropout cannot be nan"),
        (None, {"hidden": "64,wide"}, "hidden cannot be"),
        (None, {"classes": "a,A,b"}, "different values"),
        (None, {"format": "criteo", "columns": "a,b"}, "leave out columns"),
        (None, {"impressions": "n", "positive": "1"}, "leave out positive"),
        ("absent.toml", {}, "absent.toml: cannot read"),
    ],
)
def test_bad_settings(config, keywords, message):
    with pytest.raises(InputError, match=message):
        resolve(config, keywords)
