"""A Dagster asset for each step of a study, for its outputs, and for its plan."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from haspi_assets.assets import runner
from haspi_assets.assets.metadata import artefact_metadata, check_fields
from haspi_assets.assets.outputs import OUTPUTS, Output, publish_failure
from haspi_assets.assets.recording import WORK_TAG, logged
from haspi_assets.assets.sync import plan_key, stale_by_asset, state_fields, up_to_date_spec
from haspi_assets.engine.building import CheckFailed, build_cell
from haspi_assets.engine.planner import Planner
from haspi_assets.engine.step import Observed, Step, strength_key
from haspi_assets.progress import silent
from haspi_assets.sections import slug
from haspi_assets.spec.registry import Request, recall
from haspi_assets.spec.schema import Study
from haspi_assets.steps.graph import steps_of
from resources.bundle import Resources
from resources.gpu import GPU_POOL
from resources.instance import OWNER_TAG, owner, releasing_dead_runs
from sensors.reruns import STARTED_BY_TAG

# Partitioned checks, observable sources and partition mappings, on which the pinned Dagster is tested.
warnings.filterwarnings("ignore", category=dg.PreviewWarning)
warnings.filterwarnings("ignore", category=dg.BetaWarning)


@dg.resource(required_resource_keys={"warehouse", "encoders", "gpu"}, description="Plans each study of a run once.")
def execution(context: dg.InitResourceContext) -> Iterator[Callable[[Study], Planner]]:
    instance, run, given = context.instance, context.run, context.resources
    assert instance and run
    chosen = sorted(key.to_user_string() for key in run.asset_selection or ())
    work = {WORK_TAG: ", ".join(chosen)[:240], STARTED_BY_TAG: "the UI"} if chosen else {}
    instance.add_run_tags(run.run_id, work | {OWNER_TAG: owner()})
    planners: dict[str, Planner] = {}

    def planner_of(study: Study) -> Planner:
        if study.name not in planners:
            planners[study.name] = Planner(
                study, steps_of(study), Resources(given.warehouse, given.encoders, given.gpu)
            )
        return planners[study.name]

    with given.warehouse.home.in_use(), releasing_dead_runs(instance):
        yield planner_of


def study_assets(study: Study) -> list[Any]:
    steps = steps_of(study)
    read = {step for other in steps for step in other.upstream()}
    ends = [dg.AssetKey(step.place.key) for step in steps if step not in read]
    assets = [(_encoder_asset if isinstance(step, Observed) else _step_asset)(study, step) for step in steps]
    for output in OUTPUTS:
        assets.append(_output_asset(study, output, ends))
        ends = [output.key(study.name)]
    return [*assets, _plan_asset(study)]


def _partitions(step: Step) -> dg.PartitionsDefinition | None:
    place = step.place
    keys = {"seed": map(str, place.seeds), "lambda": map(strength_key, place.strengths), "fold": map(str, place.folds)}
    dimensions = {name: dg.StaticPartitionsDefinition(own) for name in keys if (own := list(keys[name]))}
    return dg.MultiPartitionsDefinition(dimensions) if len(dimensions) > 1 else next(iter(dimensions.values()), None)


def _group(step: Step) -> str:
    study = step.place.key[0]
    if step.place.arm:
        return f"{study}__{slug(step.place.arm)}"
    # What sums up arms stands apart from the corpus, so that groups flow one way.
    return f"{study}_results" if step.concludes else study


def _deps(step: Step) -> list[dg.AssetDep]:
    def mapping(upstream: Step) -> dg.PartitionMapping | None:
        over_strengths = step.place.seeds and upstream.place.strengths and not step.place.strengths
        return dg.MultiToSingleDimensionPartitionMapping("seed") if over_strengths else None

    return [dg.AssetDep(dg.AssetKey(own.place.key), partition_mapping=mapping(own)) for own in step.upstream()]


def _step_asset(study: Study, step: Step) -> Any:
    key, partitions = dg.AssetKey(step.place.key), _partitions(step)
    checks = [
        dg.AssetCheckSpec(
            check.name,
            asset=key,
            description=f"Expects {check.expected}.",
            blocking=check.severity == "error" and check.stops,
            partitions_def=partitions,
        )
        for check in step.checks
    ]

    @dg.asset(
        key=key,
        deps=_deps(step),
        group_name=_group(step),
        description=step.description,
        kinds=step.tools,
        partitions_def=partitions,
        check_specs=checks,
        pool=GPU_POOL if step.runs_model else None,
        required_resource_keys={"execution"},
    )
    def step_asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
        planner: Planner = context.resources.execution(study)
        wanted = step.place.key, str(context.partition_key) if context.has_partition_key else None
        [cell] = (own for own in planner.cells if (own.step.place.key, own.partition_key) == wanted)
        try:
            artefact = build_cell(planner, cell, logged(context.log, silent, cell))
        except CheckFailed as failure:
            publish_failure(planner, cell, failure)
            yield from (dg.AssetCheckResult(**check_fields(result)) for result in failure.results)
            raise
        yield dg.MaterializeResult(
            data_version=dg.DataVersion(artefact.fingerprint),
            metadata=artefact_metadata(artefact),
            check_results=[dg.AssetCheckResult(**check_fields(result)) for result in artefact.record["checks"]],
        )

    return step_asset


def _encoder_asset(study: Study, step: Step) -> Any:
    @dg.observable_source_asset(
        key=dg.AssetKey(step.place.key),
        group_name=_group(step),
        description=step.description,
        metadata={"encoder": step.place.encoder},
        required_resource_keys={"execution"},
    )
    def encoder(context: dg.OpExecutionContext) -> dg.ObserveResult:
        found = context.resources.execution(study).encoder(step)
        return dg.ObserveResult(data_version=dg.DataVersion(found.revision), metadata=vars(found))

    return encoder


def _output_asset(study: Study, output: Output, deps: list[dg.AssetKey]) -> dg.AssetsDefinition:
    @dg.asset(
        key=output.key(study.name),
        deps=deps,
        group_name=f"{slug(study.name)}_results",
        description=output.build.__doc__,
        kinds={output.tool},
        required_resource_keys={"execution"},
    )
    def output_asset(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
        version, metadata = output.build(context.resources.execution(study), context.run.run_id)
        return dg.MaterializeResult(data_version=dg.DataVersion(version), metadata=metadata)

    return output_asset


def _plan_asset(study: Study) -> dg.AssetsDefinition:
    @dg.asset(key=plan_key(study.name), group_name=slug(study.name), required_resource_keys={"execution"})
    def plan(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
        """Lists the cells that are stale, and why. Materialize it to build exactly those, and to publish."""
        home = context.resources.execution(study).home
        request = recall(study.name, home) if study.name in home.study_names() else Request(study, study.name, {})
        last = home.read_record(study.name, "watched")
        outcome = runner.run(
            request, home, started_by="the UI", device=last.get("device"), scheduler=last.get("scheduler")
        )
        counts = {"built": len(outcome.built), "stale cells": 0, "broken requirements": len(outcome.broken)}
        return dg.MaterializeResult(
            metadata=counts | ({"no longer published": outcome.withdrawn} if outcome.withdrawn else {})
        )

    return plan


def up_to_date_checks(study: Study, assets: list[Any]) -> dg.AssetChecksDefinition:
    """The sensor `stale_cells` keeps them current, and they can be run by hand."""
    keys = [asset.key for asset in assets if isinstance(asset, dg.AssetsDefinition)]

    @dg.multi_asset_check(
        name=f"{slug(study.name)}__up_to_date",
        specs=[up_to_date_spec(key) for key in keys],
        can_subset=True,
        required_resource_keys={"execution"},
    )
    def checks(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        stale = stale_by_asset(context.resources.execution(study))
        for check in context.selected_asset_check_keys:
            yield dg.AssetCheckResult(asset_key=check.asset_key, **state_fields(stale[check.asset_key], study.name))

    return checks
