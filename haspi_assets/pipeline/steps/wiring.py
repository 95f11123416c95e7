"""What a study's graph is built from: the steps that all arms share, and each arm's place among them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from haspi_assets.corpora.sections import GroupRule
from haspi_assets.models.fixes.interventions import Access
from haspi_assets.pipeline.engine.step import Need, Place, Step
from haspi_assets.pipeline.steps.corpus import CorpusReading, Split, Splits
from haspi_assets.pipeline.steps.encoded import Encoded, Truncation
from haspi_assets.pipeline.steps.encoder import EncoderSource, Tokenising
from haspi_assets.pipeline.steps.expectations import Expectations
from haspi_assets.pipeline.steps.group_threshold_checks import GroupThresholdChecks
from haspi_assets.pipeline.steps.groups import Entities, FileAxes, Groups
from haspi_assets.pipeline.steps.model import Intervening, Model
from haspi_assets.pipeline.steps.predictions import Predictions
from haspi_assets.pipeline.steps.selection import FairSelection, Selection
from haspi_assets.sections import slug
from haspi_assets.study_file.arms.base import AnyArm
from haspi_assets.study_file.schema import SPLITS, Study
from warehouse.files import digest_of

S = TypeVar("S", bound=Step)
A = TypeVar("A", bound=AnyArm)


class Shared:
    """The study's steps so far, each listed after the steps that it reads. It starts with those that all arms share."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.steps: dict[tuple[str, ...], Any] = {}
        self.tokenising = Tokenising(study.max_length, study.truncation, bool(study.corpus.context))
        self.corpus = self.add(CorpusReading.of(study, self.place("corpus")))
        if suite := study.corpus.expectations:
            self.add(Expectations(place=self.place("expectations"), corpus=self.corpus, suite=suite))
        self._splits = {name: self._split(name) for name in study.splits}
        self.groups = self._groups()

    def add(self, step: S) -> S:
        """Add the step and return it. If its place is taken, return the step that is there, which the arms share."""
        added: S = self.steps.setdefault(step.place.key, step)
        return added

    def place(self, *path: str, encoder: str | None = None) -> Place:
        encoder_folder = [self.encoder_slug(encoder)] if encoder else []
        return Place((slug(self.study.name), *encoder_folder, *path), encoder)

    def encoder_slug(self, name: str) -> str:
        """The encoder's part of an asset key, with a hash added where it would clash with another name."""
        study = self.study
        taggers = {rule.model for split in study.splits for rule in study.groups_of(split).values() if rule.entities}
        others = {*taggers, *(other for arm in study.arms for other in study.encoders_of(arm) if other)} - {name}
        short = slug(name)[-60:].strip("_")
        clashes = short in {"", "splits", "no_encoder", *(slug(other)[-60:].strip("_") for other in others)}
        return f"{short}_{digest_of(name)[:6]}" if clashes else short

    def facet(self, *facets: str) -> Need[CorpusReading]:
        """The corpus, for a reader that becomes stale only when the named facets change."""
        return Need(self.corpus, facets)

    def read(self, splits: Iterable[str], *facets: str) -> Splits:
        """The named splits, for a reader that becomes stale only when their rows or the named facets change.

        With folds, every document is stored under `test`, and each cell takes its fold's share.
        """
        stored = {name: "test" if self.study.folds and name in SPLITS else name for name in splits}
        return Splits(
            (name, Need(self._splits[source], tuple(f"{facet}:{source}" for facet in ("rows", *facets))))
            for name, source in stored.items()
        )

    def _split(self, name: str) -> Split:
        corpus = self.facet(*(f"{facet}:{name}" for facet in ("rows", "labels", "clusters", "rationales")))
        place = self.place("splits", slug(name))
        has_results = name in self.study.result_splits
        return self.add(Split(place=place, corpus=corpus, split=name, has_results=has_results))

    def _groups(self) -> Groups:
        study = self.study
        entities: dict[str, Entities] = {}
        files: list[FileAxes] = []
        corpus_splits = [name for name in study.splits if name in SPLITS]
        for splits in (corpus_splits, *([name] for name in study.evaluate)):
            rules = study.groups_of(splits[0])
            roles = {axis: f"{len(files)}:{axis}" for axis, rule in rules.items() if rule.entities}
            entities |= {role: self._entities(axis, rules[axis], splits) for axis, role in roles.items()}
            axes = FileAxes(
                splits=splits,
                keywords={
                    axis: rule.word_lists(axis) for axis, rule in rules.items() if rule.keywords and not rule.entities
                },
                entities={axis: f"entities:{role}" for axis, role in roles.items()},
                intersect={axis: rule.intersect for axis, rule in rules.items() if rule.intersect},
                axes=list(study.evaluate[splits[0]].groups if splits[0] in study.evaluate else rules),
                against={axis: rule.against for axis, rule in rules.items() if rule.against} or None,
            )
            files.append(axes)
        groups = Groups(
            place=self.place("groups"),
            corpus=self.facet("tags"),
            split=self.read(study.splits),
            entities=entities,
            files=files,
            result_splits=study.result_splits,
            min_group=study.fairness.min_group,
        )
        return self.add(groups)

    def _entities(self, axis: str, rule: GroupRule, splits: list[str]) -> Entities:
        settings: dict[str, Any] = {
            "classes": rule.entities,
            "keywords": next(iter(rule.word_lists(axis).values()), None),
        }
        split_name = [slug(splits[0])] if len(splits) == 1 else []
        name = "_".join(["entities", *split_name, digest_of(settings)[:6]])
        place = self.place(name, encoder=rule.model)
        encoder = self.weights(rule.model)
        return self.add(Entities(place=place, encoder=encoder, split=self.read(splits), **settings))

    def weights(self, name: str) -> EncoderSource:
        """Add the step that stands for a pretrained model's files."""
        return self.add(EncoderSource(place=self.place("encoder", encoder=name), tokenising=self.tokenising))

    def encoded(
        self,
        kind: type[Encoded],
        encoder: str,
        part: str,
        layers: float | None = None,
        depth: str = "",
        swaps: list[str] | None = None,
    ) -> Encoded:
        """Add the step that caches the encoder's outputs for the file `part`. `depth` only goes into its name."""
        swaps_name = f"swapped_{digest_of(swaps)[:6]}" if swaps else ""
        name = "_".join(filter(None, [kind.kind, depth, slug(part), swaps_name]))
        step = kind(
            place=self.place(name, encoder=encoder),
            texts=self.facet(f"texts:{part}"),
            encoder=self.encoder(encoder),
            tokenising=self.tokenising,
            layers=layers,
            swaps=swaps,
            part=part,
        )
        return self.add(step)

    def encoder(self, name: str) -> EncoderSource:
        """Add an arm's encoder, and the step that records what its tokeniser truncates."""
        place = self.place("truncation", encoder=name)
        encoder = self.weights(name)
        splits = self.read(self.study.splits)
        self.add(Truncation(place=place, encoder=encoder, groups=self.groups, split=splits, tokenising=self.tokenising))
        return encoder


