"""The packed pass: in fp32 against transformers, and in int8 against whole numbers and other batches."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from haspi_assets.encoding import families
from haspi_assets.encoding.backbone import for_caching, load_backbone, token_states
from haspi_assets.encoding.batching import Runtime, pad
from haspi_assets.encoding.features import encode
from haspi_assets.encoding.int8 import Int8Linear, has_kernel
from haspi_assets.errors import InputError
from haspi_assets_tests.encoding.test_families import TEXTS, mean_states, save
from haspi_assets_tests.support import ROOT

INT8 = Runtime(precision="int8")


@pytest.mark.parametrize("family", sorted(families.PACKED))
def test_fp32_equals_transformers_and_int8_is_near_it_with_the_same_bits_in_any_batch(family, tmp_path):
    tokeniser = save(tmp_path, family)
    documents = tokeniser(TEXTS)
    expected = mean_states(tmp_path, documents)
    backbone = for_caching(load_backbone(tmp_path, Runtime()), Runtime())
    backbone.register_forward_pre_hook(lambda *_: pytest.fail("the packed pass was not used"))
    np.testing.assert_allclose(encode(documents, backbone, tokeniser, Runtime()), expected, atol=1e-5)

    rounded = load_backbone(tmp_path, INT8)
    assert 1e-4 < abs(encode(documents, rounded, tokeniser, INT8) - expected).max() < 0.05
    together = token_states(rounded, *pad([tokens.ids for tokens in documents], tokeniser.pad_id, "cpu"))
    for states, tokens in zip(together, documents, strict=True):
        assert torch.equal(states[: len(tokens)], token_states(rounded, torch.tensor(tokens.ids)[None], None)[0])


@pytest.mark.parametrize("with_kernel", [False, True])
@pytest.mark.parametrize("count", [1, 5])
def test_a_layer_multiplies_the_rounded_numbers_with_or_without_the_kernel(with_kernel, count):
    if with_kernel and not has_kernel():
        pytest.skip("this CPU has no VNNI")
    draw = np.random.default_rng(0)
    weight, bias, rows = draw.normal(size=(7, 45)), draw.normal(size=7), draw.normal(size=(count, 45))
    weight[0], rows[1:2], rows[2:3] = 0, 3, 100 * rows[2:3]
    scale = abs(weight).max(axis=1, keepdims=True).clip(1e-9) / 127
    lowest, step = rows.min(axis=1, keepdims=True), np.ptp(rows, axis=1, keepdims=True).clip(1e-9) / 255
    expected = (lowest + step * ((rows - lowest) / step).round()) @ ((weight / scale).round() * scale).T + bias
    layer = Int8Linear(torch.tensor(weight).float(), torch.tensor(bias).float(), with_kernel=with_kernel)
    np.testing.assert_allclose(layer(torch.tensor(rows).float()), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_a_kernel_whose_sums_overflow_is_not_used():
    script = "from haspi_assets.encoding.int8 import has_kernel; assert not has_kernel()"
    subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True
    )


@pytest.mark.parametrize(
    ("family", "settings"), [("mpnet", {}), ("bert", {"is_decoder": True}), ("bert", {"hidden_act": "relu"})]
)
def test_other_layers_keep_transformers_pass_and_refuse_int8(family, settings, tmp_path):
    tokeniser = save(tmp_path, family, **settings)
    documents, backbone = tokeniser(TEXTS), for_caching(load_backbone(tmp_path, Runtime()), Runtime())
    np.testing.assert_allclose(
        encode(documents, backbone, tokeniser, Runtime()), mean_states(tmp_path, documents), atol=1e-5
    )
    with pytest.raises(InputError, match=f"int8` does not support this {family} model"):
        load_backbone(tmp_path, INT8)
