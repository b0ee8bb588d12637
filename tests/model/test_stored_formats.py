"""A model of each released format, trained on simulated rows, must open and score alike in every later release."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import deepcross
from deepcross.model.storage import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_model_scores_as_it_did(version):
    folder = Path(__file__).parent / "formats" / str(version)
    scores = deepcross.load(folder / "model").predict(folder / "scored.csv")
    np.testing.assert_allclose(scores, pd.read_csv(folder / "scored.csv")["probability"], atol=1e-5)
