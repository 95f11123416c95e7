"""What somebody else's model returned, as one score for each text and label."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from haspi_assets.errors import InputError, suggestion
from haspi_assets.tables.cells import MISSING, canonical, cell_text, number_of


class OutputError(Exception):
    """The message completes a sentence that starts with the model's name."""


@dataclass(frozen=True)
class Wanted:
    labels: Sequence[str]
    positive: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For a label, the model's classes that count, where the user has named them."""
    true_classes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For a label, the values that are positive in the corpus."""
    exclusive: bool = False
    true_values: Collection[Any] = ()
    """All values of the column of true labels, where they are known."""


@dataclass(frozen=True)
class ClassScores:
    """The output of an estimator or a pipeline. Its columns are classes, in an order that is the model's own affair."""

    scores: Any
    by_place: bool = False
    """Whether the user may also name a class by the number of its column."""
    are_independent: bool = False
    """Whether the scores are known not to be shares of one whole, even where they happen to sum to 1."""


def score_matrix(output: Any, count: int, wanted: Wanted) -> np.ndarray:
    """Turn a model's output for `count` texts into texts × labels. A label that the model does not score is masked."""
    of_classes = isinstance(output, ClassScores)
    table, is_named = _table(output.scores if of_classes else output)
    if len(table) != count:
        raise OutputError(f"returned {len(table):,} scores for {count:,} text{'' if count == 1 else 's'}")
    try:
        values = table.to_numpy(float, na_value=np.nan)
    except (ValueError, TypeError):
        raise OutputError(
            f"returned {table.to_numpy().tolist()[0]!r:.60}, which is no score or verdict of 1 or 0"
        ) from None
    scores = np.ma.masked_all((count, len(wanted.labels)))
    sums_to_one = values.shape[1] > 1 and np.allclose(np.nan_to_num(values.sum(axis=1), nan=1), 1, atol=1e-2)
    sums_to_one = sums_to_one and not (of_classes and output.are_independent)
    is_pair = sums_to_one or np.array_equal(values, -values[:, ::-1])  # probabilities, or one margin from each side
    names = list(map(str, table.columns))
    if of_classes and output.by_place:
        wanted = _with_places_named(wanted, names)
    if of_classes and not wanted.positive:
        _refuse_unmatched_numbers(names, is_named, sums_to_one and count > 1, wanted)
    columns_by_label = _columns(names, is_named, is_pair, wanted)
    if wanted.exclusive and (winners := set(values.argmax(axis=1)).difference(*columns_by_label.values())):
        raise InputError(unknown_class(names[min(winners)], wanted.labels))
    for label, columns in columns_by_label.items():
        class_scores = values[:, columns]
        scores[:, list(wanted.labels).index(label)] = (
            class_scores.sum(axis=1).clip(max=1) if sums_to_one else class_scores.max(axis=1)
        )
    return scores


def unknown_class(name: str, labels: Sequence[str]) -> str:
    """The message for a predicted class that has no label.

    Leaving that class out would hand each of its texts to another, and hide the error.
    """
    return (
        f"it can predict {name!r}, which is none of the exclusive classes {', '.join(labels[:6])}. Audit one class at "
        "a time with `positive`, or in a study, give that class a label too."
    )


def _table(output: Any) -> tuple[pd.DataFrame, bool]:
    """The model's output as a table, and whether its columns have names."""
    if isinstance(output, pd.DataFrame | Mapping):
        try:
            return pd.DataFrame(output), True
        except ValueError as error:
            raise OutputError(f"returned columns that make no table ({error})") from None
    if hasattr(output, "columns"):  # Polars or Arrow
        return output.to_pandas(), True
    if isinstance(output, list) and output and isinstance(output[0], list) and output[0] and _is_verdict(output[0][0]):
        return pd.DataFrame([{verdict["label"]: verdict["score"] for verdict in row} for row in output]), True
    if isinstance(output, list) and output and isinstance(output[0], Mapping):
        if _is_verdict(output[0]):
            raise OutputError("returned only each text's winning class. Call the pipeline with top_k=None")
        return pd.DataFrame(output), True
    try:
        array = np.asarray(output.detach().float().cpu() if hasattr(output, "detach") else output)
    except ValueError:
        raise OutputError("returned rows of different lengths") from None
    if array.ndim not in (1, 2):
        returned = f"an array of shape {array.shape}" if array.ndim else f"{output!r:.60}"
        raise OutputError(f"returned {returned}, not a score for each text")
    return pd.DataFrame(array), False


def _is_verdict(item: Any) -> bool:
    return isinstance(item, Mapping) and set(item) == {"label", "score"}


def _with_places_named(wanted: Wanted, names: list[str]) -> Wanted:
    by_place = {str(place): name for place, name in enumerate(names)} | {name: name for name in names}
    positive = {label: [by_place.get(name, name) for name in classes] for label, classes in wanted.positive.items()}
    return replace(wanted, positive=positive)


