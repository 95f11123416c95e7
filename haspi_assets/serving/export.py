"""A published model as a folder that stands alone, in one of several formats, with a model card."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from haspi_assets.errors import InputError
from haspi_assets.serving import onnx_export, safetensors_export, transformers_export
from haspi_assets.serving.exported import Exported
from haspi_assets.serving.model_card import Usage, model_card, verdict_lines


def _write_decision(exported: Exported, folder: Path, quantize: bool) -> Usage:
    if quantize:
        raise exported.refuse("in int8", "this export has only its thresholds")
    exported.write_decision_file(folder)
    script = f"import json, numpy as np\n\n{verdict_lines(exported)}"
    intro = (
        "`decision.json` turns this model's `scores`, as documents × its `labels`, into the verdicts that were audited."
    )
    return Usage(None, [intro, f"```python\n{script}\n```"])


FORMATS: dict[str, Callable[[Exported, Path, bool], Usage]] = {
    "safetensors": safetensors_export.write,
    "onnx": onnx_export.write,
    "transformers": transformers_export.write,
    "decision": _write_decision,
}


def export_model(
    exported: Exported, out: Path, format: str, compare: Callable[[Path], Sequence[str]] | None = None
) -> None:
    """Write the model to the folder `out`, which appears whole or not at all.

    With `compare` it is quantised. That gets the new folder, and returns the card's part on what it cost.
    """
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder, and is left as it is. Choose another with --out.")
    if (out := out.resolve()) == Path.cwd():
        raise InputError(
            "An export takes the place of its folder, so that cannot be the current one. Name a new folder."
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        (folder := Path(scratch) / "model").mkdir()
        usage = FORMATS["decision" if exported.only_has_scores else format](exported, folder, compare is not None)
        card = model_card(exported, usage, compare(folder) if compare else ())
        (folder / "README.md").write_text(card, encoding="utf-8")
        for weights in folder.rglob("*.safetensors"):  # written for their owner alone, and a service may be another
            shutil.copymode(folder / "README.md", weights)
        folder.replace(out)
