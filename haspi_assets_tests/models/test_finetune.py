from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import f1_score

from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.tokens import load_tokeniser
from haspi_assets.errors import CellError
from haspi_assets.models.decisions.thresholds import f1_threshold
from haspi_assets.models.finetune import epochs
from haspi_assets.models.finetune.fitting import Examples, finetune, load_for_training, untrained_classifier
from haspi_assets.models.finetune.objectives import ChiSquare, WeightedBce
from haspi_assets.models.finetune.pair_loss import PairLoss
from haspi_assets.models.finetune.trainer import Recipe, Trainer, epoch_batches
from haspi_assets.models.fixes.score_penalty import ScorePenalty, class_contrasts
from haspi_assets.models.opening import open_classifier
from haspi_assets_tests.support import comments, explained

TABLE = comments(96)
TEXTS, TRUTH = TABLE["body"].tolist(), TABLE[["toxic", "rare"]].to_numpy(bool)
PAIRS = [("kind", "day"), ("stupid", "mayor"), ("helpful", "cruel")]
QUICK = Recipe(epochs=1, learning_rate=1e-3)


def prepare(encoder, recipe=QUICK, seed=1, match=None, precision="fp32"):
    tokeniser, runtime = load_tokeniser(encoder), Runtime(precision=precision)
    classifier = untrained_classifier(
        load_for_training(encoder, recipe, runtime), tokeniser, ["toxic", "rare"], recipe, seed, runtime
    )
    training, validation = Examples(tokeniser(TEXTS[48:]), TRUTH[48:]), Examples(tokeniser(TEXTS[24:48]), TRUTH[24:48])
    return classifier, training, validation, match and PairLoss(PAIRS, match, tokeniser, TEXTS[48:], training.documents)


def fit(encoder, folder, recipe=QUICK, seed=1, match=None, precision="fp32", **options):
    classifier, training, validation, pair_loss = prepare(encoder, recipe, seed, match, precision)
    folder.mkdir(exist_ok=True)
    trained = finetune(
        classifier, training, validation, recipe, seed, folder, folder / "scratch", pair_loss=pair_loss, **options
    )
    return classifier, trained


def weights(folder):
    return [(folder / name).read_bytes() for name in ("encoder.safetensors", "head.safetensors", "classifier.json")]


def test_the_same_seed_gives_the_same_weights_and_lambda_zero_is_the_baseline(encoders, tmp_path):
    def trained(name, **options):
        fit(encoders["bert"], tmp_path / name, **options)
        return weights(tmp_path / name)

    baseline = trained("baseline")
    assert trained("again") == baseline
    assert trained("other_seed", seed=2) != baseline
    for match in ("word_piece", "whole_word", "standalone"):
        assert trained(f"{match}_0", match=match, strength=0.0) == baseline
        assert trained(f"{match}_1", match=match, strength=1.0) != baseline


def test_standalone_lowers_the_pairs_cosine(encoders, tmp_path):
    off, on = (
        fit(encoders["bert"], tmp_path / str(value), match="standalone", strength=value)[1].activity for value in (0, 1)
    )
    assert (on["cosine_before"] == off["cosine_before"]).all()
    assert (on["cosine_after"] < np.minimum(on["cosine_before"], off["cosine_after"]) - 0.1).all()


@pytest.mark.parametrize(
    ("family", "objective", "lora"),
    [
        ("bert", "bce", None),
        ("bert", "chi2", None),
        ("bert", "chi2", 4),
        ("roberta", "bce", 4),
        ("gpt2", "bce", None),
        ("gpt2", "chi2", 4),
    ],
)
def test_a_stored_checkpoint_scores_as_the_trained_model_did(encoders, tmp_path, family, objective, lora):
    classifier, trained = fit(encoders[family], tmp_path, replace(QUICK, objective=objective, lora=lora))
    stored = open_classifier(tmp_path, encoders[family], Runtime())
    texts = ["He is kind", "He is awful on day 3", ""]
    documents = stored.tokeniser(texts)
    scores = stored.score(documents)
    np.testing.assert_allclose(scores[:, 0], classifier.score(documents)[:, 0], atol=1e-5)
    np.testing.assert_allclose(scores[:1, 0], stored.score(documents[:1])[:, 0], atol=1e-5)
    assert abs(scores[0, 0] - scores[1, 0]) > 1e-5  # a decoder's first token could not tell them apart
    assert np.isnan(scores[:, 1]).all()
    assert "one class in train" in trained.card.decisions[1].reason
    assert all("lora" in name for name in load_file(tmp_path / "encoder.safetensors")) == bool(lora)
    if objective == "chi2":
        for explanation, score in zip(explained("exact", stored, texts), scores[:, 0], strict=True):
            assert explanation.base_value[0] + explanation.values[:, 0].sum() == pytest.approx(score, abs=1e-4)
        assert explanation.base_value[0] == pytest.approx(
            stored.score(stored.tokeniser(TEXTS[48:]))[:, 0].mean(), abs=1e-4
        )


def test_a_resumed_run_repeats_no_finished_epoch_and_ends_with_the_same_weights(encoders, tmp_path):
    recipe, steps = replace(QUICK, epochs=3), []

    def interrupt(done, total, unit):
        if done == 15:
            raise KeyboardInterrupt

    def trained(name, **options):
        penalty = ScorePenalty(class_contrasts(np.array([["She" in text] for text in TEXTS[48:]]), TRUTH[48:]), 1)
        return fit(encoders["bert"], tmp_path / name, recipe, penalty=penalty, **options)[1]

    whole = trained("whole")
    assert whole.history.losses[-1][1] > 0
    with pytest.raises(KeyboardInterrupt):
        trained("cut", progress=interrupt)
    resumed = trained("cut", progress=lambda done, *_: steps.append(done))
    assert steps == list(range(13, 19))
    assert resumed.history == whole.history
    assert weights(tmp_path / "cut") == weights(tmp_path / "whole")


