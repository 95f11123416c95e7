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

_EXAMPLES, _LISTED_ROWS = 5, 1000


class Expectations(Step):
    """The study's own expectations, checked on the rows of its corpus."""

    tools = {"great_expectations"}
    corpus: CorpusReading = reads()
    suite: list[Expectation]

    @property
    def checks(self) -> Sequence[Check]:
        return [
            Check(
                f"{own.type}_{number}", "error" if own.severity == "critical" else "warn", own.words, blames_input=True
            )
            for number, own in enumerate(self.suite, 1)
        ]

    def _rows(self, planner: Planner) -> pd.DataFrame:
        return planner.once(self, lambda: corpus_rows(planner.study, planner.corpus_files))

    def preflight(self, planner: Planner) -> None:
        if not planner.artefact(Cell(self)):
            self._expectations(self._rows(planner))

    def _expectations(self, rows: pd.DataFrame) -> list[Any]:
        from great_expectations.expectations import registry

        found = []
        for number, own in enumerate(self.suite, 1):
            where, known = (
                f"corpus.expectations, entry {number}",
                registry.list_registered_expectation_implementations(),
            )
            if own.type not in known:
                raise InputError(f"{where}: there is no expectation {own.type!r}. {suggestion(own.type, known)}")
            if unknown := next((name for name in own.columns if name not in rows), None):
                raise InputError(f"{where}: the corpus has no column {unknown!r}. {suggestion(unknown, rows.columns)}")
            try:
                found.append(registry.get_expectation_impl(own.type)(**own.kwargs))
            except (ValueError, TypeError) as error:
                raise InputError(f"{where}: {' '.join(str(error).split())}") from None
        return found

    def checks_ahead(self, planner: Planner) -> list[CheckResult]:
        import great_expectations as gx
        from great_expectations.data_context.types.base import ProgressBarsConfig

        rows, context = self._rows(planner), gx.get_context(mode="ephemeral")
        context.variables.progress_bars = ProgressBarsConfig(globally=False)
        asset = context.data_sources.add_pandas("corpus").add_dataframe_asset("rows")
        definition, typed = asset.add_batch_definition_whole_dataframe("all"), _with_numbers(rows)
        results = []
        for check, own, expectation in zip(self.checks, self.suite, self._expectations(rows), strict=True):
            frame = typed.assign(**{name: rows[name] for name in own.columns if own.is_about_text})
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
    numbers = {name: pd.to_numeric(texts, errors="coerce") for name, texts in rows.items()}
    return rows.assign(**{name: own for name, own in numbers.items() if own.count() == rows[name].count()})


def _result(check: Check, report: Any) -> CheckResult:
    crashes = [report.exception_info, *(own for own in report.exception_info.values() if hasattr(own, "get"))]
    if message := next(filter(None, (crash.get("exception_message") for crash in crashes)), None):
        return check.result(False, f"it could not be evaluated: {message}")
    if (total := report.result.get("element_count")) == 0:
        return check.result(False, "it applies to no row, so nothing was checked.")
    if not (failing := report.result.get("unexpected_index_list")):
        otherwise = "it does not hold." if not report.success else f"all {total:,} rows pass." if total else "it holds."
        observed = report.result.get("observed_value")
        return check.result(bool(report.success), otherwise if observed is None else f"{observed}."[:500])
    values = report.result.get("unexpected_list") or [None] * len(failing)
    examples = [
        f"{row}: {shown(value if pd.api.types.is_scalar(value) else str(value))}"
        for row, value in zip(failing[:_EXAMPLES], values, strict=False)
    ]
    actual = f"{len(failing):,} of {total:,} fail. {'; '.join(examples)}{'; and more' * (len(failing) > _EXAMPLES)}."
    return check.result(bool(report.success), actual) | {"failing_rows": list(map(str, failing[:_LISTED_ROWS]))}
