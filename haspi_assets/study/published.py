"""Getting a published model back out of a home."""

from dataclasses import asdict
from typing import Any

from haspi_assets.corpora.selection import explainer_options
from haspi_assets.encoding.batching import Runtime
from haspi_assets.errors import InputError, suggestion
from haspi_assets.explain.engine import Engine
from haspi_assets.explain.explanation import Explanation
from haspi_assets.explain.options import NotApplicableError
from haspi_assets.explain.registry import EXPLAINERS, explain
from haspi_assets.models.classifier import Classifier
from haspi_assets.models.opening import open_classifier
from resources.encoders import Encoder, EncoderStore
from resources.gpu import Gpu
from warehouse.home import Home
from warehouse.store import Artefact


def find_model(
    home: Home, study: str, arm: str | None = None, encoder: str | None = None, seed: int | None = None
) -> dict[str, Any]:
    """The manifest's entry for a selected model: by default the reference arm's, first encoder, first seed."""
    manifest = home.read_record(study, "manifest")
    models = [cell for cell in manifest.get("cells", []) if cell["is_model"] and cell["selected"]]
    if not models:
        raise InputError(f"The study {study} has no model in {home.path} yet. Run it first.")
    for key, wanted in {"arm": arm, "encoder": encoder, "seed": seed}.items():
        if wanted is not None:
            known = list(dict.fromkeys(str(model[key]) for model in models if model[key] is not None))
            if not (models := [model for model in models if model[key] == wanted]):
                raise InputError(
                    f"The study {study} has no model with {key} {wanted}. {suggestion(str(wanted), known)}"
                )
    return min(models, key=lambda model: model["arm"] != manifest["reference"])


def open_model(home: Home, model: dict[str, Any], encoders: EncoderStore, gpu: Gpu) -> Classifier:
    """With the very encoder revision and precision that it was fitted on."""
    folder = encoders.folder(Encoder(model["encoder_location"], model["encoder_revision"]))
    runtime = Runtime(**asdict(gpu.place(model["precision"])))
    return open_classifier(home.store.root / model["fingerprint"], folder, runtime)


def explain_text(
    home: Home, study: str, classifier: Classifier, text: str, explainer: str | None
) -> tuple[str, Explanation]:
    """With the study's settings. By default exactly, and where the model rules that out, by Kernel SHAP."""
    name = explainer or ("exact" if classifier.own_explainer == "exact" else "kernel_shap")
    if name not in EXPLAINERS:
        raise InputError(f"There is no explainer {name!r}. {suggestion(name, EXPLAINERS)}")
    if not classifier.card.scored:
        raise InputError(f"No label of {study} has both classes in train, so there is no score to explain.")
    manifest = home.read_record(study, "manifest")
    [train] = (cell for cell in manifest["cells"] if cell["recipe"]["settings"].get("split") == "train")
    settings = {option: manifest["explain"][option] for option in EXPLAINERS[name].options}
    options = explainer_options(
        settings, Artefact(home.store.root / train["fingerprint"]).table("documents"), classifier.tokeniser
    )
    try:
        return name, explain(name, Engine(classifier), classifier.tokeniser([text]), options)[0]
    except NotApplicableError as reason:
        raise InputError(f"The explainer {name} does not apply to this arm: {reason}.") from None
