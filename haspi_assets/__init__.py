"""Fairness and explanation audits of text classifiers. The names in `__all__` are the public API."""

import importlib
import os
from typing import Any

# Each library reads these when it is first imported, so they are set before any other module runs.
os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "1")
os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_EXPORTS = {
    "AuditResult": "haspi_assets.in_memory.result",
    "CellError": "haspi_assets.errors",
    "Chi2Head": "haspi_assets.in_memory.chi2_head",
    "DrawnSample": "haspi_assets.in_memory.sampling",
    "InputError": "haspi_assets.errors",
    "Study": "haspi_assets.study_file.schema",
    "StudyRun": "haspi_assets.api",
    "TextClassifier": "haspi_assets.serving.text_classifier",
    "audit": "haspi_assets.in_memory.call",
    "fit_chi2_head": "haspi_assets.in_memory.chi2_head",
    "load_classifier": "haspi_assets.api",
    "load_study": "haspi_assets.study_file.loading",
    "run_study": "haspi_assets.api",
    "sample": "haspi_assets.in_memory.sampling",
}
__all__ = [
    "AuditResult",
    "CellError",
    "Chi2Head",
    "DrawnSample",
    "InputError",
    "Study",
    "StudyRun",
    "TextClassifier",
    "audit",
    "fit_chi2_head",
    "load_classifier",
    "load_study",
    "run_study",
    "sample",
]


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_EXPORTS[name]), name)
