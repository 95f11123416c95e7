import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.metrics import roc_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from haspi_assets.explain.explanation import explanation_rows
from haspi_assets.models.decisions.thresholds import fit_decisions, youden_threshold
from haspi_assets.models.frozen.mean_head import fit_mean_head
from haspi_assets_tests.support import explained, random_classifier


def problem(rows, width, seed=0):
    draw = np.random.default_rng(seed)
    features = (draw.normal(size=(rows, width)) @ draw.normal(size=(width, width)) + 5).astype(np.float32)
    return features, features[:, :2] + draw.normal(size=(rows, 2)) * 3 > [5, 8]


def fit(features, labels, chunk=1000, **options):
    starts = range(0, len(features), chunk)
    return fit_mean_head(lambda: ((features[at : at + chunk], labels[at : at + chunk]) for at in starts), **options)


@pytest.mark.parametrize(("components", "c", "d"), [(512, 0.5, 0.1), (6, 0.8, 0.02)])
def test_the_closed_form_equals_a_gradient_fit_of_the_objective(components, c, d):
    features, labels = problem(300, 12)
    whiten = make_pipeline(StandardScaler(), PCA(min(components, 12), svd_solver="full"), StandardScaler())
    z = torch.tensor(whiten.fit_transform(features.astype(float)))
    scores = fit(features, labels, chunk=70, components=components, c=c, d=d).fold().scores(features)
    for column, positive in enumerate(torch.tensor(labels).T):
        w, b = (torch.zeros(size, dtype=torch.float64, requires_grad=True) for size in (z.shape[1], 1))
        optimiser = torch.optim.SGD([w, b], lr=0.1)
        for _ in range(600):
            expert, anchor = z[~positive] @ w + b, z[positive] @ w + b
            gain = expert.mean() - anchor.mean() - c * ((expert**2).mean() + (anchor**2).mean()) - d * w @ w
            optimiser.zero_grad()
            (-gain).backward()
            optimiser.step()
        np.testing.assert_allclose(scores[:, column], -(z @ w + b).detach(), atol=1e-6)


def test_few_rows_and_constant_features_shrink_the_rank():
    features, labels = problem(40, 128)
    features[:, 3], features[:, 4] = 0.25, np.random.default_rng(0).normal(size=40) * 1e-33
    fitted = fit(features, labels)
    assert fitted.whitening.projection.shape == (128, 39)
    assert fitted.whitening.scale[3] == fitted.whitening.scale[4] == 1
    assert np.isfinite(fitted.fold().scores(features)).all()
    assert fitted.fold_error(features).max() < 1e-5


def test_identical_documents_give_a_constant_score():
    features, labels = np.ones((10, 4), np.float32), np.arange(10)[:, None] < 5
    np.testing.assert_allclose(fit(features, labels).fold().scores(features), 0, atol=1e-12)


def test_a_label_with_one_class_gets_a_reason_and_the_others_go_on():
    features, labels = problem(100, 5)
    train = np.column_stack([labels, np.zeros(100, bool)])
    validation = np.column_stack([labels[:, 0], np.ones(100, bool), labels[:, 0]])
    scores = fit(features, train).fold().scores(features)
    good, in_validation, in_train = fit_decisions("abc", scores, validation)
    np.testing.assert_allclose(scores[:, :2], fit(features, labels).fold().scores(features))
    assert good.threshold is not None
    assert (in_validation.threshold, in_train.threshold) == (None, None)
    assert "in validation" in in_validation.reason
    assert "in train" in in_train.reason


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(-4, 4), st.booleans()), max_size=30))
def test_the_threshold_reaches_the_best_youden_j_on_the_roc_curve(rows):
    scores, truth = (np.array(column) for column in zip(*rows, (0, True), (0, False), strict=True))
    fpr, tpr, _ = roc_curve(truth, scores)
    predicted = scores >= youden_threshold(scores.astype(float), truth)
    assert predicted[truth].mean() - predicted[~truth].mean() == pytest.approx((tpr - fpr).max())


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
def test_exact_attributions_add_up_for_any_text_alone_and_in_a_batch(encoders, family, tmp_path):
    classifier = random_classifier(encoders[family], tmp_path)
    texts = ["", "word", "a 😀 well-meaning \x07 [MASK] [SEP]\n<s>", "word " * 599 + "last"]
    documents = classifier.tokeniser(texts)
    rows = explanation_rows(zip("abcd", explained("exact", classifier, texts), strict=True), classifier.card.labels)
    alone = np.vstack([classifier.score([document]) for document in documents])
    np.testing.assert_allclose(rows["score"], alone.ravel(), atol=1e-4)
    total = rows["base_value"] + rows["word_values"].map(sum) + rows["special_value"]
    np.testing.assert_allclose(total, alone.ravel(), atol=1e-4)
    read = rows.groupby("doc_id")["word_indices"].first().map(list)
    assert (read["a"], read["b"]) == ([], [0])
    assert max(read["d"]) < 64


def test_a_words_value_is_the_formula_summed_over_its_pieces(encoders, tmp_path):
    from haspi_assets.models.linear import LinearHead

    classifier, head = random_classifier(encoders["bert"], tmp_path), LinearHead.load(tmp_path)
    [tokens] = classifier.tokeniser(["so well-meaning"])
    states = classifier.backbone(torch.tensor(tokens.ids)[None]).last_hidden_state[0].numpy()
    by_token = (states - head.centre) @ head.weight.T / 6
    _, values, special = explained("exact", classifier, ["so well-meaning"])[0].by_word()
    np.testing.assert_allclose(values, [by_token[1], by_token[2:5].sum(0)], atol=1e-5)
    np.testing.assert_allclose(special, by_token[0] + by_token[5], atol=1e-5)
