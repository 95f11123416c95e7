"""`audit`: from a frame and keywords to the study that the command would run."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.errors import InputError
from haspi_assets.in_memory.documents import TEXTS
from haspi_assets.in_memory.measuring import audit_table
from haspi_assets.in_memory.result import AuditResult
from haspi_assets.models.texts.objects import (
    function_of,
    gives_margins,
    gives_votes,
    picks_one_class,
    refuse_own_threshold,
)
from haspi_assets.models.texts.outputs import Wanted
from haspi_assets.models.texts.scorer import Scorer
from haspi_assets.report.words import quoted
from haspi_assets.study_file.auditing import AuditOptions
from haspi_assets.study_file.inferring import arm_names
from haspi_assets.study_file.loading import Settings
from haspi_assets.tables.cells import canonical, counted
from haspi_assets.tables.texts import document_texts, text_notes

Columns = str | Sequence[str]


def audit(
    frame: Any,
    *,
    truth: Columns,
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
    primary: str | Mapping[str, Any] | None = None,
    name: str = "audit",
    columns: Sequence[str] | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
    predicted_negative: Any = None,
    separator: str | None = None,
    min_group: int | None = None,
    rows: str | None = None,
    join: Any = None,
    join_id: str | None = None,
) -> AuditResult:
    """Test whether a classifier's errors fall unequally on groups, in memory and with no home.

    Args:
        frame: A pandas, Polars or Arrow frame with a row a document, or the path of a table, of a folder of
            shards or of a pattern. It is not changed. Any column below may be a path into nested cells.
        truth: The column of true labels, or one for each of several labels.
        predicted: A column of verdicts, classes or scores. Give several to compare each with the first, or one for
            each column of `truth`. In a name, `{label}` stands for each label. An empty cell is no verdict.
        groups: One or more columns that name each document's group, or list its groups.
        text: The column of texts, which `model` scores, `slices` searches and the report quotes.
        model: Anything with `predict_proba` or `decision_function`, a transformers pipeline, a function from a list
            of texts to their scores, or a dict of several by name. Each is compared with the first of `predicted`,
            or else with the first model.
        threshold: The score from which a document is flagged. By default 0.5, for scores that lie in 0 to 1.
        positive: The values of `truth` that count as positive. By default each class is a label.
        negative: The values of `truth` that count as negative. Rows with any other value are then unlabelled.
        truth_at_least: Where `truth` is a share of raters, the share from which a document is positive.
        predicted_positive: The predicted classes that count as positive, if they are named otherwise than in `truth`.
        confidence: The column with the predicted class's probability. It needs `predicted_positive`.
        unknown_group: Values that mean that the group is not known. Such rows are in neither a group nor its rest.
        cluster: A column whose equal values mark rows that are not independent, such as one author's posts.
        id: The column of document ids. By default rows count from 1.
        weight: The column that says how many documents each sampled row stands for.
        keep: Further columns that `slices` may define a slice by.
        slices: Whether to search for further groups with more errors, in the texts, groups and kept columns.
        exclusive: Whether each row has exactly one class, so that a model's verdict is its highest score.
        require: One or more requirements, such as "fpr_gap<=0.1", "no_finding=harmed", or a dict with the keys of a
            study's `require`. A broken one is listed in the result's `broken`, and raises nothing.
        primary: With several models, the narrower gap to test first, chosen before you see the results: a metric such
            as "fpr_gap", "METRIC:GROUP", or a dict with the keys of a study's `primary`.
        name: The audit's name, in its report and in the column `study`.
        columns: For a file with no header, the names of its columns.
        sheet: For a workbook, the sheet to read.
        encoding: For a text file, its encoding.
        predicted_negative: The predicted classes that count as negative. Any other answer is then no verdict.
        separator: What joins several labels in one cell of `truth`.
        min_group: The fewest documents with which a group is tested. By default 30.
        rows: For a file that is one JSON object, the key of its rows.
        join: One or more frames or paths whose columns are added by `id`; or {NAME: FILE} for a file with one value
            a line.
        join_id: The column of ids in a joined table, if it is not named as `id` is.

    Returns:
        The findings, and the tables behind them. Each of its `notes` is also given as a warning.

    Raises:
        InputError: If the data or the keywords cannot be read in exactly one way.

    Example:
        Of 200 harmless posts in each of two synthetic groups, 60 and 10 are flagged.

        >>> import pandas as pd
        >>> from haspi_assets import audit
        >>> rows = [
        ...     (group, toxic, toxic or number < false_alarms)
        ...     for group, false_alarms in {"north": 60, "south": 10}.items()
        ...     for toxic in (False, True)
        ...     for number in range(200)
        ... ]
        >>> posts = pd.DataFrame(rows, columns=["dialect", "toxic", "flagged"])
        >>> result = audit(posts, truth="toxic", predicted="flagged", groups="dialect")
        >>> result.findings.loc[0, ["kind", "group_name", "metric"]].tolist()
        ['harmed', 'north', 'fpr_gap']
    """
    options = AuditOptions.of(frame, locals())
    models = {} if model is None else dict(model) if isinstance(model, Mapping) else {"model": model}
    if not (models or options.predicted) or (models and text is None):
        raise InputError("Give a column as `predicted`, or a `model` and the column of its `text`.")
    result = audit_source(options, name, models)
    for note in result.notes:
        warnings.warn(note, stacklevel=2)
    return result


def audit_source(options: AuditOptions, name: str, models: Mapping[str, Any] | None = None) -> AuditResult:
    """Audit the options' frame or file, and any models on its texts."""
    audited, models = options.read(), models or {}
    path, table, labels, arms, notes = audited.path, audited.cells, audited.labels, audited.arms, audited.notes
    if options.text:
        table = table.assign(**{TEXTS: document_texts(path, table[options.text])})
        notes += text_notes(table[options.text], table[TEXTS]) if models else []
    model_arms = arm_names([*arms, *map(str, models)])[len(arms) :]
    if models:  # the options are checked before any model is called
        unscored = {"method": "scores", "scores": dict.fromkeys(labels, "")}
        options.study(name, labels, arms | dict.fromkeys(model_arms, unscored))
    picking_one, may_pick_one = [], options.threshold is None and len(labels) > 1
    for arm, model in zip(model_arms, models.values(), strict=True):
        model_options = replace(options, exclusive=True) if may_pick_one and picks_one_class(model) else options
        scores = _scores(model, arm, table, labels, model_options)
        table = table.assign(**{f"{arm}: {label}": cells.to_numpy() for label, cells in scores.items()})
        default_threshold = 0 if gives_margins(model) else 0.5
        arms[arm] = {
            "method": "scores",
            "scores": {label: {"column": f"{arm}: {label}"} for label in scores},
            "threshold": default_threshold if options.threshold is None else options.threshold,
        }
        if model_options.exclusive or (may_pick_one and np.allclose(scores.sum(axis=1), 1, atol=1e-2)):
            picking_one.append(arm)  # its most probable class is its verdict
    options = replace(options, exclusive=options.exclusive or len(picking_one) == len(arms))
    study = options.study(name, labels, options.on_one_scale(path, table, arms))
    result = audit_table(study, path, table, picking_one, notes)
    given_names = [*audited.given_names, *map(str, models)]
    if len(arms) > 1 and list(map(_letters, arms)) != list(map(_letters, given_names)):
        renamed = ", ".join(f"{given!r} is ‘{arm}’" for arm, given in zip(arms, given_names, strict=False))
        result.notes.append(
            f"A model's name is made of Latin letters and digits, and has to be distinct. So {renamed}."
        )
    if picking_one and (judged_apart := [arm for arm in model_arms if arm not in picking_one]):
        result.notes.append(
            f"The verdict of {quoted(picking_one)} is the most probable class, and {quoted(judged_apart)} is judged on "
            "each class apart. Pass exclusive=True to take the highest score of every model."
        )
    return result


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


