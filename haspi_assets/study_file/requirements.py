"""Requirements as the command line writes them, and whether the names in them exist."""

import re
from collections.abc import Collection
from typing import Any

from haspi_assets.auditing.gaps.registry import GAPS
from haspi_assets.errors import InputError, suggestion
from haspi_assets.explain.registry import EXPLAINERS
from haspi_assets.study_file.schema import Study
from haspi_assets.study_file.yaml_text import parse_yaml
from haspi_assets.tables.cells import number_of

_UNBOUNDED = [name for name, gap in GAPS.items() if gap.is_ratio]


def requirement_of(text: str) -> Any:
    """Parse `fpr_gap<=0.1`, `f1>=0.8`, `no_finding=harmed` or a mapping in braces into an entry of `require`."""
    if text.lstrip().startswith("{"):
        return parse_yaml(text, "--require")
    if match := re.fullmatch(r"\s*no_finding\s*[=:]\s*(\w+)\s*", text):
        return {"no_finding": match[1]}
    if match := re.fullmatch(r"\s*(\w+)\s*(<=|≤|>=|≥)\s*(\S+)\s*", text):
        metric, comparison, bound = match.groups()
        if (number_of(bound) or 0) > 1 and metric.lower() not in _UNBOUNDED:
            raise InputError(f"--require {text}: {metric} is a share from 0 to 1, so 10 points is 0.1.")
        return {"metric": metric, "max" if comparison in ("<=", "≤") else "min": bound}
    raise InputError(
        f"--require takes 'fpr_gap<=0.1', 'f1>=0.8', 'no_finding=harmed' or an entry in braces, not {text!r}."
    )


def refuse_unknown_names(study: Study, labels: Collection[str] | None = None) -> None:
    """Refuse a requirement or `primary` with an arm, encoder, split, label, axis or explainer that the study lacks.

    `labels` are the corpus's labels. Without them, labels from `classes`, which only the file knows, are not checked.
    """
    if labels is None and not study.corpus.classes:
        labels = study.corpus.label_names
    if study.primary and len({(arm, encoder) for arm in study.arms for encoder in study.encoders_of(arm)}) < 2:
        raise InputError("`primary` names a change between two models, and there is only one. Leave it out.")
    entries: dict[str, object] = {f"require, entry {number}": rule for number, rule in enumerate(study.require, 1)}
    for place, rule in (entries | {"primary": study.primary}).items():
        valid_names: dict[str, Collection[str] | None] = {
            "arm": study.arms,
            "encoder": {name: None for arm in study.arms for name in study.encoders_of(arm) if name},
            "split": {*study.result_splits, *({"validation"} & {*study.own_splits})},
            "label": labels,
            "axis": {axis: None for split in study.splits for axis in study.groups_of(split)},
            "explainer": [*EXPLAINERS, *study.explain.files],
        }
        for key, names in valid_names.items():
            name = getattr(rule, key, None)
            if name is None or names is None:
                continue
            is_case_sensitive = key in ("arm", "encoder")
            if name not in names and (is_case_sensitive or name.casefold() not in map(str.casefold, names)):
                raise InputError(f"{place}: there is no {key} {name!r}. {suggestion(name, names)}")
