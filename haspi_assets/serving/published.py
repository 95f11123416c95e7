"""Getting a published model back out of a home."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from haspi_assets.corpora.corpus import TRUE_VALUES
from haspi_assets.corpora.splits.selection import background
from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.units import Unit, in_units
from haspi_assets.errors import InputError, suggestion
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.explanation import Explanation
from haspi_assets.explain.options import NotApplicableError, Options, WrongValuesError, explainer_options
from haspi_assets.explain.registry import EXPLAINERS, explain
from haspi_assets.models.classifier import Classifier
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.opening import open_classifier
from haspi_assets.models.own_code import blaming, load_object
from haspi_assets.models.texts.words import WordClassifier
from haspi_assets.sections import split_reference
from haspi_assets.study_file.arms import Arm
from haspi_assets.study_file.arms.texts import CHAT_TEMPLATE, Surroundings
from haspi_assets.study_file.explain_section import ExplainSection
from resources.encoders import Encoder, EncoderStore
from resources.gpu import Gpu
from warehouse.home import Home
from warehouse.query import query
from warehouse.store import Artefact

EXPORT_RECORD, ENCODER_FOLDER = "export.json", "encoder"


def find_model(
    home: Home,
    study: str,
    arm: str | None = None,
    encoder: str | None = None,
    seed: int | None = None,
    fold: int | None = None,
) -> dict[str, Any]:
    """The manifest's entry for a selected model: by default the reference arm's, first encoder, seed and fold."""
    manifest = home.read_record(study, "manifest")
    models = [cell for cell in manifest.get("cells", []) if cell["is_model"] and cell["selected"]]
    if not models:
        raise InputError(f"The study {study} has no model in {home.path} yet. Run it first.")
    for key, wanted in {"arm": arm, "encoder": encoder, "seed": seed, "fold": fold}.items():
        if wanted is not None:
            choices = list(dict.fromkeys(str(model[key]) for model in models if model[key] is not None))
            models = [model for model in models if model[key] == wanted]
            if not models:
                advice = suggestion(str(wanted), choices) if choices else f"Leave it out: no {key} applies here."
                raise InputError(f"The study {study} has no model with {key} {wanted}. {advice}")
    # Models that can be opened come before tables of scores, and among them the reference arm's come first.
    model = min(
        models,
        key=lambda candidate: (
            not (candidate["encoder"] or "text_arm" in candidate),
            candidate["arm"] != manifest["reference"],
        ),
    )
    model_cells = (cell for cell in manifest["cells"] if cell.get("model_id") == model["model_id"])
    thresholds_cell = next((cell for cell in model_cells if "thresholds" in cell["tables"]), model)
    return model | {"card": thresholds_cell["fingerprint"]}


def card_of(home: Home, model: dict[str, Any]) -> Card:
    """The model's card, with the thresholds that its published predictions used."""
    if not (home.store.find(model["fingerprint"]) and home.store.find(model["card"])):
        raise InputError(f"The files of {model['model_id']} are missing or damaged. Run the study again.")
    return Card.load(home.store.root / model["card"])


def encoder_folder(model: dict[str, Any], encoders: EncoderStore) -> Path:
    """The folder of the exact encoder revision that the model was fitted on."""
    if model["encoder"] is None:
        raise InputError(
            f"The arm {model['arm']} is a table of scores, so there is no model to open. Choose another with --arm."
        )
    return encoders.folder(Encoder(model["encoder_location"], model["encoder_revision"]))


