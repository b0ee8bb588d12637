"""The report, the notebook displays, and what the three commands do with bad input."""

import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from helpers import quick_train, toy_log
from sklearn.metrics import log_loss, roc_auc_score

import deepcross
from deepcross.cli import main

SCRIPT, CHINESE, DOLLARS = "<script>alert(1)</script>", "广告位置", r"$\frac{$ & _x$"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text, self.drawn, self._tag = [], [], [], [], None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self._tag = tag
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        (self.drawn if self._tag == "text" else self.text).append(data.strip())


@pytest.fixture(scope="module")
def odd():
    log = toy_log(1200).rename(columns={"user": SCRIPT, "ad": CHINESE, "price": DOLLARS, "click": "<b>点击"})
    log[CHINESE] = log[CHINESE].replace({"a0": "<img src=x onerror=alert(1)>", "a1": "首页"})
    model = quick_train(log[:600], label="<b>点击", epochs=2, crosses=[f"{SCRIPT}*{CHINESE}"])
    log.loc[::10, SCRIPT] = "new"
    return model, log[600:]


@pytest.fixture(scope="module")
def written(odd, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    return deepcross.report(*odd, path), path.read_text(encoding="utf-8")


def test_the_figures_are_right(odd, written):
    (model, log), (result, html) = odd, written
    label, probability = log["<b>点击"], model.predict(log)
    assert result.evaluation == model.evaluate(log)
    assert result.constant["log_loss"] == pytest.approx(log_loss(label, np.full(len(log), label.mean())))
    for found, rows in (
        (result.novelty[SCRIPT]["unseen"], log[SCRIPT] == "new"),
        (result.segments[CHINESE]["首页"], log[CHINESE] == "首页"),
    ):
        assert (found.rows, found.auc) == (rows.sum(), pytest.approx(roc_auc_score(label[rows], probability[rows])))
        assert f"{found.auc:.4f}" in html
    assert result.intervals["auc"].span() in html
    assert json.loads(json.dumps(result.to_dict()))["intervals"]["auc"]["value"] == result.evaluation.auc
    assert sum(metrics.rows for metrics in result.segments[DOLLARS].values()) == len(log)
    assert result.drift[0].column == SCRIPT and "has drifted since training" in html


def test_the_page_stands_alone_and_names_stay_text(written):
    _, html = written
    page = Page(html)
    assert page.tags.count("svg") == 7 and len(html) < 500_000
    assert not {"script", "img", "b", "link", "iframe"} & set(page.tags)
    assert all(value.startswith("#") for name, value in page.attributes if name.endswith(("href", "src")))
    assert not re.search(r"https?:|@import|url\((?!#)", html)
    ids = [value for name, value in page.attributes if name == "id"]
    assert len(set(ids)) == len(ids)
    assert {SCRIPT, CHINESE, DOLLARS, "首页", "<img src=x onerror=alert(1)>"} <= set(page.text)
    assert {CHINESE, DOLLARS, SCRIPT[:19] + "…"} <= set(page.drawn)


def test_results_display_in_a_notebook(odd, written):
    model, log = odd
    results = [
        (model, SCRIPT),
        (model.summary, f"{SCRIPT}*{CHINESE}"),
        (model.summary.metrics, f"{model.summary.metrics.auc:.4f}"),
        (model.evaluate(log, by=CHINESE, group=SCRIPT), "<img src=x onerror=alert(1)>"),
        (model.explain(log[:5]), DOLLARS),
        (written[0].explanation, SCRIPT),
        (written[0], written[0].intervals["auc"].span()),
        (deepcross.compare(model, model, log), "unclear"),
    ]
    for result, expected in results:
        page = Page(result._repr_html_())
        assert expected in page.text and "table" in page.tags and not {"script", "img", "b"} & set(page.tags)


def test_several_classes(kinds, kinds_model, tmp_path):
    result = deepcross.report(kinds_model, kinds, tmp_path / "report.html", sample=200, by="ad")
    assert (result.sample_rows, result.evaluation.rows, len(result.evaluation.segments)) == (200, 1500, 6)
    assert result.constant["accuracy"] == pytest.approx(kinds["click"].value_counts().max() / 1500)
    assert {"skip", "view", "buy"} <= set(Page((tmp_path / "report.html").read_text(encoding="utf-8")).drawn)


@pytest.fixture
def folder(toy_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_model.save("model")
    return tmp_path


def test_the_command_on_one_row(folder, capsys):
    toy_log(1).to_csv("test.csv", index=False)
    assert main(["report", "model", "test.csv", "--out", "report.html", "--group", "user", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["intervals"]["log_loss"]["low"] is None
    assert "AUC is undefined" in (folder / "report.html").read_text(encoding="utf-8")


def test_the_report_replaces_no_input(folder):
    toy_log(9).to_csv("test.html", index=False)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    for out in ("test.html", "model/model.json", "model"):
        assert main(["report", "model", "test.html", "--out", out]) == 2
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    "spoil",
    [
        lambda log: log.assign(price=log["price"].astype(str).where(log.index != 250, "cheap")),
        lambda log: log.assign(click=log["click"].where(log.index != 250, 7)),
        lambda log: log.drop(columns="ad"),
        lambda log: log.drop(columns="click"),
        lambda log: log[:0],
    ],
    ids=["a bad number", "a bad label", "no column", "no label", "no rows"],
)
def test_bad_input_is_refused_as_evaluate_refuses_it(spoil, folder, capsys):
    spoil(toy_log(300)).to_csv("bad.csv", index=False)
    (folder / "report.html").write_text("before")
    assert main(["evaluate", "model", "bad.csv"]) == 2
    message = capsys.readouterr().err
    for command in ("explain --sample 4", "report --sample 4 --out report.html", "compare model"):
        assert main([*command.split(), "model", "bad.csv"]) == 2
        assert capsys.readouterr().err == message
    assert (folder / "report.html").read_text() == "before"
    assert {path.name for path in folder.iterdir() if "model" not in path.name} == {"bad.csv", "report.html"}
