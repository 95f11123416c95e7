"""A fine-tuned encoder."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from haspi_assets.auditing.population import members_of
from haspi_assets.auditing.schemas import tables_named
from haspi_assets.checks import Check
from haspi_assets.corpora.corpus import readings
from haspi_assets.errors import InputError
from haspi_assets.models.finetune.pairs import choose_pairs
from haspi_assets.models.own_code import load_object
from haspi_assets.pipeline.engine.building import Build, Result
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import Cost, Step, merged, reads
from haspi_assets.pipeline.steps import model_checks
from haspi_assets.pipeline.steps.encoder import EncoderSource, RunsModel, Tokenising
from haspi_assets.pipeline.steps.model import Model, curve_table, threshold_table
from haspi_assets.pipeline.steps.predictions import EncoderPredictions
from haspi_assets.pipeline.steps.training_set import TrainingSet
from haspi_assets.pipeline.steps.wiring import ArmSite, Fitted, wires
from haspi_assets.report.figures import curves
from haspi_assets.study_file.arms.finetune import FinetuneArm

if TYPE_CHECKING:
    from haspi_assets.models.finetune.own_loss import OwnLoss

_BACKWARD_PASS_COST = 2
"""What a backward pass costs, counted in forward passes."""


class Checkpoint(RunsModel, Model):
    """The encoder fine-tuned with a linear head, at the epoch with the best validation macro-F1."""

    tables = tables_named("thresholds", "training_curve")
    encoder: EncoderSource = reads()
    code: Path | None = reads()
    arm: FinetuneArm = merged()
    tokenising: Tokenising = merged()
    exclusive: bool = False

    def cost(self, planner: Planner) -> Cost:
        texts = readings(self.split.planned_documents(planner))
        return self.encoder.cost_of(planner, texts, lambda tokens: self.arm.epochs, weight=1 + _BACKWARD_PASS_COST)

    def _own_loss(self, build: Build, train: TrainingSet) -> "OwnLoss | None":
        """The user's loss function, with each training row's groups. None if the arm names no `loss`."""
        from haspi_assets.models.finetune.own_loss import OwnLoss

        if not (self.code and self.groups):
            return None
        groups = self.groups.names_in(build, self.split["train"].step.split)
        group_members = members_of(train.documents, self.groups.memberships(build), groups)
        memberships: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for (axis, name), members in zip(groups, group_members, strict=True):
            memberships[axis][name] = members[train.origins]
        function = load_object(self.code, str(self.arm.own_loss[1]), build.checksum(self.code))
        return OwnLoss(function, self.code, self.arm.options, memberships)

    def build(self, build: Build) -> Result:
        from haspi_assets.models.finetune.fitting import Examples, finetune, load_for_training, untrained_classifier
        from haspi_assets.models.finetune.pair_loss import PairLoss
        from haspi_assets.models.finetune.trainer import Recipe

        arm, runtime = self.arm, build.runtime
        seed = build.cell.seed or 0
        splits = self.split.load(build)
        recipe = Recipe(**{field.name: getattr(arm, field.name) for field in fields(Recipe)})
        tokeniser = self.encoder.tokeniser(build.planner)
        training = self.training_set(build, splits)
        tokens = {name: self.encoder.tokens(build, self.split[name], split.documents) for name, split in splits.items()}
        train = Examples([*tokens["train"], *tokeniser(readings(training.copies))], training.actual, training.weights)
        validation = Examples(tokens["validation"], splits["validation"].targets)
        if self.code and not splits["train"].known.all():
            raise InputError(
                f"arms.{self.place.arm}: your `loss` gets a label for each row, and some are unlabelled. "
                "Label or remove those training rows."
            )
        pair_loss = None
        if arm.pairs:
            pair_loss = PairLoss(
                choose_pairs(arm.pairs, seed, tokeniser.backend),
                arm.match,
                tokeniser,
                [*training.documents["text"], *training.copies["text"]],
                train.documents,
                margin=arm.margin,
                instance_weighting=arm.instance_weighting,
                device=runtime.device,
            )
        backbone = load_for_training(self.encoder.folder(build.planner), recipe, runtime)
        trained = finetune(
            untrained_classifier(
                backbone, tokeniser, list(splits["train"].truth), recipe, seed, runtime, exclusive=self.exclusive
            ),
            train,
            validation,
            recipe,
            seed,
            build.folder,
            build.scratch,
            pair_loss=pair_loss,
            own_loss=self._own_loss(build, training),
            penalty=training.penalty,
            strength=build.cell.variant.strength or 0.0,
            compiled=arm.compile,
            sweep_size=len(self.cells()),
            progress=build.progress,
        )
        history = trained.history
        curve = curve_table(history.losses, recipe.epochs)
        best_macro_f1 = history.validation[history.best_epoch - 1]
        loss_by_epoch = curve.groupby("epoch")[["task_loss", "pair_loss"]].mean()
        tables = {"thresholds": threshold_table(trained.card), "training_curve": curve}
        facts = {"macro_f1": None if np.isnan(best_macro_f1) else best_macro_f1}
        if pair_loss:
            tables["pairs"] = trained.activity
            facts["active_share"] = float(pair_loss.active.any(axis=1).mean())
        return Result(
            tables=tables,
            headline={
                "validation macro_f1": best_macro_f1,
                "best epoch": history.best_epoch,
                "steps": len(curve),
                "device": runtime.device,
            },
            preview=loss_by_epoch.assign(validation_macro_f1=history.validation).reset_index(),
            figure=curves.loss_curve(curve, has_pair_loss=bool(arm.loss_weights or training.penalty)),
            facts=facts,
        )


class RegulariserActivity(Step):
    """How often each word pair's loss applied in training, and the pair's cosine before and after training."""

    tables = tables_named("regulariser_activity", "regulariser_summary")
    model: Checkpoint = reads()

    @property
    def checks(self) -> Sequence[Check]:
        return [model_checks.REGULARISER_ACTIVITY]

    def build(self, build: Build) -> Result:
        model = build.read(self.model)
        pairs = model.table("pairs")
        active_share = model.record["facts"]["active_share"]
        summary = {"active_share": active_share, **pairs[["cosine_before", "cosine_after"]].mean()}
        busiest = pairs.sort_values("active_share", ascending=False, kind="stable")
        return Result(
            tables={"regulariser_activity": pairs, "regulariser_summary": pd.DataFrame([summary])},
            headline=summary,
            preview=busiest,
            figure=curves.pair_cosines(busiest),
            checks=[model_checks.check_activity(pairs, active_share)],
        )


@wires(FinetuneArm)
def _wire(site: ArmSite, arm: FinetuneArm) -> Fitted:
    checkpoint = Checkpoint(
        place=site.model_place("checkpoint", seeded=True),
        encoder=site.encoder,
        code=arm.own_loss[0],
        arm=arm,
        tokenising=site.shared.tokenising,
        exclusive=bool(site.study.corpus.exclusive) and arm.objective == "bce",
        **site.fitting(with_groups=bool(arm.loss)),
    )
    model = site.add(checkpoint)
    if arm.pairs:
        site.add(RegulariserActivity(place=site.beside(model, "regulariser_activity"), model=model))
    predictions = site.add(EncoderPredictions(**site.predicting(model), encoder=site.encoder))
    return Fitted(
        model,
        predictions,
        head_explainers=["exact"] if arm.objective == "chi2" else [],
        removal="mask" if arm.random_masks else "delete",
    )
