"""The sections of a study file that say how results are judged: `fairness`, `margins`, `primary` and `require`."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from haspi_assets.auditing.comparisons import verdicts
from haspi_assets.auditing.comparisons.order import Primary
from haspi_assets.auditing.explanations import faithfulness
from haspi_assets.auditing.gaps.registry import COMPARED_GAPS, COMPARED_MEANS, RMS_GAPS
from haspi_assets.auditing.population import Reliability
from haspi_assets.auditing.requirements.records import TABLE_OF_FINDING, TABLE_OF_METRIC, Requirement
from haspi_assets.sections import Count, Section, Strings, Word, choice_of, one_of

_COMPARED = (*verdicts.PERFORMANCE, *COMPARED_GAPS, *COMPARED_MEANS, *RMS_GAPS, *faithfulness.MEASURES)
Margin = Annotated[float, Field(gt=0)]
_LOWER_CASE = BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name)


class FairnessSection(Section):
    draws: Annotated[int, Field(ge=100, le=100_000)] = 10_000
    min_group: Count = 30
    min_positives: Count = 30
    reliable_labels: Strings | None = None

    @property
    def reliability(self) -> Reliability:
        return Reliability(self.min_group, self.min_positives, self.reliable_labels)


class MarginsSection(Section):
    performance: Margin = 0.02
    fairness: Margin = 0.05
    faithfulness: Margin = 0.02

    @property
    def margins(self) -> verdicts.Margins:
        return verdicts.Margins(**self.model_dump())


class PrimarySection(Section):
    metric: Annotated[
        str, choice_of([*COMPARED_GAPS, *RMS_GAPS, *COMPARED_MEANS], "gap to test first called"), _LOWER_CASE
    ]
    label: Word | None = None
    axis: Word | None = None
    group: Word | None = None

    @model_validator(mode="after")
    def _is_of_one_group_or_of_all(self) -> Self:
        if self.group is not None and self.metric not in COMPARED_GAPS:
            raise ValueError(f"{self.metric} is about all of an axis's groups. For one, use {', '.join(COMPARED_GAPS)}")
        return self

    @property
    def primary(self) -> Primary:
        return Primary(**self.model_dump())


def primary_keys(given: object) -> object:
    """The keys of `primary`, which may also be written as METRIC or METRIC:GROUP."""
    if not isinstance(given, str):
        return given
    metric, has_group, group = given.partition(":")
    return {"metric": metric.strip()} | ({"group": group.strip()} if has_group else {})


def _metric(name: str) -> str:
    one_of(name, TABLE_OF_METRIC, "metric")
    return name


class RequirementSection(Section):
    metric: Annotated[str, AfterValidator(_metric), _LOWER_CASE] | None = None
    no_finding: Annotated[str, choice_of(TABLE_OF_FINDING, "finding to rule out called"), _LOWER_CASE] | None = None
    arm: str | None = None
    encoder: str | None = None
    split: str | None = None
    label: str | None = None
    axis: str | None = None
    group: str | None = None
    explainer: str | None = None
    removal: Literal["mask", "delete"] | None = None
    top_fraction: float | None = None
    rationale_rule: Literal["majority", "union"] | None = None
    min: float | None = None
    max: float | None = None
    no_worse_than_reference_by: Annotated[float, Field(ge=0)] | None = None
    interval: bool = False
    reliable_only: bool = False
    missing: Literal["fail", "skip"] = "fail"

    @model_validator(mode="after")
    def _has_one_kind_of_limit(self) -> Self:
        unbounded, compared = self.min is None and self.max is None, self.no_worse_than_reference_by is not None
        if self.no_finding:
            if self.metric or self.interval or compared or not unbounded:
                raise ValueError("`no_finding` takes no metric, limit or `interval`")
        elif self.metric is None:
            raise ValueError("`metric` is missing. Give one with a limit, or `no_finding`")
        elif unbounded != compared:
            raise ValueError("give `min`, `max` or both, or else `no_worse_than_reference_by`")
        elif self.metric in RMS_GAPS and not compared:
            raise ValueError(f"{self.metric} compares two arms, so it takes `no_worse_than_reference_by`")
        elif compared:
            one_of(self.metric, _COMPARED, "comparison with the reference on")
        return self

    @property
    def requirement(self) -> Requirement:
        return Requirement(**self.model_dump())