@dataclass(frozen=True)
class Fitted:
    """The steps that an arm's wiring returns. The arm's metrics, explanations and verdicts are wired from them."""

    model: Model
    predictions: Predictions
    selection: Step | None = None
    head_explainers: Sequence[str] = ()
    """The explainers that come with the arm's head. They cover every test document."""
    states: Mapping[str, Encoded] = field(default_factory=dict)
    """By file, the cached token states that a learned head's own explainer reads."""
    encoded: Mapping[str, Encoded] = field(default_factory=dict)
    """By file, the step that caches the outputs of the arm's encoder."""
    removal: str = "delete"
    """How tokens are removed to compare explainers with a random ranking: `mask` if the arm was trained with masks."""


@dataclass(frozen=True)
class ArmSite:
    """One arm on one encoder."""

    shared: Shared
    encoder_name: str | None
    name: str

    @property
    def study(self) -> Study:
        return self.shared.study

    @property
    def encoder(self) -> EncoderSource:
        return self.shared.encoder(str(self.encoder_name))

    @property
    def tokens(self) -> EncoderSource | None:
        """The encoder whose tokens explainers hide. None for an arm whose explainers hide words."""
        return self.encoder if self.study.arms[self.name].reads_tokens else None

    @property
    def swapped_terms(self) -> list[str] | None:
        """The terms that the arm's intervention swaps in training texts. None for any other intervention."""
        if (arm := self.study.arms[self.name]).access is not Access.TEXTS:
            return None
        return arm.terms or self.study.counterfactuals[self.study.axis_of(self.name)]

    @property
    def scored(self) -> list[str]:
        """The splits that the arm's models score: all but train."""
        return [split for split in self.study.own_splits if split != "train"] + list(self.study.evaluate)

    def add(self, step: S) -> S:
        return self.shared.add(step)

    def over_all(self, name: str) -> Place:
        """The place of a step that sums up all the arm's models."""
        folder = self.shared.encoder_slug(self.encoder_name) if self.encoder_name else "no_encoder"
        return Place((slug(self.study.name), folder, slug(self.name), name), self.encoder_name, self.name)

    def place(self, name: str, *, seeded: bool = False, strengths: tuple[float, ...] = ()) -> Place:
        folds = tuple(range(self.study.folds.count)) if self.study.folds else ()
        seeds = tuple(self.study.seeds) if seeded else ()
        return replace(self.over_all(name), seeds=seeds, strengths=strengths, folds=folds)

    def model_place(self, name: str, *, seeded: bool = False) -> Place:
        return self.place(name, seeded=seeded, strengths=self.study.arms[self.name].strengths)

    def beside(self, model: Model, name: str, *, every_strength: bool = True) -> Place:
        """The place of a step with the model's seeds and folds, and its strengths unless `every_strength` is off."""
        strengths = model.place.strengths if every_strength else ()
        return self.place(name, seeded=bool(model.place.seeds), strengths=strengths)

    def fitting(self, splits: Sequence[str] = (), *, with_groups: bool = False) -> dict[str, Any]:
        """The fields that every Model has. The model reads `splits`, and the splits that the arm is fitted on."""
        read = self.shared.read([*splits, *self.study.splits_fitted_on(self.name)], "labels")
        if self.study.arms[self.name].trains_on_votes:
            read.update(self.shared.read(["train"], "labels", "votes"))
        return {"split": read, **self._intervention_fields(on_thresholds=False, with_groups=with_groups)}

    def predicting(self, model: Model) -> dict[str, Any]:
        """The fields that all Predictions have."""
        corpus = self.study.corpus
        facets = ["labels", "clusters"] if corpus.weight else ["labels"]
        return {
            "place": self.beside(model, "predictions"),
            "model": model,
            "split": self.shared.read(self.scored, *facets),
            "operating_point": self.study.arms[self.name].operating_point,
            "exclusive": bool(corpus.exclusive),
            **self._intervention_fields(on_thresholds=True),
        }

    def _intervention_fields(self, *, on_thresholds: bool, with_groups: bool = False) -> dict[str, Any]:
        """The fields of an Intervened step.

        An intervention on thresholds leaves the model as it is, so it goes to the predictions. Any other goes to the
        model.
        """
        study = self.study
        arm = study.arms[self.name]
        intervening = None
        if arm.intervention and (arm.access is Access.THRESHOLDS) == on_thresholds:
            axis = "" if self.swapped_terms else study.axis_of(self.name)
            min_group = study.fairness.min_group
            intervening = Intervening(arm.intervention, axis, arm.amount, arm.parity, min_group, self.swapped_terms)
        groups = self.shared.groups if with_groups or (intervening and not intervening.terms) else None
        return {"intervening": intervening, "groups": groups, "over_amounts": bool(arm.amounts)}


