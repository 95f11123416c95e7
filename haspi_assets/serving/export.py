"""A published model as a folder that stands alone: safetensors, settings and a model card."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import transformers
from safetensors.torch import load_file

from haspi_assets.encoding.backbone import load_pretrained
from haspi_assets.encoding.batching import Runtime
from haspi_assets.errors import InputError
from haspi_assets.models.classifier import ENCODER_WEIGHTS
from haspi_assets.models.decisions.card import Card
from haspi_assets.serving.model_card import model_card
from haspi_assets.serving.published import ENCODER_FOLDER, EXPORT_RECORD, card_of, encoder_folder, thresholds_by_group
from resources.encoders import SETTINGS, EncoderStore, weight_files
from warehouse.files import write_record
from warehouse.home import Home


def export_model(home: Home, study: str, model: dict[str, Any], encoders: EncoderStore, out: Path) -> None:
    """Write the model to the folder `out`, which appears whole or not at all."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder, and is left as it is. Choose another with --out.")
    if "text_arm" in model:
        raise InputError(f"The arm {model['arm']} calls a model that you have already, so there is nothing to export.")
    card = card_of(home, model)
    encoder = encoder_folder(model, encoders)
    source = home.store.root / model["fingerprint"]
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.absolute().parent) as scratch:
        folder = Path(scratch) / "model"
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.parquet", "*.png", "artefact.json"))
        card.save(folder)
        _write_encoder(encoder, folder)
        record = {"precision": model["precision"], "group_thresholds": thresholds_by_group(home, model)}
        write_record(folder / EXPORT_RECORD, record)
        (folder / "README.md").write_text(model_card(home, study, model), encoding="utf-8")
        folder.replace(out)


def _write_encoder(encoder: Path, folder: Path) -> None:
    """Write the encoder with any fine-tuned weights in place, so that transformers loads it as it is.

    LoRA adapters stay beside the encoder.
    """
    card = Card.load(folder)
    target = folder / ENCODER_FOLDER
    merges_weights = card.finetuned and not card.lora_rank
    weights = weight_files(encoder)
    copies_weights = not merges_weights and any(name.endswith(".safetensors") for name in weights)
    settings = {path for pattern in SETTINGS for path in encoder.glob(pattern) if path.is_file()}
    paths = {path for path in settings if not path.name.endswith(".index.json")}
    if copies_weights:
        paths |= {encoder / name for name in weights}
    for path in paths:
        copy = target / path.relative_to(encoder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    if copies_weights:
        return
    model_classes = {
        "pretrained": transformers.AutoModelForSequenceClassification,
        "iq_learn": transformers.AutoModelForCausalLM,
    }
    model = load_pretrained(model_classes.get(card.head, transformers.AutoModel), encoder, Runtime())
    if merges_weights:
        tuned = model.get_encoder() if model.config.is_encoder_decoder else model
        tuned.load_state_dict(load_file(folder / ENCODER_WEIGHTS), strict=False)
        (folder / ENCODER_WEIGHTS).unlink()
    model.save_pretrained(target)