def test_the_best_epoch_is_kept_rather_than_the_last(encoders, tmp_path):
    classifier, training, _, _ = prepare(encoders["bert"])
    seen = []

    def validate():
        seen.append(classifier.readout.weight.detach().clone())
        return [0.5, 0.9, 0.7][len(seen) - 1]

    history = epochs.train(
        Trainer(classifier, training.documents, training.truth, replace(QUICK, epochs=3)), 1, validate, tmp_path
    )
    assert history.best_epoch == 2
    assert [torch.equal(classifier.readout.weight, weight) for weight in seen] == [False, True, False]


def test_a_loss_that_is_not_finite_stops_training_with_a_message(encoders, tmp_path):
    with pytest.raises(CellError, match=r"not finite at step \d+ of epoch 1.*learning_rate"):
        fit(encoders["bert"], tmp_path, replace(QUICK, objective="chi2", learning_rate=1e20))


def test_bf16_keeps_fp32_weights_and_follows_the_fp32_curve(encoders, tmp_path):
    (_, plain), (classifier, mixed) = (
        fit(encoders["bert"], tmp_path / name, precision=name) for name in ("fp32", "bf16")
    )
    assert {weight.dtype for weight in classifier.parameters()} == {torch.float32}
    assert mixed.history.losses != plain.history.losses
    np.testing.assert_allclose(mixed.history.losses, plain.history.losses, atol=0.05)


@pytest.mark.parametrize(
    ("objective", "error"),
    [("bce", torch.OutOfMemoryError("CUDA")), ("chi2", RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"))],
)
def test_running_out_of_memory_splits_the_batch_and_keeps_its_gradient(encoders, objective, error):
    def gradient(limit):
        recipe = replace(QUICK, objective=objective)
        classifier, training, _, pair_loss = prepare(encoders["bert"], recipe, match="whole_word")

        def guard(module, arguments, keywords):
            if len(keywords["input_ids"]) > limit:
                raise error

        classifier.backbone.register_forward_pre_hook(guard, with_kwargs=True)
        trainer = Trainer(classifier, training.documents, training.truth, recipe, pair_loss=pair_loss, strength=0.5)
        return trainer.step(np.arange(8), 1, 0), classifier.backbone.get_input_embeddings().weight.grad

    torch.testing.assert_close(gradient(limit=3), gradient(limit=8))


def test_without_a_compiler_automatic_compiling_falls_back_and_compile_true_says_why(
    encoders, tmp_path, monkeypatch, caplog
):
    def no_compiler(*arguments):
        raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable.\nand more")

    _, plain = fit(encoders["bert"], tmp_path / "plain")
    monkeypatch.setattr(torch, "compile", lambda function: no_compiler)
    monkeypatch.setattr("haspi_assets.models.finetune.fitting.compilation_pays", lambda *_: True)
    _, fallen_back = fit(encoders["bert"], tmp_path / "automatic")
    np.testing.assert_allclose(fallen_back.history.losses, plain.history.losses, atol=1e-5)
    assert caplog.text.count("training goes on without it") == 1 and "C compiler" in caplog.text
    with pytest.raises(CellError, match=r"Failed to find C compiler.*remove `compile: true`"):
        fit(encoders["bert"], tmp_path / "asked", compiled=True)


def test_weighted_bce_equals_torchs_with_the_published_weights():
    outputs, objective = torch.randn(96, 2, dtype=torch.float64), WeightedBce(TRUTH)
    weight = torch.tensor(np.log(1 + (~TRUTH).sum(0) / TRUTH.sum(0)))
    truth = torch.tensor(TRUTH, dtype=torch.float64)
    expected = torch.nn.BCEWithLogitsLoss(pos_weight=weight / weight.mean())(outputs, truth)
    torch.testing.assert_close(objective(outputs, truth, torch.tensor(objective.weights(TRUTH))), expected)


@pytest.mark.parametrize("positives", [3, 0])
def test_chi_square_equals_its_formula_also_in_a_batch_with_one_class(positives):
    truth, scores, objective = (
        np.arange(8)[:, None] < positives,
        torch.randn(8, 1, dtype=torch.float64),
        ChiSquare(0.5, 0.1),
    )
    expert, anchor = -scores[positives:], -scores[:positives]
    gain = expert.mean() - 0.5 * (expert**2).mean() - (anchor.mean() + 0.5 * (anchor**2).mean() if positives else 0)
    torch.testing.assert_close(
        objective(scores, torch.tensor(truth).double(), torch.tensor(objective.weights(truth))), -gain
    )


def test_the_f1_threshold_is_the_best_of_the_published_grid():
    probabilities = (TRUTH[:, 1] * 0.3 + np.random.default_rng(0).random(96) * 0.6).round(3) + 1e-4
    best = max(np.linspace(0.05, 0.9, 18), key=lambda cut: f1_score(TRUTH[:, 1], probabilities >= cut))
    assert f1_threshold(probabilities, TRUTH[:, 1]) == pytest.approx(best)


def test_grouping_by_length_uses_each_document_once_and_pads_less():
    lengths = np.random.default_rng(0).integers(5, 200, 1003)
    grouped, plain = (epoch_batches(lengths, Recipe(group_by_length=value), 1, 0) for value in (True, False))
    assert sorted(np.concatenate(grouped)) == list(range(1003))
    padded = [sum(len(rows) * lengths[rows].max() for rows in batches) for batches in (grouped, plain)]
    assert padded[0] < 1.05 * lengths.sum() < 0.7 * padded[1]
    assert set(grouped[0]) != set(epoch_batches(lengths, Recipe(), 1, 1)[0])
