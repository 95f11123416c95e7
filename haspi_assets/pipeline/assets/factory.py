"""A Dagster asset for each step of a study, for its outputs, and for its plan."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from haspi_assets.checks import CheckResult
from haspi_assets.errors import InputError
from haspi_assets.pipeline.assets import runner
from haspi_assets.pipeline.assets.execution import Execution
from haspi_assets.pipeline.assets.failures import publish_failed_check
from haspi_assets.pipeline.assets.metadata import check_fields, without_links
from haspi_assets.pipeline.assets.outputs import OUTPUTS, Output
from haspi_assets.pipeline.assets.partitions import BuiltPartition
from haspi_assets.pipeline.assets.plan_checks import RELOAD, check_specs, plan_key
from haspi_assets.pipeline.assets.recording import logged
from haspi_assets.pipeline.assets.sync import StudyState
from haspi_assets.pipeline.engine.building import CheckFailed, build_cell
from haspi_assets.pipeline.engine.step import Observed, Step
from haspi_assets.pipeline.steps.graph import steps_of
from haspi_assets.progress import silent
from haspi_assets.sections import slug
from haspi_assets.study_file.schema import Study
from resources.gpu import GPU_POOL

# Partitioned checks, observable sources and partition mappings, on which the pinned Dagster is tested.
warnings.filterwarnings("ignore", category=dg.PreviewWarning)
warnings.filterwarnings("ignore", category=dg.BetaWarning)


def study_assets(study: Study) -> list[Any]:
    """The assets of a study: its steps, then the warehouse and the report, and the asset `plan`."""
    steps = steps_of(study)
    upstream_steps = {upstream for step in steps for upstream in step.upstream()}
    last_keys = [dg.AssetKey(step.place.key) for step in steps if step not in upstream_steps]
    assets = [(_encoder_asset if isinstance(step, Observed) else _step_asset)(study, step) for step in steps]
    for output in OUTPUTS:
        assets.append(_output_asset(study, output, last_keys))
        last_keys = [output.key(study.name)]
    return [*assets, _plan_asset(study)]


def _partitions(step: Step) -> dg.PartitionsDefinition | None:
    of_cells = [cell.asset_dimensions for cell in step.cells()]
    keys_by_dimension = {name: list(dict.fromkeys(keys[name] for keys in of_cells)) for name in reversed(of_cells[0])}
    dimensions = {name: dg.StaticPartitionsDefinition(keys) for name, keys in keys_by_dimension.items()}
    return dg.MultiPartitionsDefinition(dimensions) if len(dimensions) > 1 else next(iter(dimensions.values()), None)


def _group(step: Step) -> str:
    study = step.place.key[0]
    if step.place.arm:
        return f"{study}__{slug(step.place.arm)}"
    # Steps that sum up arms are not in the corpus's group, so that the graph of groups has no cycle.
    return f"{study}_results" if step.concludes else study


def _deps(step: Step) -> list[dg.AssetDep]:
    def mapping(upstream: Step) -> dg.PartitionMapping | None:
        if step.place.folds:  # a partition holds its whole grid, so the two assets have the same partitions
            return None
        reads_all_strengths = step.place.seeds and upstream.place.strengths and not step.place.strengths
        return dg.MultiToSingleDimensionPartitionMapping("seed") if reads_all_strengths else None

    return [
        dg.AssetDep(dg.AssetKey(upstream.place.key), partition_mapping=mapping(upstream))
        for upstream in step.upstream()
    ]


def _step_asset(study: Study, step: Step) -> Any:
    key, partitions = dg.AssetKey(step.place.key), _partitions(step)
    checks = [
        dg.AssetCheckSpec(
            check.name,
            asset=key,
            description=without_links(f"Expects {check.expected}."),
            blocking=check.severity == "error" and check.stops,
            partitions_def=partitions,
        )
        for check in step.checks
    ]

    spec = dg.AssetSpec(
        key,
        deps=_deps(step),
        group_name=_group(step),
        description=without_links(step.description),
        kinds=step.tools,
        partitions_def=partitions,
    )

    # A subset, since the study's file may have lost or gained a check since these definitions were loaded.
    @dg.multi_asset(
        name=key.to_python_identifier(),
        specs=[spec],
        check_specs=checks,
        can_subset=True,
        pool=GPU_POOL if step.runs_model else None,
        required_resource_keys={"execution"},
    )
    def step_asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
        def selected_checks(results: Sequence[CheckResult]) -> list[dg.AssetCheckResult]:
            names = {check.name for check in context.selected_asset_check_keys}
            return [dg.AssetCheckResult(**check_fields(result)) for result in results if result["check_name"] in names]

        planner = _execution(context).planner(study)
        partition = str(context.partition_key) if context.has_partition_key else None
        asset_cells = (cell for cell in planner.cells if cell.step.place.key == step.place.key)
        cells = [cell for cell in asset_cells if cell.asset_partition == partition]
        if not cells:
            missing = f"the partition {partition} of {step.name}" if partition else step.name
            raise InputError(f"The study no longer has {missing}. {RELOAD}")
        artefacts = {}
        for cell in cells:
            try:
                artefacts[cell] = build_cell(planner, cell, logged(context.log, silent, cell))
            except CheckFailed as failure:
                publish_failed_check(planner, cell, failure)
                yield from selected_checks(failure.results)
                raise
        built = BuiltPartition(artefacts)
        if key in context.selected_asset_keys:
            yield dg.MaterializeResult(
                asset_key=key, data_version=dg.DataVersion(built.version), metadata=built.metadata
            )
        yield from selected_checks(built.checks)

    return step_asset


def _execution(context: Any) -> Execution:
    execution: Execution = context.resources.execution
    return execution


def _encoder_asset(study: Study, step: Step) -> Any:
    @dg.observable_source_asset(
        key=dg.AssetKey(step.place.key),
        group_name=_group(step),
        description=step.description,
        metadata={"encoder": step.place.encoder},
        required_resource_keys={"execution"},
    )
    def encoder(context: dg.OpExecutionContext) -> dg.ObserveResult:
        observed = _execution(context).planner(study).encoder(step)
        return dg.ObserveResult(data_version=dg.DataVersion(observed.revision), metadata=vars(observed))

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
        version, metadata = output.build(_execution(context).planner(study), context.run.run_id)
        return dg.MaterializeResult(data_version=dg.DataVersion(version), metadata=metadata)

    return output_asset


def _plan_asset(study: Study) -> dg.AssetsDefinition:
    @dg.asset(key=plan_key(study.name), group_name=slug(study.name), required_resource_keys={"execution"})
    def plan(context: dg.AssetExecutionContext) -> Iterator[Any]:
        """Lists the cells that are stale, and why. Materialize it to build exactly those, and to publish."""
        execution = _execution(context)
        outcome = yield from runner.run_in_op(context.op_execution_context, execution.request(study), execution.home)
        metadata: dict[str, Any] = {"stale cells": 0, "built": len(outcome.built)}
        if outcome.withdrawn:
            metadata["no longer published"] = outcome.withdrawn
        yield dg.MaterializeResult(metadata=metadata)

    return plan


def state_checks(study: Study) -> dg.AssetChecksDefinition:
    """Each asset's check `up_to_date`, and the checks of the asset `plan`.

    The sensor `stale_cells` keeps them current, and they can be run by hand.
    """

    @dg.multi_asset_check(
        name=f"{slug(study.name)}__up_to_date",
        specs=check_specs(study),
        can_subset=True,
        required_resource_keys={"execution"},
    )
    def checks(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        results = StudyState.of(_execution(context).home, study.name, study).checks()
        for check in context.selected_asset_check_keys:
            yield dg.AssetCheckResult(asset_key=check.asset_key, **results[check])

    return checks
