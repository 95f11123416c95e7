"""A deployed Hugging Face classifier."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import combinations
from typing import Any

import pandas as pd

from haspi_assets.checks import Check, CheckResult
from haspi_assets.encoding.families import head_was_misread
from haspi_assets.errors import InputError
from haspi_assets.models.decisions.card import Card
from haspi_assets.models.decisions.thresholds import Decision, unscored
from haspi_assets.models.texts.outputs import unknown_class
from haspi_assets.pipeline.engine.building import Build, Result
from haspi_assets.pipeline.engine.planner import Planner
from haspi_assets.pipeline.engine.step import merged, reads
from haspi_assets.pipeline.steps.encoder import EncoderSource, Tokenising, is_stale
from haspi_assets.pipeline.steps.model import Model, threshold_table
from haspi_assets.pipeline.steps.predictions import EncoderPredictions
from haspi_assets.pipeline.steps.wiring import ArmSite, Fitted, wires
from haspi_assets.report.figures import basic as figures
from haspi_assets.study_file.arms.pretrained import PretrainedArm

ACTIVATION = Check("activation", "warn", "no softmax between labels that a document can have together")


def check_activation(truth: pd.DataFrame, rivals: Mapping[str, Sequence[int]]) -> CheckResult:
    """`rivals` are the labels whose outputs were taken to exclude each other. Labels that share an output do not."""
    has = truth.fillna(False).astype(bool)
    apart = [(one, other) for one, other in combinations(rivals, 2) if not {*rivals[one]} & {*rivals[other]}]
    count, pair = max(((int((has[one] & has[other]).sum()), (one, other)) for one, other in apart), default=(0, ()))
    if not count:
        return ACTIVATION.result(True, "none.")
    return ACTIVATION.result(
        False,
        f"{' and '.join(pair)} occur together in {count:,} of {len(has):,} documents, but a softmax was used over the "
        "model's outputs. If they are independent, give the arm `activation: sigmoid`; if not, `activation: softmax`.",
    )


class Pretrained(Model):
    """A sequence classifier as it is, with the given threshold. Nothing is fitted."""

    tools = {"huggingface"}
    encoder: EncoderSource = reads()
    arm: PretrainedArm = merged()
    tokenising: Tokenising = merged()
    exclusive: bool | None = None

    @property
    def checks(self) -> Sequence[Check]:
        return [ACTIVATION]

    @contextmanager
    def _naming_the_arm(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"arms.{self.place.arm}, {self.place.encoder}: {error}") from None

    def outside(self, planner: Planner) -> dict[str, str]:
        return super().outside(planner) | self.encoder.correction(planner, head_was_misread)

    def preflight(self, planner: Planner) -> None:
        if is_stale(planner, lambda step: step is self):
            from haspi_assets.models.pretrained import activation_of, classifier_config

            with self._naming_the_arm():
                activation_of(classifier_config(self.encoder.folder(planner, weights=False)), self.arm.activation)

    def build(self, build: Build) -> Result:
        from haspi_assets.models.pretrained import activation_of, classifier_config, outputs_of

        splits, given, activation = self.split.load(build), self.arm.threshold, self.arm.activation
        labels, tokeniser = self.labels(splits, self.arm.named_labels), self.encoder.tokeniser(build.planner)
        with self._naming_the_arm():
            folder = self.encoder.folder(build.planner, weights=False)
            outputs, config = outputs_of(folder, labels, self.arm.positive), classifier_config(folder)
            spare = set(config.id2label).difference(*outputs.values())
            if self.exclusive and spare and len(outputs) == len(labels):
                raise InputError(unknown_class(config.id2label[min(spare)], labels))
            assumed_softmax = activation_of(config, activation) == "softmax" and not activation
        cuts = given if isinstance(given, dict) else dict.fromkeys(labels, given)
        decisions = [Decision(label, cuts.get(label, 0.5)) if label in outputs else unscored(label) for label in labels]
        card = Card(
            decisions,
            tokeniser.max_length,
            tokeniser.truncation,
            "bce",
            head="pretrained",
            options=outputs,
            activation=activation,
        )
        card.save(build.folder)
        table = threshold_table(card)
        return Result(
            tables={"thresholds": table},
            headline={"labels scored": len(outputs)},
            preview=table.assign(outputs=table["label"].map(outputs).astype("str")),
            figure=figures.bars(table.set_index("label")["threshold"], "Threshold"),
            checks=[check_activation(splits["test"].truth, outputs if assumed_softmax else {})],
        )


@wires(PretrainedArm)
def _wire(site: ArmSite, arm: PretrainedArm) -> Fitted:
    place, tokenising = site.model_place("model"), site.shared.tokenising
    own: dict[str, Any] = site.fitting(["test"]) | {"exclusive": site.study.corpus.exclusive or None}
    model = site.add(Pretrained(place=place, encoder=site.encoder, arm=arm, tokenising=tokenising, **own))
    return Fitted(model, site.add(EncoderPredictions(**site.predicting(model), encoder=site.encoder)))
