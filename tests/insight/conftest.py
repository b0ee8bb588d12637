import numpy as np
import pandas as pd
import pytest
from helpers import ads_log, ids, quick_train, sigmoid, toy_log


@pytest.fixture(scope="session")
def planted():
    """Makes a log with a signal column, two strong additive ones, an XOR pair and noise."""

    def make(rows, seed=0):
        random = np.random.default_rng(seed)
        left, right, first = (random.integers(4, size=rows) for _ in range(3))
        signal, second, noise = random.normal(size=(3, rows))
        logit = 2.5 * signal + (first - 1.5) + 1.2 * second + np.where((left + right) % 2, 1.5, -1.5)
        columns = {"noise": noise, "first": ids("f", first), "second": second, "left": ids("l", left)}
        columns |= {"tag": ids("t", random.integers(9, size=rows)), "right": ids("r", right), "signal": signal}
        return pd.DataFrame(columns | {"click": (random.random(rows) < sigmoid(logit)).astype(int)})

    return make


@pytest.fixture(scope="session")
def crossed_model(planted):
    """It can know the XOR pair only through its counts."""
    return quick_train(planted(4000), network="logistic", hidden=None, crosses=["left*right"], learning_rate=0.1)


@pytest.fixture(scope="session")
def toy_model():
    return quick_train(toy_log(2000), epochs=2)


@pytest.fixture(scope="session")
def ads():
    """Rows with every kind of column."""
    log = ads_log(1500)
    return log.assign(vector=list(np.random.default_rng(0).normal(size=(len(log), 3))))


@pytest.fixture(scope="session")
def ads_model(ads):
    return quick_train(ads, epochs=1, crosses=["campaign*match_type*position", "bid*tags"])


@pytest.fixture(scope="session")
def kinds():
    """A log whose label has three classes, and depends on `user` most."""
    log = toy_log(1500)
    kind = (log["user"].str[1:].astype(int) + (np.random.default_rng(1).random(len(log)) < 0.2)) % 3
    return log.assign(click=np.array(["skip", "view", "buy"])[kind])


@pytest.fixture(scope="session")
def kinds_model(kinds):
    return quick_train(kinds, epochs=2)
