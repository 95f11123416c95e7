"""`--format onnx`: a folder that runs with onnxruntime and tokenizers alone."""

import json
import logging
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, normalizers

from haspi_assets.encoding.families import batching
from haspi_assets.encoding.tokens import Tokeniser
from haspi_assets.models.decisions.decision_file import exported_columns
from haspi_assets.models.frozen.heads import HEADS
from haspi_assets.models.texts.onnx_model import GRAPH_FILE, TOKENIZER_FILE, OnnxModel, onnx_files
from haspi_assets.serving import onnx_graph
from haspi_assets.serving.exported import Exported, merge_adapters
from haspi_assets.serving.model_card import Usage, verdict_lines

_AS_FORMAT = "to ONNX"
_SCRIPT = """\
import json, numpy as np, onnxruntime
from tokenizers import Tokenizer

tokenizer, session = Tokenizer.from_file("tokenizer.json"), onnxruntime.InferenceSession("model.onnx")
batch = tokenizer.encode_batch([text.strip() for text in ["Some text.", "Another, longer text."]])
ids, mask = (np.array([getattr(one, part) for one in batch], np.int64) for part in ("ids", "attention_mask"))
{outputs} = session.run(None, {{"input_ids": ids, "attention_mask": mask}})
{verdicts}"""
_CONTRIBUTIONS = (
    "`contributions` is documents × tokens × labels. A document's add up to its score minus `base_values` in "
    "`decision.json`, and `batch[0].offsets` has each token's place in the first text."
)


def write(exported: Exported, folder: Path, quantize: bool) -> Usage:
    if objection := _objection(exported):
        raise exported.refuse(_AS_FORMAT, objection)
    classifier, check = exported.classifier, exported.checker(_AS_FORMAT)
    is_exact, columns = classifier.own_explainer == "exact", exported_columns(exported.card)
    exported.write_decision_file(
        folder, **{"base_values": classifier.readout.base[columns].tolist()} if is_exact else {}
    )
    standalone_tokenizer(classifier.tokeniser).save(str(folder / TOKENIZER_FILE), pretty=False)
    merge_adapters(classifier.backbone)
    try:
        program = onnx_graph.trace(classifier)
    except Exception as error:  # torch's exporter has many kinds
        family = classifier.backbone.config.model_type
        raise exported.refuse(_AS_FORMAT, f"torch cannot make one graph of a {family} model") from error
    of_head, model = onnx_graph.save(program, folder / GRAPH_FILE), OnnxModel(onnx_files(folder))

    def scores_of(texts: list[str]) -> np.ndarray:
        try:
            return model.outputs(texts, ["scores"])[0]
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise exported.refuse(_AS_FORMAT, f"its graph fails on texts of other lengths ({error})") from error

    checked = check(scores_of)
    if quantize:
        _quantize(folder / GRAPH_FILE, of_head)
        checked = "Its encoder's weights are rounded to 8 bits, so its scores are not the original model's."
    script = _SCRIPT.format(
        outputs="scores, contributions" if is_exact else "[scores]", verdicts=verdict_lines(exported)
    )
    intro = (
        "In this folder, with only `onnxruntime` and `tokenizers` installed. Any number of texts of any length will do."
    )
    return Usage("onnx", [intro, f"```python\n{script}\n```", _CONTRIBUTIONS * is_exact, checked])


def _objection(exported: Exported) -> str | None:
    card = exported.card
    if card.head.startswith("own:"):
        return f"its head {card.head.removeprefix('own:')} is your own code, which only JAX runs"
    if card.head in HEADS and not HEADS[card.head].runs_in_torch:
        return f"its head {card.head} needs a language model"
    if card.context:
        return "it reads a `context`, which a tokenizer alone cannot fit to the text as it was in training"
    config = exported.classifier.backbone.config
    if card.head == "pretrained" and config.is_encoder_decoder:
        return f"a {config.model_type} classifier looks for its end token, which one graph cannot do for any batch"
    if batching(config, exported.classifier.tokeniser.max_length) != "padded":
        return f"padding may change the states of this {config.model_type} model"
    return None


def standalone_tokenizer(tokeniser: Tokeniser) -> Tokenizer:
    """A tokenizer whose file alone gives the ids that `tokeniser` does."""
    backend = tokeniser.backend.backend_tokenizer
    settings, vocabulary = json.loads(backend.to_str()), backend.get_vocab(with_added_tokens=False)
    # A typed "[SEP]" is text. A special token that the vocabulary lacks has to stay, or later ones would move up.
    settings["added_tokens"] = [
        token | {"content": "\ufffe" * token["special"] + token["content"]}
        for token in settings["added_tokens"]
        if not (token["special"] and token["content"] in vocabulary)
    ]
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    # The card's lines strip each text. Here that would also strip beside added tokens, and hide where a text starts.
    can_strip = not settings["added_tokens"] and '"first"' not in json.dumps(settings["pre_tokenizer"])
    steps = [normalizers.NFC(), *[normalizers.Strip()] * can_strip, *filter(None, [tokenizer.normalizer])]
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.enable_padding(pad_id=tokeniser.pad_id)
    if tokeniser.truncation == "head":
        tokenizer.enable_truncation(tokeniser.max_length)
    else:  # the graph chooses what is read
        tokenizer.no_truncation()
    return tokenizer


def _quantize(graph: Path, of_head: list[str]) -> None:
    """Round the encoder's weights in place. The head stays in fp32, so contributions still add up."""
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    model, weights = onnx.load(graph), graph.with_name(f"{graph.name}.data")
    del model.graph.value_info[:]  # the quantiser infers shapes anew, and stops where they are spelt otherwise
    is_large = weights.exists()
    weights.unlink(missing_ok=True)
    logging.disable(logging.WARNING)  # it advises on the root logger
    try:
        quantize_dynamic(
            model,
            graph,
            op_types_to_quantize=["MatMul", "Gather"],
            nodes_to_exclude=[*of_head, *(f"{name}_MatMul" for name in of_head)],  # as it renames a Gemm
            per_channel=True,
            reduce_range=True,  # with all 8 bits, sums overflow on CPUs without VNNI
            weight_type=QuantType.QInt8,
            use_external_data_format=is_large,
        )
    finally:
        logging.disable(logging.NOTSET)
