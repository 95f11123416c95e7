import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer, T5Config, T5Model

from haspi_assets.encoding import features
from haspi_assets.encoding.backbone import load_backbone
from haspi_assets.encoding.batching import Runtime, map_batches
from haspi_assets.encoding.tokens import SPECIAL, load_tokeniser
from haspi_assets.encoding.words import split_words, term_of
from haspi_assets.errors import InputError
from haspi_assets.models.own_code import blaming

FAMILIES = ["bert", "roberta", "gpt2"]
TEXTS = ["Short.", "A much longer text, with a well-meaning aside and more words than the first one has.", "Two words"]


def encode(folder, texts, runtime=None):
    runtime, tokeniser = runtime or Runtime(), load_tokeniser(folder)
    return features.encode(tokeniser(texts), load_backbone(folder, runtime), tokeniser, runtime)


@pytest.mark.parametrize("family", FAMILIES)
def test_features_in_a_batch_equal_the_plain_model_on_each_text_alone(encoders, family):
    model, tokenizer = AutoModel.from_pretrained(encoders[family]), AutoTokenizer.from_pretrained(encoders[family])
    with torch.no_grad():
        alone = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in TEXTS]
    np.testing.assert_allclose(encode(encoders[family], TEXTS), np.stack(alone), atol=1e-5)


def test_an_early_model_with_no_model_type_loads_by_its_architecture(encoders, tmp_path):
    folder = shutil.copytree(encoders["bert"], tmp_path / "early")
    config = json.loads((folder / "config.json").read_bytes()) | {"architectures": ["BertForMaskedLM"]}
    del config["model_type"]
    (folder / "config.json").write_text(json.dumps(config))
    np.testing.assert_array_equal(encode(folder, TEXTS), encode(encoders["bert"], TEXTS))


def test_a_tokenizer_that_pads_left_changes_nothing(encoders, tmp_path):
    folder = shutil.copytree(encoders["gpt2"], tmp_path / "left")
    AutoTokenizer.from_pretrained(folder, padding_side="left", pad_token="<|endoftext|>").save_pretrained(folder)
    np.testing.assert_allclose(encode(folder, TEXTS), encode(encoders["gpt2"], TEXTS), atol=1e-5)


