"""A deployed Hugging Face classifier."""

from haspi_assets.engine.building import Build, Result
from haspi_assets.engine.step import merged, reads
from haspi_assets.errors import InputError
from haspi_assets.figures import basic as figures
from haspi_assets.models.card import Card
from haspi_assets.models.decision import Decision, unscored
from haspi_assets.spec.arms.pretrained import PretrainedArm
from haspi_assets.steps.encoder import Encoder, Tokenising
from haspi_assets.steps.model import Model, threshold_table
from haspi_assets.steps.predictions import EncoderPredictions
from haspi_assets.steps.wiring import ArmSite, Fitted, wires


class Pretrained(Model):
    """A sequence classifier as it is, with the given threshold. Nothing is fitted."""

    tools = {"huggingface"}
    encoder: Encoder = reads()
    arm: PretrainedArm = merged()
    tokenising: Tokenising = merged()

    def build(self, build: Build) -> Result:
        from haspi_assets.models.pretrained import outputs_of

        labels, given = self.labels(self.split.load(build), self.arm.named_labels), self.arm.threshold
        tokeniser = self.encoder.tokeniser(build.planner)
        try:
            outputs = outputs_of(self.encoder.folder(build.planner, weights=False), labels, self.arm.positive)
        except InputError as error:
            raise InputError(f"arms.{self.place.arm}, {self.place.encoder}: {error}") from None
        cuts = given if isinstance(given, dict) else dict.fromkeys(labels, given)
        decisions = [Decision(label, cuts.get(label, 0.5)) if label in outputs else unscored(label) for label in labels]
        card = Card(decisions, tokeniser.max_length, tokeniser.truncation, "bce", head="pretrained", options=outputs)
        card.save(build.folder)
        table = threshold_table(card)
        return Result(
            tables={"thresholds": table},
            headline={"labels scored": len(outputs)},
            preview=table.assign(outputs=table["label"].map(outputs).astype("str")),
            figure=figures.bars(table.set_index("label")["threshold"], "Threshold"),
        )


@wires(PretrainedArm)
def _wire(site: ArmSite, arm: PretrainedArm) -> Fitted:
    place, tokenising = site.place("model"), site.shared.tokenising
    model = site.add(
        Pretrained(place=place, encoder=site.encoder, arm=arm, tokenising=tokenising, **site.fitting(["test"]))
    )
    return Fitted(model, site.add(EncoderPredictions(**site.predicting(model), encoder=site.encoder)))
