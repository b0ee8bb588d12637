"""What an installation promises: declared dependencies, clear missing extras, no network, and a safe kernel cache."""

import ast
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import numba
import pytest
from helpers import toy_log
from numba.core.caching import InTreeCacheLocator, UserWideCacheLocator

from deepcross.kernels import kernel

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs owners and modes")

# Runs commands with some modules absent, and lists what Python's sockets were asked to do.
BARE = """
import contextlib, io, json, sys
absent, commands = json.loads(sys.argv[1])
sys.modules.update(dict.fromkeys(absent))
sockets, results = [], {}
sys.addaudithook(lambda event, _: event.startswith("socket.") and sockets.append(event))
from deepcross import *
from deepcross.cli import main
for name, command in commands.items():
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        results[name] = main(command.split()), errors.getvalue()
print(json.dumps([sockets, results]))
"""
BASE_COMMANDS = {
    "train": "train log.csv --label click --epochs 1 --hidden 8 --out model",
    "predict": "predict model log.csv --out scores.csv",
}
EXTRA_COMMANDS = {
    "serve": "serve model --port 0",
    "onnx": "export model --out model.onnx",
    "report": "report model log.csv --out report.html",
    "tune": "tune log.csv --label click --out tuned --minutes 0.1",
    "tensorboard": "train log.csv --label click --out logged --tensorboard logs",
}


def names(requirements):
    return {re.sub(r"[_.]", "-", re.match(r"[\w.-]+", line)[0].lower()) for line in requirements} - {"deepcross"}


def modules_of(distributions):
    return {module for module, owners in packages_distributions().items() if names(owners) & distributions}


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    toy_log(300).to_csv(folder / "log.csv", index=False)
    optional = names(line for lines in EXTRAS.values() for line in lines) - {"jinja2"}  # torch brings Jinja.
    # Arrow, unlike the others, does not take a module's entry of None for its absence.
    absent = modules_of(optional) - {"pandas"}
    plan = json.dumps([sorted(absent), BASE_COMMANDS | EXTRA_COMMANDS])
    done = subprocess.run([sys.executable, "-c", BARE, plan], cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_training_and_scoring_need_no_extra_and_no_network(bare):
    sockets, results = bare
    assert [results[name][0] for name in BASE_COMMANDS] == [0, 0], results
    assert set(sockets) <= {"socket.gethostname"}


@pytest.mark.parametrize("extra", EXTRA_COMMANDS)
def test_a_missing_extra_is_named_in_one_line(bare, extra):
    status, message = bare[1][extra]
    assert status == 2
    assert re.fullmatch(rf"error: .*pip install '\.\[{extra}\]'\n", message)


def test_every_import_is_declared():
    imported = set()
    for file in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
                imported.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    for_users = re.search(r"\[(.*)\]", EXTRAS["all"][0])[1].split(",")
    declared = names([*PROJECT["dependencies"], *(line for extra in for_users for line in EXTRAS[extra])])
    brought = {"llvmlite", "markupsafe"}  # By Numba and by Jinja, which choose their versions.
    assert imported - sys.stdlib_module_names - modules_of(declared | brought) == {"deepcross"}


def test_every_dependency_is_pinned():
    pins = [line for line in (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines() if line[0] != "#"]
    assert [line for line in pins if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
    assert names([*PROJECT["dependencies"], *(line for lines in EXTRAS.values() for line in lines)]) <= names(pins)


def double(number):
    return 2 * number


@pytest.fixture
def private(tmp_path, monkeypatch):
    """Where the kernels go now that none of Numba's own folders can be written."""
    for locator in (InTreeCacheLocator, UserWideCacheLocator):
        monkeypatch.setattr(locator, "get_cache_path", lambda _: str(Path(__file__, "not a folder")))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"deepcross-kernels-{os.geteuid()}"


@posix
def test_with_nothing_writable_kernels_are_kept_in_a_private_folder(private):
    first, second = kernel(double), kernel(double)
    assert first(2) == second(2) == 4
    assert second.stats.cache_hits
    assert Path(second.stats.cache_path).parent == private
    assert private.stat().st_mode & 0o777 == 0o700
    assert numba.config.CACHE_DIR == ""


@posix
@pytest.mark.parametrize("flaw", ["open", "link", "open parent", "another's"])
def test_a_folder_that_others_could_fill_is_not_used(private, flaw, monkeypatch):
    if flaw == "open":
        private.mkdir()
        private.chmod(0o777)
    elif flaw == "link":
        private.symlink_to(tempfile.mkdtemp())
    elif flaw == "open parent":
        private.parent.chmod(0o777)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    compiled = kernel(double)
    assert compiled(2) == 4
    assert compiled.stats.cache_path is None
