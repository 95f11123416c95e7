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
        raise InputError(f"A {type(model).__name__} has no predict_proba, is no pipeline, and cannot be called.")
    return model


def gives_margins(model: Any) -> bool:
    return hasattr(model, "decision_function") and not hasattr(model, "predict_proba")


def _estimate(estimator: Any, texts: list[str]) -> Any:
    scores = estimator.decision_function(texts) if gives_margins(estimator) else estimator.predict_proba(texts)
    classes, last = getattr(estimator, "classes_", None), estimator[-1] if hasattr(estimator, "steps") else estimator
    if isinstance(classes, list) and np.ndim(classes[0]) == 1:  # an output for each label, each with its two classes
        return np.column_stack([own[:, -1] * (names[-1] == 1) for own, names in zip(scores, classes, strict=True)])
    if classes is None or getattr(last, "multilabel_", False) or isinstance(scores, pd.DataFrame):
        return scores
    if np.ndim(scores) == 1:  # the margin of the second class
        return scores if list(classes) == [0, 1] else pd.DataFrame({classes[0]: -scores, classes[1]: scores})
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
