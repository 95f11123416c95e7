"""The default format of export: the head as safetensors beside its encoder, for `load_classifier`."""

import shutil
from pathlib import Path

import transformers
from safetensors.torch import load_file

from haspi_assets.encoding.backbone import load_pretrained
from haspi_assets.encoding.batching import Runtime
from haspi_assets.models.classifier import ENCODER_WEIGHTS
from haspi_assets.models.decisions.card import Card
from haspi_assets.serving.exported import Exported
from haspi_assets.serving.model_card import Usage
from haspi_assets.serving.published import ENCODER_FOLDER, EXPORT_RECORD, thresholds_by_group
from resources.encoders import SETTINGS, weight_files
from warehouse.files import write_record

_SCRIPT = 'from haspi_assets import load_classifier\n\nload_classifier("THIS_FOLDER").predict(["Some text."])'
_NOT_THE_MODEL = (
    "**The folder `encoder/` alone is not the model.** transformers may load it without an error, and then gives "
    "scores that lack this model's head, fixes or thresholds. To serve it without haspi-assets, export it with "
    "`--format onnx`."
)


def write(exported: Exported, folder: Path, quantize: bool) -> Usage:
    if quantize:
        raise exported.refuse("as quantised safetensors", "only a graph is quantised. Add `--format onnx`")
    home, model, card, encoder = exported.home, exported.model, exported.card, exported.encoder
    ignored = shutil.ignore_patterns("*.parquet", "*.png", "artefact.json")
    shutil.copytree(home.store.root / model["fingerprint"], folder, ignore=ignored, dirs_exist_ok=True)
    card.save(folder)
    _write_encoder(encoder, folder)
    record = {"precision": model["precision"], "group_thresholds": thresholds_by_group(home, model)}
    write_record(folder / EXPORT_RECORD, record)
    by_group = "This model has a threshold for each group, so `predict` needs each text's `groups`."
    return Usage("haspi-assets", [f"```python\n{_SCRIPT}\n```", _NOT_THE_MODEL, by_group * model["needs_groups"]])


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