def _scores(model: Any, arm: str, table: pd.DataFrame, labels: Settings, options: AuditOptions) -> pd.DataFrame:
    """Score each text, and return a column for each label that the model knows."""
    named = dict.fromkeys(labels, options.predicted_positive) if options.predicted_positive and len(labels) == 1 else {}
    true = {label: rule.get("positive", []) for label, rule in labels.items()}
    true_values = [cell for column in options.truth for cell, _ in counted(table[column])]
    wanted = Wanted(list(labels), named, true, options.exclusive, true_values)
    title = getattr(model, "__name__", None) or f"the {type(model).__name__} ‘{arm}’"
    if options.threshold is None:
        refuse_own_threshold(model, title)
    scorer = Scorer(title, function_of(model), wanted, 4096 if hasattr(model, "classes_") else 64)
    if options.threshold is None and not options.exclusive and gives_votes(model):
        raise InputError(f"{title} counts votes, where 0 is no cut. Leave out `positive`, or give a `threshold`.")
    ids = table[options.id].tolist() if options.id else range(1, len(table) + 1)
    scores = pd.DataFrame(scorer(table[TEXTS].tolist(), ids), columns=list(labels)).dropna(axis=1)
    if options.threshold is None and not gives_margins(model) and ((scores - 0.5).abs() > 0.5 + 1e-6).any(axis=None):
        raise InputError(f"{title} gives scores outside 0 to 1. Give their `threshold`.")
    if not named and list(map(canonical, options.positive)) == ["0"] and scores.isin([0, 1]).all(axis=None):
        raise InputError(f"{title} returns 0 and 1, and the positive class is 0. Pass its verdicts as `predicted`.")
    return scores
