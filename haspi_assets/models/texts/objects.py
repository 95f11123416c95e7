"""Python objects as functions from texts to scores: an estimator, a transformers pipeline, or a callable."""

import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.errors import InputError


def function_of(model: Any) -> Callable[[list[str]], Any]:
    if hasattr(model, "predict_proba") or hasattr(model, "decision_function"):
        return partial(_estimate, model)
    if (task := getattr(model, "task", None)) in ("text-classification", "sentiment-analysis"):
        return partial(model, top_k=None, truncation=True)
    if task and hasattr(model, "tokenizer"):
        raise InputError(
            f"This is a {task} pipeline. Pass a text-classification one, or a function that returns scores."
        )
    if not callable(model):
        raise InputError(
            f"A {type(model).__name__} has no predict_proba, is no pipeline, and cannot be called. "
            "Pass a function from a list of texts to their scores."
        )
    return model


def gives_margins(model: Any) -> bool:
    return hasattr(model, "decision_function") and not hasattr(model, "predict_proba")


def picks_one_class(model: Any) -> bool:
    classes = getattr(model, "classes_", None)
    return (
        classes is not None and np.ndim(classes[0]) == 0 and not getattr(_final_estimator(model), "multilabel_", False)
    )


def refuse_own_threshold(model: Any, name: str) -> None:
    """Refuse a model that has a threshold of its own, where the user gave none.

    The model's threshold may be for either class, and on any scale.
    """
    estimator = _final_estimator(model)
    threshold = getattr(estimator, "best_threshold_", getattr(estimator, "threshold", None))
    if isinstance(threshold, float | int):
        raise InputError(f"{name} decides at a threshold of its own, {threshold}. Give the `threshold` to audit it at.")


def _final_estimator(model: Any) -> Any:
    """The estimator at the end of pipelines and searches."""
    inner = model[-1] if hasattr(model, "steps") else getattr(model, "best_estimator_", model)
    return model if inner is model else _final_estimator(inner)


def _estimate(estimator: Any, texts: list[str]) -> Any:
    scores = estimator.decision_function(texts) if gives_margins(estimator) else estimator.predict_proba(texts)
    classes = getattr(estimator, "classes_", None)
    if isinstance(classes, list) and np.ndim(classes[0]) == 1:  # an output for each label, each with its two classes
        return np.column_stack(
            [label_scores[:, -1] * (names[-1] == 1) for label_scores, names in zip(scores, classes, strict=True)]
        )
    if classes is None or not picks_one_class(estimator) or isinstance(scores, pd.DataFrame):
        return scores
    if np.ndim(scores) == 1:  # the margin of the second class
        return pd.DataFrame({classes[0]: -scores, classes[1]: scores})
    return pd.DataFrame(scores, columns=classes)


def load_skops(path: Path, trusted: Sequence[str]) -> Any:
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is no skops file. A pickle is not loaded, since it can run any code. If you trust it, convert it: "
            f"python -c \"import joblib, skops.io; skops.io.dump(joblib.load({path.name!r}), 'model.skops')\""
        )
    import skops.io

    try:
        if unknown := [name for name in skops.io.get_untrusted_types(file=path) if name not in trusted]:
            raise InputError(
                f"{path} holds types that are not known to be safe. If you trust them, add to the arm: "
                f"`trusted: [{', '.join(unknown)}]`."
            )
        return skops.io.load(path, trusted=list(trusted))
    except InputError:
        raise
    except Exception as error:  # whatever a damaged archive or a missing module leads to
        raise InputError(f"{path} cannot be loaded with skops: {type(error).__name__}: {error}") from None
