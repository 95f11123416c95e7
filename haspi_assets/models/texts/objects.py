"""Python objects as functions from texts to scores: an estimator, a transformers pipeline, or a callable."""

import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.errors import InputError
from haspi_assets.models.texts.outputs import ClassScores
from haspi_assets.tables.cells import canonical

_OWN_CLASSES = ("classes_", "model_head.classes_")
"""Where a model lists its classes in the order of its columns: scikit-learn's way, and SetFit's."""
_CLASS_NAMES = ("labels", "id2label", "config.id2label", "label_names", "class_names", "classes")
"""Where a model may say what its classes 0, 1, … are called."""


def function_of(model: Any) -> Callable[[list[str]], Any]:
    if is_estimator(model):
        return _estimating(model, "decision_function" if gives_margins(model) else "predict_proba")
    owner, method = getattr(model, "__self__", None), getattr(model, "__name__", None)
    if method in ("predict_proba", "decision_function") and _declared(owner, _OWN_CLASSES + _CLASS_NAMES):
        return _estimating(owner, method)
    if (task := getattr(model, "task", None)) in ("text-classification", "sentiment-analysis"):
        return lambda texts: ClassScores(model(texts, top_k=None, truncation=True))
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


def is_estimator(model: Any) -> bool:
    return hasattr(model, "predict_proba") or hasattr(model, "decision_function")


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


def gives_votes(model: Any) -> bool:
    """Whether its margins count the duels that each of several classes has won, so that 0 is no cut."""
    estimator = _deciding_estimator(model)
    duels = hasattr(estimator, "decision_function_shape") or hasattr(estimator, "pairwise_indices_")
    return gives_margins(model) and duels and len(getattr(estimator, "classes_", ())) > 2


def _deciding_estimator(model: Any) -> Any:
    """The estimator whose margins a stack or another wrapper passes on."""
    model = _final_estimator(model)
    inner = getattr(model, "final_estimator_", getattr(model, "estimator_", None))
    return model if inner is None else _deciding_estimator(inner)


def _estimating(estimator: Any, method: str) -> Callable[[list[str]], Any]:
    """The estimator's method as a function, unless its columns are known to be something other than classes."""
    name, deciding = type(estimator).__name__, _deciding_estimator(estimator)
    by_pair = getattr(deciding, "decision_function_shape", None) == "ovo" and len(getattr(deciding, "classes_", ())) > 2
    if by_pair and method == "decision_function":
        raise InputError(
            f"This {name} gives a margin for each pair of classes, not for each class. "
            f"Set `decision_function_shape='ovr'` on its {type(deciding).__name__}, which needs no new fit."
        )
    kind = None
    with suppress(AttributeError):  # only scikit-learn's own estimators are sure to have tags
        kind = estimator.__sklearn_tags__().estimator_type
    if kind not in (None, "classifier"):
        raise InputError(
            f"This {name} is no classifier but of the kind {kind}, so its scores may run either way. "
            "Pass a function whose scores are higher for positive texts."
        )
    return partial(_estimate, estimator, method)


def _declared(model: Any, attributes: Sequence[str]) -> list[list[Any]]:
    """The lists of classes that the model has under these attributes."""
    found = []
    for attribute in attributes:
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            classes = attrgetter(attribute)(model)
            if isinstance(classes, dict):
                by_number = {int(number): name for number, name in classes.items()}
                classes = [by_number[number] for number in range(len(classes))]
            if isinstance(classes, list | tuple | np.ndarray | pd.Index) and len(classes):
                found.append(list(classes))
    return found


def _names_of_numbers(model: Any, count: int) -> list[str] | None:
    """What the model calls its `count` classes. None if it does not say, or says two different things."""
    lists = {tuple(map(str, names)) for names in _declared(model, _CLASS_NAMES)}
    fitting = [list(names) for names in lists if len(names) == len(set(names)) == count > 1]
    return fitting[0] if len(fitting) == 1 else None


def _estimate(estimator: Any, method: str, texts: list[str]) -> Any:
    scores = getattr(estimator, method)(texts)
    classes = next(iter(_declared(estimator, _OWN_CLASSES)), None)
    if classes and np.ndim(classes[0]) == 1:  # an output for each label, each with its two classes
        return _of_each_output(scores, classes)
    if hasattr(scores, "columns"):
        return ClassScores(scores)
    try:
        scores = np.asarray(scores.detach().float().cpu() if hasattr(scores, "detach") else scores, float)
    except (TypeError, ValueError):  # dicts, or something that the caller has a message for
        return ClassScores(scores)
    if is_multilabel := getattr(_final_estimator(estimator), "multilabel_", False):
        classes = None
    if classes and len(classes) == 2 and scores.shape[1:] in ((), (1,)):  # the score of the second class
        scores = np.c_[-scores if method == "decision_function" else 1 - scores, scores]
    if scores.ndim != 2:
        return scores
    if classes and len(classes) != scores.shape[1]:
        raise InputError(
            f"This {type(estimator).__name__} gives {scores.shape[1]} scores a text for its {len(classes)} classes. "
            "Pass a function that returns a frame with a column for each class."
        )
    is_numbered = not classes or list(map(str, classes)) == list(map(str, range(len(classes))))
    if is_numbered and (names := _names_of_numbers(estimator, scores.shape[1])):
        return ClassScores(pd.DataFrame(scores, columns=names), by_place=True)
    return scores if is_multilabel else ClassScores(pd.DataFrame(scores, columns=classes) if classes else scores)


def _of_each_output(scores: Sequence[np.ndarray], classes: Sequence[np.ndarray]) -> np.ndarray:
    if other := [name for names in classes for name in names if canonical(name) not in ("0", "1")]:
        raise InputError(
            f"One of the model's outputs has the class {str(other[0])!r}, not 0 or 1. "
            "Pass a function that returns a frame with each label's score."
        )
    ones = [[canonical(name) == "1" for name in names] for names in classes]
    if isinstance(scores, np.ndarray) and scores.ndim == 2:  # a chain gives each output's class 1
        return scores
    return np.column_stack([output[:, is_one].sum(axis=1) for output, is_one in zip(scores, ones, strict=True)])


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
