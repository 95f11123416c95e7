"""What the UI shows of an artefact."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from haspi_assets.checks import CheckResult
from haspi_assets.pipeline.steps.conclusions import REQUIREMENT
from haspi_assets.text import printable
from warehouse.store import Artefact

RESULTS_STAY = "Until then the earlier results stay published."
_NEXT_STEP = {
    "warn": "This is a warning: the results are published, and their report repeats it.",
    "error": f"Fix the data or the study, and materialize the study's plan. {RESULTS_STAY}",
}
_BROKEN = "Read the study's report. A broken requirement stops no run: these results are published."


def without_links(text: str) -> str:
    """For a description, which the UI reads as Markdown: a user's words must not load an image."""
    return re.sub(r"[<\\]|(?<=[!\]])[\[(]", r"\\\g<0>", printable(text))


def _plain(value: Any) -> Any:
    return printable(value) if isinstance(value, str) else value


def _rounded(value: Any) -> Any:
    """For a headline. The tables keep every digit."""
    if isinstance(value, float):
        return float(f"{value:.3g}") if abs(value) < 100 else round(value, 0)
    return "not available" if value is None else _plain(value)


def table_metadata(rows: Sequence[Mapping[str, Any]]) -> dg.MetadataValue:
    """A table value, not Markdown: the UI shows its cells as text, whatever they hold."""
    records = [dg.TableRecord({name: _plain(value) for name, value in row.items()}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in rows[0]]))


def image_metadata(name: str, png: bytes) -> dg.MetadataValue:
    return dg.MetadataValue.md(f"![{name}](data:image/png;base64,{base64.b64encode(png).decode()})")


def artefact_metadata(artefact: Artefact) -> dict[str, Any]:
    record = artefact.record
    metadata = {printable(name): _rounded(value) for name, value in record["headline"].items()}
    for path in sorted(artefact.folder.glob("*.png")):
        metadata[path.stem] = image_metadata(path.stem, path.read_bytes())
    if record["preview"]:
        metadata["preview"] = table_metadata(record["preview"])
    return metadata | {
        "seconds to build": _rounded(record["seconds"]),
        "folder": dg.MetadataValue.path(artefact.folder),
    }


def check_fields(result: CheckResult) -> dict[str, Any]:
    """For an AssetCheckResult or an AssetCheckEvaluation."""
    metadata: dict[str, Any] = {"expected": printable(result["expected"]), "actual": printable(result["actual"])}
    if not result["passed"]:
        is_requirement = result["check_name"] == REQUIREMENT.name
        metadata["what to do"] = _BROKEN if is_requirement else _NEXT_STEP[result["severity"]]
    if rows := result.get("failing_rows"):
        metadata["failing rows"] = table_metadata([{"row": row} for row in rows])
    return {
        "check_name": result["check_name"],
        "passed": result["passed"],
        "severity": dg.AssetCheckSeverity(result["severity"].upper()),
        "metadata": metadata,
    }
