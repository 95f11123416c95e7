"""A Dagster asset for each node of a study's graph."""

import warnings
from collections.abc import Iterator
from typing import Any

import dagster as dg

from haspi_assets.assets.building import STAGES, CheckFailed, build_cell
from haspi_assets.assets.execution import Execution
from haspi_assets.assets.metadata import artefact_metadata, check_results
from haspi_assets.assets.outputs import OUTPUTS, register
from haspi_assets.study.cells import Cell, Node, strength_key
from haspi_assets.study.fields import slug
from haspi_assets.study.graph import Graph
from haspi_assets.study.planner import Planner
from haspi_assets.study.schema import Study
from resources.gpu import GPU_POOL

# Partitioned checks, observable sources and partition mappings, on which the pinned Dagster is tested.
warnings.filterwarnings("ignore", category=dg.PreviewWarning)
warnings.filterwarnings("ignore", category=dg.BetaWarning)

Asset = dg.AssetsDefinition | dg.SourceAsset


def study_assets(study: Study) -> list[Asset]:
    return [asset_of(study, node) for node in Graph(study).nodes]


def asset_of(study: Study, node: Node, *, pooled: bool = True) -> Asset:
    if node.stage == "encoder":
        return _encoder_asset(study, node)
    return _output_asset(study, node) if node.stage in OUTPUTS else _cell_asset(study, node, pooled)


def partition_of(cell: Cell) -> str | None:
    return dg.MultiPartitionKey(cell.dimensions) if len(cell.dimensions) > 1 else cell.partition_key


def _partitions(node: Node) -> dg.PartitionsDefinition | None:
    keys = {"seed": map(str, node.seeds), "lambda": map(strength_key, node.strengths), "fold": map(str, node.folds)}
    dimensions = {name: dg.StaticPartitionsDefinition(own) for name in keys if (own := list(keys[name]))}
    return dg.MultiPartitionsDefinition(dimensions) if len(dimensions) > 1 else next(iter(dimensions.values()), None)


def _group(node: Node) -> str:
    if node.stage in (*OUTPUTS, "requirement"):  # apart from the corpus, so that groups flow one way
        return f"{node.key[0]}_results"
    return f"{node.key[0]}__{slug(node.arm)}" if node.arm else node.key[0]


def _deps(node: Node) -> list[dg.AssetDep]:
    def mapping(upstream: Node) -> dg.PartitionMapping | None:
        over_strengths = node.seeds and upstream.strengths and not node.strengths
        return dg.MultiToSingleDimensionPartitionMapping("seed") if over_strengths else None

    return [dg.AssetDep(dg.AssetKey(upstream.key), partition_mapping=mapping(upstream)) for upstream in node.upstream()]


def _shared(node: Node) -> dict[str, Any]:
    return {
        "key": dg.AssetKey(node.key),
        "deps": _deps(node),
        "group_name": _group(node),
        "required_resource_keys": {"execution"},
    }


def _planned(context: dg.AssetExecutionContext, study: Study, node: Node) -> tuple[Planner, Cell]:
    planner = context.resources.execution.planner_of(study)
    key = str(context.partition_key) if context.has_partition_key else None
    [cell] = (c for n in planner.graph.nodes if n.key == node.key for c in n.cells() if c.partition_key == key)
    return planner, cell


def _cell_asset(study: Study, node: Node, pooled: bool) -> dg.AssetsDefinition:
    stage, partitions = STAGES[node.stage], _partitions(node)
    checks = [
        dg.AssetCheckSpec(
            check.name,
            asset=dg.AssetKey(node.key),
            description=f"Expects {check.expected}.",
            blocking=check.severity == "error" and check.stops,
            partitions_def=partitions,
        )
        for check in stage.checks
    ]

    @dg.asset(
        **_shared(node),
        description=node.description or stage.description,
        kinds=stage.kinds,
        partitions_def=partitions,
        check_specs=checks,
        pool=GPU_POOL if node.runs_model and pooled else None,
    )
    def cell_asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
        execution: Execution = context.resources.execution
        planner, cell = _planned(context, study, node)
        try:
            artefact = build_cell(planner, cell, execution.logged_progress(context))
        except CheckFailed as failure:
            where = {"study": study.name, "asset": node.name, "partition_key": cell.partition_key}
            register(planner)
            planner.warehouse.publish_failure(where | {"checks": failure.results})
            yield from check_results(failure.results)
            raise
        yield dg.MaterializeResult(
            data_version=dg.DataVersion(artefact.fingerprint),
            metadata=artefact_metadata(artefact),
            check_results=check_results(artefact.record["checks"]),
        )

    return cell_asset


def _encoder_asset(study: Study, node: Node) -> dg.SourceAsset:
    @dg.observable_source_asset(
        key=dg.AssetKey(node.key),
        group_name=_group(node),
        description="A pretrained model. Its version is its hub commit, or a hash of its folder's files.",
        metadata={"encoder": node.encoder},
        required_resource_keys={"execution"},
    )
    def encoder(context: dg.OpExecutionContext) -> dg.ObserveResult:
        found = context.resources.execution.planner_of(study).encoder(node)
        return dg.ObserveResult(data_version=dg.DataVersion(found.revision), metadata=vars(found))

    return encoder


def _output_asset(study: Study, node: Node) -> dg.AssetsDefinition:
    build, kind = OUTPUTS[node.stage]

    @dg.asset(**_shared(node), description=build.__doc__, kinds={kind})
    def output(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
        return build(context.resources.execution.planner_of(study), context.run.run_id)

    return output