def _refuse_unmatched_numbers(names: list[str], is_named: bool, picks_one: bool, wanted: Wanted) -> None:
    """Refuse classes numbered from 0, where the corpus calls them otherwise. Nothing says who got which number.

    There is no doubt where 1 is the positive class both by convention and as a LabelEncoder counts.
    """
    numbers = [canonical(place) for place in range(len(names))]
    if len(names) < 2 or {number_of(name) for name in names} != set(range(len(names))):
        return
    label, advice = wanted.labels[0], _how_to_name(wanted.labels[0])
    if len(wanted.labels) == 1:
        true_classes = wanted.true_classes.get(label, [])
        values = set(map(canonical, wanted.true_values))
        counts_from_one = "0" not in values and str(len(names)) in values
        is_matched = not true_classes or (set(map(canonical, true_classes)) & {*numbers} and not counts_from_one)
        is_matched = is_matched or (is_named and len(names) == 2 and _is_last_of_two(true_classes, wanted.true_values))
        unmatched = " or ".join(map(repr, true_classes))
    else:  # independent outputs follow the order of the labels, as scikit-learn's do
        own = dict.fromkeys(name for label in wanted.labels for name in wanted.true_classes.get(label) or [label])
        are_the_same = len(own) >= len(wanted.labels) and set(map(canonical, own)) <= {*numbers}
        is_matched = are_the_same or not (is_named or picks_one)
        unmatched = ", ".join(wanted.labels[:4])
        advice = f"Pass a function that returns a frame with the classes' names, or audit one class at a time. {advice}"
    if not is_matched:
        declared = f"its classes are the numbers {', '.join(numbers[:6])}" if is_named else "its columns have no names"
        raise InputError(f"{declared}, and nothing says which stands for {unmatched}. {advice}, counting from 0.")


def _is_last_of_two(positive: Sequence[str], values: Collection[Any]) -> bool:
    """Whether the values are two classes, of which the positive one sorts last in every spelling."""
    texts = sorted({cell_text(value) for value in values if canonical(value) not in MISSING})
    is_positive = [canonical(text) in map(canonical, positive) for text in texts]
    # Numbers may have been encoded as numbers or as texts, which puts 10 before 2.
    numbers = [number for text in texts if (number := number_of(text)) is not None]
    are_in_order = is_positive == sorted(is_positive) and numbers == sorted(numbers)
    return len(set(map(canonical, texts))) == len(set(is_positive)) == 2 and are_in_order


def _how_to_name(label: str) -> str:
    return (
        f"Say which of the model's classes counts for {label}: with `predicted_positive` in an audit, or "
        f"`positive: {{{label}: CLASS}}` in a study"
    )


def _columns(names: list[str], is_named: bool, is_pair: bool, wanted: Wanted) -> dict[str, list[int]]:
    """For each label that the model scores, the columns of its output that count as positive."""
    labels = wanted.labels
    column_by_name = {canonical(name): column for column, name in enumerate(names)}

    def columns_of(classes: Sequence[str]) -> list[int]:
        return sorted({column_by_name[name] for name in map(canonical, classes) if name in column_by_name})

    if unknown := [name for classes in wanted.positive.values() for name in classes if not columns_of([name])]:
        raise InputError(f"the model has no class {unknown[0]!r}. {suggestion(unknown[0], names)}")
    if wanted.positive:
        return {label: columns_of(classes) for label, classes in wanted.positive.items()}
    if len(labels) == len(names) and (len(names) == 1 or not is_named):
        if list(labels) == sorted(labels, key=str.casefold) != sorted(labels):
            raise InputError(
                f"its columns have no names, and could stand for {', '.join(labels[:4])} or, as Python sorts them, for "
                f"{', '.join(sorted(labels)[:4])}. Return a frame or dicts with the classes' names."
            )
        return {label: [column] for column, label in enumerate(labels)}
    if len(names) == 1 and not is_named:
        raise InputError(f"it returns one number a text, for {len(labels)} labels. Return a column for each.")
    true_classes = {label: wanted.true_classes.get(label, []) for label in labels}
    # Where 0 is the corpus's positive class, a model's 1 could mean either.
    is_binary = len(labels) == 1 and set(column_by_name) == {"0", "1"} and is_pair
    if is_binary and list(map(canonical, true_classes[labels[0]])) != ["0"]:
        return {labels[0]: [column_by_name["1"]]}
    if is_named and (len(labels) > 1 or set(column_by_name) != {"0", "1"}):
        by_name = {}
        for label, classes in true_classes.items():
            # A label is often named after its column, as `spam` is, even where `ham` or 0 counts as positive.
            is_inverted = len(labels) == 1 and list(map(canonical, classes)) == ["0"]
            columns = [] if is_inverted else columns_of([label])
            if classes and all(columns_of([name]) for name in classes) and not {*columns} & {*columns_of(classes)}:
                columns = columns_of(classes)
            if 0 < len(columns) < max(len(names), 2):
                by_name[label] = columns
        if by_name:
            return by_name
    raise InputError(f"its classes are not named like the corpus's. {_how_to_name(labels[0])}. {suggestion('', names)}")
