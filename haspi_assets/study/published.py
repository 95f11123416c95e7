"""Getting a published model back out of a home."""

from dataclasses import asdict
from typing import Any

from haspi_assets.encoding.batching import Runtime
from haspi_assets.errors import InputError, suggestion
from haspi_assets.models.classifier import Classifier, open_classifier
from resources.encoders import Encoder, EncoderStore
from resources.gpu import Gpu
from warehouse.home import Home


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
