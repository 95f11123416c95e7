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
    """From `fpr_gap<=0.1`, `f1>=0.8`, `no_finding=harmed`, or an entry of `require` in braces."""
    if text.lstrip().startswith("{"):
        return parse_yaml(text, "--require")
    if found := re.fullmatch(r"\s*no_finding\s*[=:]\s*(\w+)\s*", text):
        return {"no_finding": found[1]}
    if found := re.fullmatch(r"\s*(\w+)\s*(<=|≤|>=|≥)\s*(\S+)\s*", text):
        if (number_of(found[3]) or 0) > 1 and found[1].lower() not in _UNBOUNDED:
            raise InputError(f"--require {text}: {found[1]} is a share from 0 to 1, so 10 points is 0.1.")
        return {"metric": found[1], "max" if found[2] in ("<=", "≤") else "min": found[3]}
    raise InputError(
        f"--require takes 'fpr_gap<=0.1', 'f1>=0.8', 'no_finding=harmed' or an entry in braces, not {text!r}."
    )


def refuse_unknown_names(study: Study, labels: Collection[str] | None = None) -> None:
    """`labels` are the corpus's. Without them, those of `classes`, which only the file knows, are not checked."""
    if labels is None and not study.corpus.classes:
        labels = study.corpus.label_names
    for number, rule in enumerate(study.require, 1):
        known: dict[str, Collection[str] | None] = {
            "arm": study.arms,
            "encoder": {name: None for arm in study.arms for name in study.encoders_of(arm) if name},
            "split": {*study.result_splits, *({"validation"} & {*study.own_splits})},
            "label": labels,
            "axis": {axis: None for split in study.splits for axis in study.groups_of(split)},
            "explainer": [*EXPLAINERS, *study.explain.files],
        }
        for key, names in known.items():
            if (name := getattr(rule, key)) is None or names is None:
                continue
            exact = key in ("arm", "encoder")
            if name not in names and (exact or name.casefold() not in map(str.casefold, names)):
                raise InputError(f"require, entry {number}: there is no {key} {name!r}. {suggestion(name, names)}")
