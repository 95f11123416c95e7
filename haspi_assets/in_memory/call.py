"""`audit`: from a frame and keywords to the study that the command would run."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.errors import InputError
from haspi_assets.in_memory.measuring import audit_table
from haspi_assets.in_memory.result import AuditResult
from haspi_assets.models.texts.objects import function_of, gives_margins, picks_one_class, refuse_own_threshold
from haspi_assets.models.texts.outputs import Wanted
from haspi_assets.models.texts.scorer import Scorer
from haspi_assets.report.words import quoted
from haspi_assets.study_file.auditing import Audit
from haspi_assets.study_file.inferring import arm_names, read_columns
from haspi_assets.study_file.loading import Settings
from haspi_assets.tables.cells import canonical, cell_text, document_text
from haspi_assets.tables.frames import FRAME, as_pandas, frame_table

Columns = str | Sequence[str]


def _listed(value: Any) -> list[Any]:
    is_one = isinstance(value, str | Mapping) or not np.iterable(value)
    return [] if value is None else [value] if is_one else list(value)


def _texts(value: Any) -> list[str]:
    return list(map(cell_text, _listed(value)))


def _names(keyword: str, value: Any) -> list[str]:
    if isinstance(value, pd.Series | np.ndarray) and len(value) and not isinstance(next(iter(value)), str):
        raise InputError(f"`{keyword}` takes the name of a column, not its values: frame.assign({keyword}=values).")
    return _texts(value)


def _one(keyword: str, value: Any) -> str:
    if len(names := _names(keyword, value)) != 1:
        raise InputError(f"`{keyword}` takes one column, not {len(names)}.")
    return names[0]


def audit(
    frame: Any,
    *,
    truth: str,
    predicted: Columns | None = None,
    groups: Columns = (),
    text: str | None = None,
    model: Any = None,
    threshold: float | None = None,
    positive: Any = None,
    negative: Any = None,
    truth_at_least: float | None = None,
    predicted_positive: Any = None,
    confidence: str | None = None,
    unknown_group: Any = None,
    cluster: str | None = None,
    id: str | None = None,
    weight: str | None = None,
    keep: Columns = (),
    slices: bool = False,
    exclusive: bool = False,
    require: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] = (),
    name: str = "audit",
    columns: Sequence[str] | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
) -> AuditResult:
    """`haspi-assets audit` for a pandas, Polars or Arrow frame, or a file. Each keyword is the option of its name.

    `model` scores the column `text`. It is anything with `predict_proba`, a transformers pipeline, a function from a
    list of texts to their scores, or a dict of several by name. All are compared with the first of `predicted`, or
    else with the first model.
    """
    models = {} if model is None else dict(model) if isinstance(model, Mapping) else {"model": model}
    if not (models or _listed(predicted)) or (models and text is None):
        raise InputError("Give a column as `predicted`, or a `model` and the column of its `text`.")
    given = {"text": text, "id": id, "cluster": cluster, "weight": weight}
    corpus: Settings = {key: _one(key, column) for key, column in given.items() if column is not None}
    options = Audit(
        truth=_one("truth", truth),
        predicted=_names("predicted", predicted),
        groups=_names("groups", groups),
        positive=_texts(positive),
        negative=_texts(negative),
        truth_at_least=truth_at_least,
        predicted_positive=_texts(predicted_positive),
        confidence=confidence,
        threshold=threshold,
        unknown_group=_texts(unknown_group),
        require=_listed(require),
        slices=slices,
        exclusive=exclusive,
    )
    wanted = [*options.columns, *corpus.values(), *(kept := _names("keep", keep))]
    if isinstance(frame, str | Path):
        table = read_columns(path := Path(frame), wanted, {"columns": columns, "sheet": sheet, "encoding": encoding})
    else:
        path, table = FRAME, frame_table(as_pandas(frame), wanted)
    arms = options.arms(path, table, labels := options.labels(path, table))
    corpus |= {"keep": kept} if kept else {}
    # Checked before any model is called.
    unscored = {"method": "scores", "scores": dict.fromkeys(labels, options.truth)}
    names = arm_names([*arms, *map(str, models)])[len(arms) :]
    options.study(path, name, labels, arms | dict.fromkeys(names, unscored), corpus)
    picking_one, may_pick_one = [], threshold is None and len(labels) > 1
    for arm, scorer in zip(names, models.values(), strict=True):
        its_options = replace(options, exclusive=True) if may_pick_one and picks_one_class(scorer) else options
        scores = _scores(scorer, arm, table, corpus, labels, its_options)
        table = table.assign(**{f"{arm}: {label}": cells.to_numpy() for label, cells in scores.items()})
        columns_of = {label: {"column": f"{arm}: {label}"} for label in scores}
        cut = threshold if threshold is not None else 0 if gives_margins(scorer) else 0.5
        arms[arm] = {"method": "scores", "scores": columns_of, "threshold": cut}
        if its_options.exclusive or (may_pick_one and np.allclose(scores.sum(axis=1), 1, atol=1e-2)):
            picking_one.append(arm)  # its most probable class is its verdict
    options = replace(options, exclusive=exclusive or len(picking_one) == len(arms))
    study = options.study(path, name, labels, options.on_one_scale(path, table, arms), corpus)
    result = audit_table(study, path, table, picking_one)
    if picking_one and (judged_apart := [arm for arm in names if arm not in picking_one]):
        result.notes.append(
            f"The verdict of {quoted(picking_one)} is the most probable class, and {quoted(judged_apart)} is judged on "
            "each class apart. Pass exclusive=True to take the highest score of every model."
        )
    for note in result.notes:
        warnings.warn(note, stacklevel=2)
    return result


def _scores(
    model: Any, arm: str, table: pd.DataFrame, corpus: Settings, labels: Settings, options: Audit
) -> pd.DataFrame:
    """Score each text, and return a column for each label that the model knows."""
    named = dict.fromkeys(labels, options.predicted_positive) if options.predicted_positive and len(labels) == 1 else {}
    true = {label: rule.get("positive", []) for label, rule in labels.items()}
    wanted = Wanted(list(labels), named, true, options.exclusive)
    title = getattr(model, "__name__", None) or f"the {type(model).__name__} ‘{arm}’"
    if options.threshold is None:
        refuse_own_threshold(model, title)
    scorer = Scorer(title, function_of(model), wanted, 4096 if hasattr(model, "classes_") else 64)
    ids = table[corpus["id"]].tolist() if "id" in corpus else range(1, len(table) + 1)
    scores = pd.DataFrame(scorer(list(map(document_text, table[corpus["text"]])), ids), columns=list(labels)).dropna(
        axis=1
    )
    if options.threshold is None and not gives_margins(model) and ((scores - 0.5).abs() > 0.5 + 1e-6).any(axis=None):
        raise InputError(f"{title} gives scores outside 0 to 1. Give their `threshold`.")
    if not named and list(map(canonical, options.positive)) == ["0"] and scores.isin([0, 1]).all(axis=None):
        raise InputError(f"{title} returns 0 and 1, and the positive class is 0. Pass its verdicts as `predicted`.")
    return scores
