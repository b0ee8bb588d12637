"""The manual's examples run, and its list of settings is the real one."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

import deepcross
from deepcross.cli import main
from deepcross.config import KEYS, resolve

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    for seed, name in enumerate(["clicks.csv", "test.csv"]):
        log = deepcross.simulate(600, seed=seed).read_all()
        log = log.append_column("zip", log["position"]).append_column("dwell_time", log["bid"])
        deepcross.write(log.to_batches(), folder / name)
    deepcross.train(folder / "clicks.csv", label="click", epochs=1, progress=False).save(folder / "model")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    for language, code in blocks(page):
        if language == "python":
            exec(code, {})
        elif language == "toml":
            resolve(tomllib.loads(code))
        for line in code.splitlines():
            if line.startswith("deepcross ") and language != "console":
                assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_setting_is_listed_with_its_description():
    listed = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| `(\w+)` \|.*\| (.*) \|$", listed, re.M))
    assert rows == {key.field: key.description for key in KEYS.values()}