def test_an_encoder_decoder_is_read_through_its_encoder(encoders, tmp_path):
    T5Model(T5Config(vocab_size=50265, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)).save_pretrained(
        tmp_path
    )
    AutoTokenizer.from_pretrained(encoders["roberta"]).save_pretrained(tmp_path)
    np.testing.assert_allclose(encode(tmp_path, TEXTS)[0], encode(tmp_path, TEXTS[:1])[0], atol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_token_belongs_to_one_word_or_is_special(encoders, family):
    tokeniser = load_tokeniser(encoders[family])

    @settings(max_examples=60, derandomize=True, deadline=None)
    @given(st.text(st.sampled_from("ab-é😀 \n\t\x07\u0301\u00a0[]"), max_size=20))
    def holds(text):
        [tokens] = tokeniser([text])
        words = tokens.word_index[tokens.word_index != SPECIAL]
        assert len(tokens) >= 1
        assert (np.diff(words) >= 0).all()
        plain = {index for index, word in enumerate(split_words(text)) if set(word) & set("ab😀")}
        assert plain <= set(words) <= set(range(len(split_words(text))))

    holds()


def test_byte_level_pieces_and_hyphens_stay_with_their_word(encoders):
    tokeniser = load_tokeniser(encoders["roberta"])
    [tokens] = tokeniser(["so  😀 well-meaning"])
    pieces = [tokeniser.backend.decode(tokens.ids[tokens.word_index == word]).strip() for word in range(3)]
    assert pieces == ["so", "😀", "well-meaning"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_typed_special_token_stays_text(encoders, family):
    tokeniser = load_tokeniser(encoders[family])
    [tokens] = tokeniser(["a [MASK] [SEP] <mask> </s> <|endoftext|>"])
    assert not set(tokens.ids[tokens.word_index != SPECIAL]) & set(tokeniser.backend.all_special_ids)
    assert set(tokens.word_index) - {SPECIAL} == set(range(6))


@pytest.mark.parametrize("family", FAMILIES)
def test_truncation_equals_the_tokenizers_own_and_is_recorded(encoders, family):
    tokeniser, text = load_tokeniser(encoders[family], 16), "word " * 599 + "decisive"
    [tokens] = tokeniser([text])
    assert tokens.ids.tolist() == tokeniser.backend(text, truncation=True, max_length=16)["input_ids"]
    assert tokens.full_length >= 600
    assert 599 not in tokens.word_index


def test_head_and_tail_keeps_256_tokens_of_each_end_with_the_special_ones(encoders):
    tokeniser = replace(load_tokeniser(encoders["bert"]), truncation="head_tail")
    text = " ".join(map(str, range(900)))
    whole = tokeniser.backend(text)["input_ids"]
    assert tokeniser([text])[0].ids.tolist() == whole[:256] + whole[-256:]


def test_max_length_is_capped_at_what_the_model_reads(encoders):
    assert load_tokeniser(encoders["roberta"], 4096).max_length == 512
    assert np.isfinite(encode(encoders["roberta"], ["word " * 700])).all()


def test_a_term_is_lower_case_without_punctuation():
    assert [term_of(word) for word in ["“Stupid!”", "Über,", "😀"]] == ["stupid", "über", "😀"]


def test_an_interrupted_run_resumes_after_its_last_chunk(encoders, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "CHUNK_DOCUMENTS", 4)
    texts, runtime = [f"text {'x ' * number}" for number in range(10)], Runtime()
    tokeniser, backbone = load_tokeniser(encoders["bert"]), load_backbone(encoders["bert"], runtime)

    def interrupt(done, total, unit):
        if done > 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        features.write_features(texts, backbone, tokeniser, runtime, tmp_path, interrupt)
    encoded = []
    backbone.register_forward_hook(lambda module, inputs, output: encoded.append(len(output.last_hidden_state)))
    cache = features.write_features(texts, backbone, tokeniser, runtime, tmp_path)
    assert sum(encoded) == 2
    rows = np.array([9, 0, 5, 4])
    np.testing.assert_allclose(cache.read(rows), encode(encoders["bert"], texts)[rows], atol=1e-5)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("Invalid buffer size: 18.00 GiB"),
    ],
)
def test_the_batch_is_halved_until_it_fits(error):
    tried = []

    def work(rows):
        tried.append(len(rows))
        if len(rows) > 3:
            with blaming(Path("users_head.py")):  # which must not take it for the user's mistake
                raise error
        return rows

    done = [row for rows, _ in map_batches([10] * 12, Runtime(batch_tokens=1000), work) for row in rows]
    assert tried == [12, 6, 3, 3, 3, 3]
    assert sorted(done) == list(range(12))


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("one document is too much"), RuntimeError("a bug")])
def test_errors_that_halving_cannot_cure_are_raised(error):
    def work(rows):
        raise error

    with pytest.raises(type(error)):
        list(map_batches([5, 5], Runtime(), work))


def test_weights_load_in_bf16_and_features_stay_close(encoders):
    runtime = Runtime(precision="bf16")
    assert {weight.dtype for weight in load_backbone(encoders["bert"], runtime).parameters()} == {torch.bfloat16}
    np.testing.assert_allclose(encode(encoders["bert"], TEXTS, runtime), encode(encoders["bert"], TEXTS), atol=0.15)


def test_a_folder_without_a_tokenizer_or_with_too_few_weights_is_refused(encoders, tmp_path):
    AutoModel.from_pretrained(encoders["bert"]).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="tokenizer"):
        load_tokeniser(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace('"num_hidden_layers": 2', '"num_hidden_layers": 3'))
    with pytest.raises(InputError, match="lacks weights"):
        load_backbone(tmp_path, Runtime())
