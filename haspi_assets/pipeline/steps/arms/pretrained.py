"""A deployed Hugging Face classifier."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import combinations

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


def check_activation(truth: pd.DataFrame, softmax_outputs: Mapping[str, Sequence[int]]) -> CheckResult:
    """Warn if a softmax makes two labels compete although some documents have both.

    `softmax_outputs` gives each label's outputs of the model. Labels that share an output do not compete.
    """
    has_label = truth.fillna(False).astype(bool)
    n_together = {
        (first, second): int((has_label[first] & has_label[second]).sum())
        for first, second in combinations(softmax_outputs, 2)
        if set(softmax_outputs[first]).isdisjoint(softmax_outputs[second])
    }
    count, pair = max(((count, pair) for pair, count in n_together.items()), default=(0, ()))
    if not count:
        return ACTIVATION.result(True, "none.")
    return ACTIVATION.result(
        False,
        f"{' and '.join(pair)} occur together in {count:,} of {len(truth):,} documents, but a softmax was used over "
        "the model's outputs. If they are independent, give the arm `activation: sigmoid`; if not, "
        "`activation: softmax`.",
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

        splits = self.split.load(build)
        labels = self.labels(splits, self.arm.named_labels)
        tokeniser = self.encoder.tokeniser(build.planner)
        given_threshold, activation = self.arm.threshold, self.arm.activation
        with self._naming_the_arm():
            folder = self.encoder.folder(build.planner, weights=False)
            outputs = outputs_of(folder, labels, self.arm.positive)
            config = classifier_config(folder)
            unused_outputs = set(config.id2label).difference(*outputs.values())
            if self.exclusive and unused_outputs and len(outputs) == len(labels):
                raise InputError(unknown_class(config.id2label[min(unused_outputs)], labels))
            assumed_softmax = activation_of(config, activation) == "softmax" and not activation
        thresholds = given_threshold if isinstance(given_threshold, dict) else dict.fromkeys(labels, given_threshold)
        decisions = [
            Decision(label, thresholds.get(label, 0.5)) if label in outputs else unscored(label) for label in labels
        ]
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
    model = Pretrained(
        place=site.model_place("model"),
        encoder=site.encoder,
        arm=arm,
        tokenising=site.shared.tokenising,
        exclusive=site.study.corpus.exclusive or None,
        **site.fitting(["test"]),
    )
    model = site.add(model)
    predictions = site.add(EncoderPredictions(**site.predicting(model), encoder=site.encoder))
    return Fitted(model, predictions)
