"""From a stored model's folder to its Classifier."""

from dataclasses import replace
from pathlib import Path

from safetensors.torch import load_file

from haspi_assets.encoding.backbone import load_backbone, with_lora
from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.policy import Policy, load_policy
from haspi_assets.encoding.tokens import Tokeniser, load_tokeniser
from haspi_assets.errors import CellError
from haspi_assets.models.classifier import ENCODER_WEIGHTS, Classifier, readout_for
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.frozen.heads import HEADS
from haspi_assets.models.linear import LinearHead
from haspi_assets.models.pretrained import PretrainedClassifier


def open_classifier(folder: Path, encoder: Path, runtime: Runtime, loaded: Tokeniser | None = None) -> Classifier:
    """Open the classifier stored in `folder`, on the pretrained model in `encoder`.

    `loaded` is that model's tokeniser, if the caller already has it.
    """
    card = Card.load(folder)
    tokeniser = replace(loaded or load_tokeniser(encoder, card.max_length, card.truncation), context=card.context)
    if card.head == "pretrained":
        classifier: Classifier = PretrainedClassifier(encoder, tokeniser, card, runtime)
    else:
        open_with_head = _open_linear if card.head == "linear" else _open_learned
        classifier = open_with_head(folder, encoder, tokeniser, card, runtime)
    return classifier.requires_grad_(False).eval()


def _open_linear(folder: Path, encoder: Path, tokeniser: Tokeniser, card: Card, runtime: Runtime) -> Classifier:
    # As in training: in bf16, weights would round most of their updates away, and the threshold would not fit.
    weights_runtime = replace(runtime, precision="fp32") if card.finetuned and not card.lora_rank else runtime
    backbone = load_backbone(encoder, weights_runtime, card.layers)
    if card.lora_rank:
        backbone = with_lora(backbone, card.lora_rank)
    if (folder / ENCODER_WEIGHTS).exists():  # an export may have them in its encoder instead
        unexpected = backbone.load_state_dict(load_file(folder / ENCODER_WEIGHTS), strict=False).unexpected_keys
        if unexpected:
            raise CellError(f"The checkpoint in {folder} has weights that its encoder lacks, such as {unexpected[0]}.")
    readout = readout_for(card, backbone, LinearHead.load(folder))
    return Classifier(
        backbone, readout, tokeniser, card, runtime, autocast=card.finetuned and runtime.precision == "bf16"
    )


def _open_learned(folder: Path, encoder: Path, tokeniser: Tokeniser, card: Card, runtime: Runtime) -> Classifier:
    from haspi_assets.models.frozen.network import Network
    from haspi_assets.models.frozen.network_readout import NetworkReadout, TorchNetworkReadout

    backbone = (
        load_policy(encoder, tokeniser, runtime)
        if card.head == "iq_learn"
        else load_backbone(encoder, runtime, card.layers)
    )
    constants = {"embeddings": backbone.embeddings()} if isinstance(backbone, Policy) else {}
    readout = TorchNetworkReadout if card.head in HEADS and HEADS[card.head].runs_in_torch else NetworkReadout
    return Classifier(backbone, readout(Network.load(folder, constants)), tokeniser, card, runtime)
