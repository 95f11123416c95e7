"""The explainers by name. Importing this loads none of them, so that a study can be planned without torch."""

import importlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from haspi_assets.encoding.tokens import Tokens
from haspi_assets.errors import InputError
from haspi_assets.explain.explanation import Explanation
from haspi_assets.explain.options import NotApplicableError, Options, WrongValuesError
from haspi_assets.models.own_code import blaming

if TYPE_CHECKING:
    from haspi_assets.explain.engine import Engine


@dataclass(frozen=True)
class Explainer:
    """Stands for the function `name(engine, documents, options)` in the module of the same name."""

    description: str
    passes: Callable[[int, Options], int]
    """At most this many forward passes for a document with so many tokens, special ones not counted."""
    options: tuple[str, ...] = ()
    """The options that the explainer reads. No other option makes its results stale."""
    comes_with_head: bool = False
    """Whether the explanation is read off the head, and so covers every test document."""
    version: int = 1
    """Raise it when the same inputs would give other rows."""
    looks_inside: bool = False
    """Whether the explainer needs more of a model than its scores."""
    has_sign: bool = True
    """Whether a value says which way a unit moves the score, and not only how much the unit matters."""
    declares_sign: bool = True
    """False where only the values can show whether they have a sign."""


def _sampling_passes(tokens: int, options: Options) -> int:
    return (min(2**tokens, options.coalitions + 2) - 1) * options.backgrounds + 1


_SAMPLING = ("coalitions", "background", "unit")
EXPLAINERS = {
    "exact": Explainer(
        "Each word's exact share of the score, for every test document.",
        lambda tokens, options: 1,
        comes_with_head=True,
    ),
    "best_additive": Explainer(
        "Each word's share in the linear head nearest to this one.", lambda tokens, options: 1, comes_with_head=True
    ),
    "kernel_shap": Explainer(
        "Shapley values, from sampled coalitions and gradients.", _sampling_passes, _SAMPLING, version=2
    ),
    "kernel_shap_plain": Explainer("Shapley values, by Kernel SHAP's plain regression.", _sampling_passes, _SAMPLING),
    "partition_shap": Explainer(
        "Owen values over nested spans of words, by the shap library.", _sampling_passes, _SAMPLING, version=2
    ),
    "integrated_gradients": Explainer(
        "The score's gradient, integrated from a baseline to the text.",
        lambda tokens, options: options.steps + 2,
        ("steps", "baseline", "gradient"),
        looks_inside=True,
    ),
    "occlusion": Explainer(
        "The fall in the score when one token is masked.", lambda tokens, options: tokens + 2, ("unit",)
    ),
    "lime": Explainer(
        "A linear model fitted to masked versions of the text.",
        lambda tokens, options: (options.coalitions + 1) * options.backgrounds + 1,
        _SAMPLING,
        version=2,
    ),
    "attention": Explainer(
        "The last layer's attention from what the head reads.",
        lambda tokens, options: 3,
        looks_inside=True,
        has_sign=False,
    ),
    "random": Explainer(
        "Seeded random values: the floor that an explainer has to beat.",
        lambda tokens, options: 2,
        ("unit",),
        has_sign=False,
    ),
}
_OWN = Explainer(
    "Your own explainer.", lambda tokens, options: options.coalitions, ("background", "unit"), declares_sign=False
)
_STORED = Explainer("The values that another tool stored.", lambda tokens, options: 2, ("unit",), declares_sign=False)
_TABLE = re.compile(r".+\.(csv|tsv|jsonl|ndjson|json|parquet|pq|xlsx)(\.gz)?", re.IGNORECASE)
_FIRST_BUDGET = 256


def is_stored(name: Any) -> bool:
    """Whether an entry of `explainers` names a table of another tool's values."""
    return bool(_TABLE.fullmatch(str(name)))


def explainer_of(name: str) -> Explainer:
    """Look up an explainer. A name with a colon is a user's `file.py:function`."""
    return _STORED if is_stored(name) else _OWN if ":" in name else EXPLAINERS[name]


def explain(name: str, engine: "Engine", documents: Sequence[Tokens], options: Options) -> list[Explanation]:
    """An explanation of each document, for all labels."""
    if explainer_of(name).looks_inside and engine.classifier.backbone is None:
        raise NotApplicableError("this model only gives scores for texts")
    module = "own" if ":" in name else name
    explainer = getattr(importlib.import_module(f"haspi_assets.explain.{module}"), module)
    if options.target_error is not None:
        return [_until_accurate(partial(explain, name, engine, [tokens]), options) for tokens in documents]
    explained: Iterable[Explanation] = explainer(engine, documents, options)
    if explainer_of(name).comes_with_head or (name == "integrated_gradients" and options.gradient == "norm"):
        return list(explained)
    return [explanation.settle_single_word() for explanation in explained]


def explain_named(
    name: str, code: Path | None, engine: "Engine", documents: Mapping[str, Tokens], options: Options
) -> list[Explanation]:
    """Explain documents that are given by id.

    An error in a user's explainer, whose file is `code`, is reported with its line or its document.
    """
    try:
        with blaming(code):
            return explain(name, engine, list(documents.values()), options)
    except WrongValuesError as error:
        raise InputError(f"{name} {error}, for document {list(documents)[error.place]}.") from None


def _until_accurate(explain_with: Callable[[Options], list[Explanation]], options: Options) -> Explanation:
    """Explain one document with growing budgets, until the error meets the target or the coalitions run out.

    The error falls about as one over the budget, which says how much the next attempt needs.
    """
    assert options.target_error
    budget = min(_FIRST_BUDGET, options.coalitions)
    remaining, evaluations = options.coalitions, 0
    while True:
        [explanation] = explain_with(replace(options, coalitions=budget, target_error=None))
        remaining -= budget + 2
        evaluations += explanation.evaluations
        if explanation.worst_error <= options.target_error or remaining <= budget:
            return replace(explanation, evaluations=evaluations)
        needed = round(budget * max(2, 1.5 * min(explanation.worst_error, 1) / options.target_error))
        budget = needed if 3 * needed <= remaining else remaining
