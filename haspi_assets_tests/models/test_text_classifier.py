"""What a loaded classifier says to arguments that do not belong together."""

from unittest.mock import Mock

import numpy as np
import pytest

from haspi_assets import InputError
from haspi_assets.serving.text_classifier import TextClassifier


@pytest.fixture
def classifier():
    card = Mock(labels=["toxic"], context=True, thresholds=lambda scores: {}, has_verdict=np.isfinite)
    model = Mock(card=card, tokeniser=list, score=lambda inputs: np.full((len(inputs), 1), 0.5))
    thresholds = [{"label": "toxic", "group_name": name, "threshold": cut} for name, cut in [("a", 0.4), (None, 0.6)]]
    return TextClassifier(model, Mock(), thresholds)


@pytest.mark.parametrize("length", [1, 3])
def test_contexts_and_groups_need_one_item_for_each_text(classifier, length):
    texts = ["one", "two"]
    assert classifier.predict(iter(texts), iter(texts), iter([["a"], []]))["toxic"].tolist() == [True, False]
    with pytest.raises(InputError, match=f"`contexts` has length {length} and `texts` has length 2"):
        classifier.score(texts, ["context"] * length)
    with pytest.raises(InputError, match=f"`groups` has length {length} and `texts` has length 2"):
        classifier.predict(texts, groups=[["a"]] * length)
