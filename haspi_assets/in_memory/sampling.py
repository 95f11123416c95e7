"""`sample`: from a log and a budget to the rows that are worth labelling."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from haspi_assets.auditing.sampling.drawing import draw
from haspi_assets.auditing.score_checks import check_scores
from haspi_assets.corpora.samples import Design
from haspi_assets.corpora.user_files.scores import verdict_notes
from haspi_assets.errors import InputError
from haspi_assets.in_memory.arrays import outputs_of, population_of
from haspi_assets.report.rater_file import expectation_notes, expectation_table, write_rater_file
from haspi_assets.study_file.arms.scores import ScoresArm
from haspi_assets.study_file.auditing import AuditOptions
from haspi_assets.study_file.loading import validate_section
from haspi_assets.study_file.schema import SampleSection
from haspi_assets.tables.sources import design_path
from haspi_assets.tables.texts import document_texts
from haspi_assets.text import printable


@dataclass(frozen=True, repr=False)
class DrawnSample:
    """What `sample` drew. Pass it to `audit` as `sample`, with the labelled rows as `join`.

    Attributes:
        rows: The rows to label, shuffled, with only their id and any text, so that nothing sways the raters.
        expected: For each group and error, how large a gap could be shown, and what budget a given gap would take.
        design: How the rows were drawn. The audit needs it to know what each stands for.
        notes: What in the data or the keywords may not have been meant.

    Example:
        >>> import pandas as pd
        >>> from haspi_assets import sample
        >>> log = pd.DataFrame({"id": range(2000), "flagged": [1, 0, 0, 0, 0] * 400, "forum": list("ab") * 1000})
        >>> sample(log, id="id", predicted="flagged", groups="forum", budget=100).save("first.csv").name
        'first.design.json'
    """

    rows: pd.DataFrame
    expected: pd.DataFrame
    design: Design
    notes: list[str]

    def save(self, path: str | Path) -> Path:
        """Write the file for raters, and the design beside it. Neither replaces a file with other content.

        Args:
            path: The CSV file. It gets an empty column `true_label`.

        Returns:
            The path of the design, which `audit` takes as `sample` in a later session.
        """
        write_rater_file(self.rows, self.design, Path(path))
        return design_path(Path(path))

    def __repr__(self) -> str:
        headings, rows = expectation_table(self.expected, self.design)
        counts, meaning = expectation_notes(self.design, len(self.rows))
        return printable("\n".join([counts, pd.DataFrame(rows, columns=headings).to_string(index=False), meaning]))


def sample(
    frame: Any,
    *,
    id: str,
    predicted: str | Sequence[str],
    groups: str | Sequence[str],
    budget: int,
    text: str | None = None,
    error: str = "false_alarms",
    seed: int = 0,
    gap: float = 0.05,
    after: DrawnSample | str | Path | None = None,
    threshold: float | None = None,
    predicted_positive: Any = None,
    predicted_negative: Any = None,
    confidence: str | None = None,
    unknown_group: Any = None,
    min_group: int | None = None,
    columns: Sequence[str] | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
    rows: str | None = None,
    join: Any = None,
    join_id: str | None = None,
) -> DrawnSample:
    """Choose the rows of an unlabelled log whose labels would tell most about its groups' errors.

    Args:
        frame: The log: a pandas, Polars or Arrow frame, or the path of a table. It is not changed.
        id: The column of distinct ids, by which the labels come back.
        predicted: A column of verdicts or scores. Give two or more to compare models.
        groups: One or more columns that name each row's group, or list its groups.
        budget: How many rows to draw in this round.
        text: The column of texts that the raters read.
        error: What the labels should show: false_alarms, misses or both.
        seed: The same seed gives the same rows, whatever the order of the log.
        gap: The gap, as a share, for which `expected` gives the budget.
        after: An earlier round, or the path of its design. Its rows are kept, and not drawn again.
        threshold: As in `audit`.
        predicted_positive: As in `audit`.
        predicted_negative: As in `audit`.
        confidence: As in `audit`.
        unknown_group: As in `audit`.
        min_group: As in `audit`. A smaller group gets no labels of its own.
        columns: As in `audit`.
        sheet: As in `audit`.
        encoding: As in `audit`.
        rows: As in `audit`.
        join: As in `audit`.
        join_id: As in `audit`.

    Returns:
        The rows to label, and what they could show. Each of its `notes` is also given as a warning.

    Raises:
        InputError: If the log cannot be read in exactly one way, or is not the one of the round `after`.

    Example:
        In a synthetic log, harmless posts of the north are flagged five times as often as those of the south.

        >>> import numpy as np, pandas as pd
        >>> from haspi_assets import audit, sample
        >>> chance = np.random.default_rng(0).random((3, 50_000))
        >>> toxic, north = chance[0] < 0.05, chance[1] < 0.1
        >>> flagged = toxic | (chance[2] < np.where(north, 0.1, 0.02))
        >>> log = pd.DataFrame({"id": range(50_000), "flagged": flagged, "dialect": np.where(north, "north", "south")})
        >>> drawn = sample(log, id="id", predicted="flagged", groups="dialect", budget=200)
        >>> labelled = drawn.rows.assign(toxic=toxic[drawn.rows["id"]])
        >>> keywords = {"id": "id", "predicted": "flagged", "groups": "dialect"}
        >>> result = audit(log, **keywords, sample=drawn, join=labelled, truth="toxic")
        >>> result.findings.loc[0, ["kind", "group_name"]].tolist()
        ['harmed', 'north']
    """
    options = AuditOptions.of(frame, locals())
    drawn = sample_source(options, {"budget": budget, "error": error, "seed": seed, "gap": gap}, after)
    for note in drawn.notes:
        warnings.warn(note, stacklevel=2)
    return drawn


def sample_source(options: AuditOptions, keys: dict[str, Any], after: DrawnSample | str | Path | None) -> DrawnSample:
    """Draw from the options' table. `keys` are those of a study's `sample`."""
    wanted = validate_section(SampleSection, keys, "sample")
    if not (options.id and options.predicted and options.groups):
        raise InputError("A sample needs the log's --id, its --predicted and a --group.")
    earlier = after.design if isinstance(after, DrawnSample) else Design.load(Path(after)) if after else None
    audited = options.read()
    path, table = audited.path, audited.cells
    study = options.study("sample", audited.labels, options.on_one_scale(path, table, audited.arms))
    population = population_of(study, path, table, notes := audited.notes)
    arms = [arm for arm in study.arms.values() if isinstance(arm, ScoresArm)]
    models = [outputs_of(arm, path, table, list(audited.labels), False) for arm in arms]
    notes += [note for arm in arms for note in verdict_notes(table, arm.scores)]
    notes += [check["detail"] for model in models for check in check_scores(model.scores, {}) if not check["passed"]]
    drawn_by = dict.fromkeys([*(rule.column for arm in arms for rule in arm.scores.values()), *options.groups])
    settings = wanted.model_dump(exclude={"after"})
    drawn = draw(path, population, models, table[list(drawn_by)], **settings, after=earlier)
    chosen = table.iloc[drawn.rows]
    rows = {options.id: chosen[options.id].infer_objects()}
    rows |= {options.text: document_texts(path, chosen[options.text])} if options.text else {}
    return DrawnSample(pd.DataFrame(rows).reset_index(drop=True), drawn.expected, drawn.design, notes)
