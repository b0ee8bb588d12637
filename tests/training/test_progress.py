import io
import sys
from types import SimpleNamespace

import pytest
from helpers import quick_train, toy_log

from deepcross.training import progress
from deepcross.training.progress import Progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def run(monkeypatch):
    """Does 300 of 1,000 rows, in three steps of which the last ends after a minute."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)

    def steps(shown, total=1000):
        with Progress(shown).task("epoch 1", total) as advance:
            for clock.now in (1.0, 2.0, 60.0):
                advance(100)

    return steps


@pytest.mark.parametrize(("total", "left"), [(1000, ", 0:02:20 left"), (None, "")])
def test_a_log_gets_few_plain_lines(run, total, left, capsys):
    run(True, total)
    assert capsys.readouterr() == ("", f"epoch 1: 300 rows, 5 rows/s{left}\n")


@pytest.mark.parametrize("shown", [True, False])
def test_a_terminal_gets_a_bar(run, shown, monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    run(shown)
    drawn = terminal.getvalue()
    assert [part in drawn for part in ("\r", "100 rows, 100 rows/s", "0:02:20 left")] == [shown] * 3
    assert sys.stderr is terminal


def test_training_reports_on_standard_error_unless_told_not_to(capsys):
    log = toy_log(300).assign(request=[f"r{at}" for at in range(300)])
    quick_train(log, epochs=1, progress=True)
    out, err = capsys.readouterr()
    assert (out, "\r" in err, "\x1b" in err) == ("", False, False)
    for part in ("leaving out 'request'", "read 300 rows", "epoch 1.00: training loss", "rows/s"):
        assert part in err
    quick_train(log, epochs=1, progress=False)
    assert capsys.readouterr() == ("", "")
