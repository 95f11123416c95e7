import logging
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

from haspi_assets.errors import InputError
from haspi_assets_tests.support import comments, write_study
from resources.gpu import Gpu, Placement


@pytest.fixture
def machine(monkeypatch):
    def pretend(cards=0, generation=9, mps=False):
        monkeypatch.setattr("resources.gpu.version", lambda package: "2.13.0")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: cards > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (generation, 0))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

    return pretend


@pytest.mark.parametrize(
    ("hardware", "asked", "expected"),
    [
        ({}, "auto", ("cpu", "fp32")),
        ({"mps": True}, "auto", ("mps", "fp32")),
        ({"cards": 1}, "auto", ("cuda", "bf16")),
        ({"cards": 1, "generation": 7}, "gpu", ("cuda", "fp32")),
        ({"cards": 2}, "cuda:1", ("cuda:1", "bf16")),
        ({"cards": 1}, "cpu", ("cpu", "fp32")),
    ],
)
def test_device_and_precision(machine, hardware, asked, expected):
    machine(**hardware)
    placement = Gpu(device=asked).place()
    assert (placement.device, placement.precision) == expected
    assert Gpu(device=asked).place("fp32").precision == "fp32"


@pytest.mark.parametrize(("cards", "asked"), [(0, "cuda"), (0, "gpu"), (0, "mps"), (1, "cuda:1"), (1, "tpu")])
def test_asking_for_a_gpu_that_is_not_there_is_an_error(machine, cards, asked):
    machine(cards)
    with pytest.raises(InputError, match=asked):
        Gpu(device=asked).place()


def test_jax_is_told_not_to_preallocate_before_it_is_imported():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("XLA")}
    program = "import os, sys, resources.gpu; print(os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'], 'jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "false False\n"


def test_a_7b_model_in_bf16_is_14_gb_and_never_built_in_fp32(tmp_path, monkeypatch):
    """The real loader on a Llama-2-7b shape, onto the device that holds no data."""
    from haspi_assets.encoding.backbone import load_backbone
    from haspi_assets.encoding.batching import Runtime

    def from_config(folder, *, dtype, device_map, **options):
        with torch.device(device_map):
            return transformers.AutoModel.from_config(transformers.LlamaConfig(), dtype=dtype), {"missing_keys": []}

    transformers.LlamaConfig().save_pretrained(tmp_path)
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", from_config)
    weights = list(load_backbone(tmp_path, Runtime("meta", "bf16")).parameters())
    assert sum(weight.numel() for weight in weights) > 6.5e9
    assert sum(weight.nbytes for weight in weights) < 14e9


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
def test_features_on_the_card_follow_the_cpus(encoders):
    from haspi_assets.encoding.batching import Runtime
    from haspi_assets_tests.encoding.test_encoding import TEXTS, encode

    on_card = encode(encoders["bert"], TEXTS, Runtime(**vars(Gpu(device="cuda").place())))
    np.testing.assert_allclose(on_card, encode(encoders["bert"], TEXTS), atol=0.15)


@pytest.mark.parametrize(
    ("device", "precision", "instructions", "warns"),
    [
        ("cpu", "bf16", {"avx512_f": True, "avx512_bf16": False, "amx_bf16": False}, True),
        ("cpu", "bf16", {"avx512_bf16": True, "amx_bf16": False}, False),
        ("cpu", "bf16", {"neon": True, "bf16": True}, False),
        ("cpu", "fp32", {}, False),
        ("cuda", "bf16", {}, False),
        ("cpu", "int8", {"avx2": True, "avx_vnni": False}, True),
        ("cpu", "int8", {"avx512_vnni": True}, False),
        ("cuda", "int8", {"avx512_vnni": True}, True),
    ],
)
def test_a_precision_is_slow_on_a_device_that_emulates_it(device, precision, instructions, warns, monkeypatch, caplog):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: instructions)
    Placement(device, precision, 1).warn_if_slow()
    assert ("--set precision=auto" in caplog.text) is warns


@pytest.mark.slow
def test_the_warning_comes_once_a_run_and_only_when_a_model_runs(cli, tmp_path, monkeypatch):
    from haspi_assets_tests.encoding.test_families import save

    monkeypatch.setattr("resources.gpu._cpu_has", lambda instructions: False)
    monkeypatch.setattr(logging.getLogger("resources.gpu"), "propagate", False)  # past pytest's handlers, to stderr
    save(tmp_path / "model", "bert", transformers.AutoModelForSequenceClassification, id2label={0: "ok", 1: "toxic"})
    arm = {"method": "pretrained", "model": "./model"}
    arms = {"one": arm, "other": arm | {"threshold": 0.4}}
    study = write_study(tmp_path, comments(40), arms=arms, groups={}, precision="bf16")
    finished = [cli(command, study, "--home", tmp_path / "home") for command in ("plan", "run", "run")]
    assert [(own.status, own.err.count("no bf16 instructions")) for own in finished] == [(0, 0), (0, 1), (0, 0)]
