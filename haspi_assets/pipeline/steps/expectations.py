"""The user's own Great Expectations suite, run on the corpus's rows."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from haspi_assets.checks import Check, CheckResult, shown
from haspi_assets.corpora.assembly import corpus_rows
from haspi_assets.corpora.sections import Expectation
from haspi_assets.errors import InputError, suggestion
from haspi_assets.pipeline.engine.building import Build, Result
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cell, Step, reads
from haspi_assets.pipeline.steps.corpus import CorpusReading

_EXAMPLES = 5
_LISTED_ROWS = 1000


class Expectations(Step):
    """The study's own expectations, checked on the rows of its corpus."""

    tools = {"great_expectations"}
    corpus: CorpusReading = reads()
    suite: list[Expectation]

    @property
    def checks(self) -> Sequence[Check]:
        return [
            Check(
                f"{entry.type}_{number}",
                "error" if entry.severity == "critical" else "warn",
                entry.words,
                blames_input=True,
            )
            for number, entry in enumerate(self.suite, 1)
        ]

    def _rows(self, planner: Planner) -> pd.DataFrame:
        return planner.once(self, lambda: corpus_rows(planner.study, planner.corpus_files))

    def preflight(self, planner: Planner) -> None:
        if not planner.artefact(Cell(self)):
            self._expectations(self._rows(planner))

    def _expectations(self, rows: pd.DataFrame) -> list[Any]:
        """The suite as Great Expectations objects. Raises an InputError for an entry that is not valid."""
        from great_expectations.expectations import registry

        known_types = registry.list_registered_expectation_implementations()
        expectations = []
        for number, entry in enumerate(self.suite, 1):
            where = f"corpus.expectations, entry {number}"
            if entry.type not in known_types:
                raise InputError(
                    f"{where}: there is no expectation {entry.type!r}. {suggestion(entry.type, known_types)}"
                )
            if unknown := next((name for name in entry.columns if name not in rows), None):
                raise InputError(f"{where}: the corpus has no column {unknown!r}. {suggestion(unknown, rows.columns)}")
            try:
                expectations.append(registry.get_expectation_impl(entry.type)(**entry.kwargs))
            except (ValueError, TypeError) as error:
                raise InputError(f"{where}: {' '.join(str(error).split())}") from None
        return expectations

    def checks_ahead(self, planner: Planner) -> list[CheckResult]:
        import great_expectations as gx
        from great_expectations.data_context.types.base import ProgressBarsConfig

        rows = self._rows(planner)
        context = gx.get_context(mode="ephemeral")
        context.variables.progress_bars = ProgressBarsConfig(globally=False)
        asset = context.data_sources.add_pandas("corpus").add_dataframe_asset("rows")
        definition = asset.add_batch_definition_whole_dataframe("all")
        typed = _with_numbers(rows)
        results = []
        for check, entry, expectation in zip(self.checks, self.suite, self._expectations(rows), strict=True):
            text_columns = entry.columns if entry.is_about_text else []
            frame = typed.assign(**{name: rows[name] for name in text_columns})
            report = definition.get_batch({"dataframe": frame}).validate(expectation, result_format="COMPLETE")
            results.append(_result(check, report))
        return results

    def build(self, build: Build) -> Result:
        results = self.checks_ahead(build.planner)
        return Result(
            headline={"expectations": len(results), "met": sum(result["passed"] for result in results)},
            preview=pd.DataFrame(results)[["check_name", "passed", "severity", "actual"]],
            checks=results,
        )


def _with_numbers(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows, with each column that holds only numbers converted from text."""
    numbers = {name: pd.to_numeric(texts, errors="coerce") for name, texts in rows.items()}
    return rows.assign(**{name: column for name, column in numbers.items() if column.count() == rows[name].count()})


def _result(check: Check, report: Any) -> CheckResult:
    """Turn Great Expectations' report on one expectation into the result of its check."""
    crashes = [report.exception_info, *(info for info in report.exception_info.values() if hasattr(info, "get"))]
    if message := next(filter(None, (crash.get("exception_message") for crash in crashes)), None):
        return check.result(False, f"it could not be evaluated: {message}")
    if (total := report.result.get("element_count")) == 0:
        return check.result(False, "it applies to no row, so nothing was checked.")
    if not (failing := report.result.get("unexpected_index_list")):
        if (observed := report.result.get("observed_value")) is not None:
            actual = f"{observed}."[:500]
        elif not report.success:
            actual = "it does not hold."
        else:
            actual = f"all {total:,} rows pass." if total else "it holds."
        return check.result(bool(report.success), actual)
    values = report.result.get("unexpected_list") or [None] * len(failing)
    examples = [
        f"{row}: {shown(value if pd.api.types.is_scalar(value) else str(value))}"
        for row, value in zip(failing[:_EXAMPLES], values, strict=False)
    ]
    more = "; and more" if len(failing) > _EXAMPLES else ""
    actual = f"{len(failing):,} of {total:,} fail. {'; '.join(examples)}{more}."
    return check.result(bool(report.success), actual) | {"failing_rows": list(map(str, failing[:_LISTED_ROWS]))}
