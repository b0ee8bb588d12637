import numpy as np
import pytest
from helpers import ads_log, quick_train, toy_log


@pytest.fixture(scope="session")
def model():
    """Trained on simulated ads, so it has text, tags, a time, numbers and a cross. Tests must not change it."""
    return quick_train(ads_log(1500), epochs=2, crosses=["user*campaign"], batch_norm="deep", dropout=0.1)


@pytest.fixture(scope="session")
def three_classes():
    log = toy_log(600)
    return quick_train(log.assign(click=np.where(log.ad < "a2", "skip", np.where(log.click, "buy", "view"))))


@pytest.fixture
def rows():
    return ads_log(400, seed=1)