def open_model(home: Home, model: dict[str, Any], encoders: EncoderStore, gpu: Gpu) -> Classifier:
    placement = gpu.place(model["precision"])
    placement.warn_if_slow()
    runtime = Runtime(**asdict(placement))
    card = card_of(home, model)
    if "text_arm" in model:
        weights = (encoder_folder(model, encoders), runtime) if model["encoder"] else None
        inputs = model["recipe"]["inputs"]
        surroundings = Surroundings(
            home.replies,
            inputs.get("code"),
            weights,
            card.max_length,
            inputs.get(CHAT_TEMPLATE),
            inputs.get(TRUE_VALUES),
        )
        arm: Any = TypeAdapter(Arm).validate_python(model["text_arm"])
        return WordClassifier(arm.scorer(card.labels, card.options, surroundings), card)
    classifier = open_classifier(home.store.root / model["fingerprint"], encoder_folder(model, encoders), runtime)
    classifier.card = card
    return classifier


def thresholds_by_group(home: Home, model: dict[str, Any]) -> list[dict[str, Any]]:
    with query(
        home, "SELECT label, axis, group_name, threshold FROM group_thresholds WHERE model_id = ?", [model["model_id"]]
    ) as (columns, rows):
        return [dict(zip(columns, row, strict=True)) for row in rows]


def study_options(home: Home, study: str, classifier: Classifier, explainer: str) -> Options:
    manifest = home.read_record(study, "manifest")
    documents_cell = next(cell for cell in manifest["cells"] if "documents" in cell["tables"])
    section = ExplainSection.model_validate(manifest["explain"])
    settings = {"unit": section.unit} | section.options_of(explainer)
    if ":" in explainer:
        file, function = split_reference(explainer)
        settings["own"] = load_own(section.files.get(explainer) or file, function)
    training = Artefact(home.store.root / documents_cell["fingerprint"]).table("documents")
    return explainer_options(settings, background(training, settings), classifier.tokeniser)


def load_own(file: Path, function: str) -> Callable[..., Any]:
    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    return blaming(file)(load_object(file, function))


def stored_document(home: Home, study: str, doc_id: str) -> dict[str, Any]:
    """A document of the study, with its text, split and fold, and its context and paragraphs if it has any."""
    cells = (cell for cell in home.read_record(study, "manifest").get("cells", []) if "documents" in cell["tables"])
    for artefact in filter(None, (home.store.find(cell["fingerprint"]) for cell in cells)):
        for row in artefact.table("documents").loc[lambda rows: rows["doc_id"] == doc_id].to_dict("records"):
            return {str(key): value for key, value in row.items() if np.iterable(value) or pd.notna(value)}
    raise InputError(f"The study {study} has no document {doc_id!r}. Their ids are in the table documents.")


def explain_text(
    classifier: Classifier,
    text: str,
    context: str,
    explainer: str | None,
    options: Callable[[str], Options],
    *,
    unit: Unit | None = None,
    paragraphs: Sequence[int] | None = None,
) -> tuple[str, Explanation]:
    """Explain one text, and return the explainer's name with the explanation.

    The default explainer is `exact`, or Kernel SHAP where the model rules that out.
    """
    name = explainer or ("exact" if classifier.own_explainer == "exact" else "kernel_shap")
    if name not in EXPLAINERS and not re.fullmatch(r".+\.py:[^\W\d]\w*", name):
        raise InputError(f"There is no explainer {name!r}. {suggestion(name, EXPLAINERS)}")
    if not classifier.card.scored:
        raise InputError("No label has both classes in train, so there is no score to explain.")
    if context and not classifier.card.context:
        raise InputError(
            "This model reads no context: only arms fitted with a `corpus.context` do. Leave the context out."
        )
    settings = options(name)
    if settings.own is None and ":" in name:
        settings = replace(settings, own=load_own(*split_reference(name)))
    tokens = in_units(classifier.tokeniser([(context, text)])[0], text, unit or settings.unit, paragraphs)
    classifier.require_verdicts([tokens])
    try:
        return name, explain(name, Engine(classifier), [tokens], settings)[0]
    except NotApplicableError as reason:
        raise InputError(f"The explainer {name} does not apply to this arm: {reason}.") from None
    except WrongValuesError as error:
        raise InputError(f"{name} {error}.") from None