WIRINGS: dict[type[AnyArm], Callable[[ArmSite, Any], Fitted]] = {}


def wire(site: ArmSite) -> Fitted:
    """Add the arm's model and predictions, and the choice among its strengths if it has several."""
    arm = site.study.arms[site.name]
    wiring = next(WIRINGS[kind] for kind in type(arm).__mro__ if kind in WIRINGS)
    fitted = wiring(site, arm)
    if arm.access is Access.THRESHOLDS:
        place = site.beside(fitted.model, "group_threshold_checks", every_strength=False)
        site.add(GroupThresholdChecks(place=place, predictions=fitted.predictions))
    return replace(fitted, selection=site.add(_selection(site, fitted))) if arm.strengths else fitted


def _selection(site: ArmSite, fitted: Fitted) -> Step:
    study = site.study
    arm = study.arms[site.name]
    place = site.beside(fitted.model, "selection", every_strength=False)
    if not (select := arm.selects):
        return Selection(place=place, models=fitted.model)
    return FairSelection(
        place=place,
        predictions=fitted.predictions,
        groups=site.shared.groups,
        split=site.shared.read(["validation"], "labels", "clusters"),
        minimise=select.minimise,
        f1_within=select.f1_within,
        axes=study.axes_selected_on(site.name),
        grid="amount" if arm.amounts else "λ",
        reliability=study.fairness.reliability,
    )


def wires(kind: type[A]) -> Callable[[Callable[[ArmSite, A], Fitted]], Callable[[ArmSite, A], Fitted]]:
    """Register the function that adds the steps of this kind of arm."""

    def register(wire: Callable[[ArmSite, A], Fitted]) -> Callable[[ArmSite, A], Fitted]:
        WIRINGS[kind] = wire
        return wire

    return register
