import numpy as np
import pandas as pd
import pytest
import shap
import torch
from scipy import sparse
from sklearn.linear_model import Ridge

from haspi_assets import InputError, fit_chi2_head

DRAW = np.random.default_rng(0)
STATES, MASK = DRAW.normal(size=(300, 6, 5)), np.arange(6) < DRAW.integers(1, 7, 300)[:, None]
FEATURES = (STATES * MASK[..., None]).sum(axis=1) / MASK.sum(axis=1)[:, None]
TRUTH = FEATURES[:, :2] + DRAW.normal(size=(300, 2)) / 2 > 0.3


def test_without_its_penalty_the_head_is_least_squares_with_balanced_classes():
    truth = TRUTH[:, 0]
    peer = Ridge(1e-12).fit(FEATURES, 2.0 * truth - 1, np.where(truth, 1 / truth.sum(), 1 / (~truth).sum()))
    head = fit_chi2_head(pd.DataFrame(FEATURES), truth.tolist(), d=0)
    np.testing.assert_allclose(head.score(torch.tensor(FEATURES)), peer.predict(FEATURES), atol=1e-6)
    np.testing.assert_allclose(
        fit_chi2_head(FEATURES + 1e8, truth, d=0).score(FEATURES + 1e8), head.score(FEATURES), atol=1e-5
    )
    with pytest.raises(InputError, match="another order"):
        head.score(pd.DataFrame(FEATURES).iloc[:, ::-1])


def test_a_tokens_share_is_its_shapley_value_and_padding_has_none():
    head = fit_chi2_head(FEATURES, TRUTH)
    shares = head.attribute(np.where(MASK[..., None], STATES, np.nan), MASK)
    np.testing.assert_allclose(shares.sum(axis=1) + head.base_value, head.score(FEATURES), atol=1e-9)
    assert not shares[~MASK].any()

    def with_tokens(kept):
        return head.score(np.where(kept[..., None], STATES[0], head.centre).mean(axis=1))

    np.testing.assert_allclose(
        head.attribute(STATES[0]),
        shap.ExactExplainer(with_tokens, np.zeros((1, 6)))(np.ones((1, 6))).values[0],
        atol=1e-9,
    )


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (STATES, TRUTH, "documents × width"),
        (FEATURES, TRUTH[1:], "300 rows of `features` and 299"),
        (FEATURES, 2 * TRUTH - 1, "0 or 1, not -1"),
        (FEATURES, np.where(TRUTH[:, 0], 1, np.nan), "both a 0 and a 1"),
        (FEATURES, np.ma.masked_array(TRUTH[:, 0], ~TRUTH[:, 0]), "both a 0 and a 1"),
        (FEATURES * 0 + 0.1, TRUTH, "No feature varies"),
        (sparse.csr_array(FEATURES), TRUTH, "toarray"),
        (pd.DataFrame(FEATURES), pd.Series(TRUTH[:, 0])[::-1], "different orders"),
        (FEATURES, pd.Series(TRUTH[:, 0], dtype="boolean").where(TRUTH[:, 0]), "both a 0 and a 1"),
        (FEATURES, ["yes"] * 300, "array of numbers"),
        (np.where(FEATURES > 2, np.inf, FEATURES), TRUTH, "not finite"),
    ],
)
def test_bad_arrays_are_refused(features, labels, message):
    with pytest.raises(InputError, match=message):
        fit_chi2_head(features, labels)
