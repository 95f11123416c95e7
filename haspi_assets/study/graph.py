"""The nodes that a study stands for: here the ones that its arms share."""

from collections.abc import Iterable
from typing import Any

from haspi_assets.corpora.corpus import MAIN
from haspi_assets.study.arm_graph import ArmGraph
from haspi_assets.study.arms import LEARNED_DEPTH
from haspi_assets.study.cells import Need, Node
from haspi_assets.study.data_sections import GroupRule
from haspi_assets.study.explain_graph import add_explanations
from haspi_assets.study.fields import slug
from haspi_assets.study.schema import SPLITS, Study
from haspi_assets.study.verdict_graph import add_verdicts
from warehouse.files import digest_of


class Graph:
    """A study's nodes, each after all that it needs."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._nodes: dict[tuple[str, ...], Node] = {}
        self.corpus = self.add(["corpus"], "corpus", settings=_reading_settings(study))
        self.splits = {name: self._split(name) for name in study.splits}
        self.groups = self._groups()
        arms = [ArmGraph(self, encoder, arm) for arm in study.arms for encoder in study.encoders_of(arm)]
        reference = next(arm for arm in arms if arm.name == study.reference_arm)
        for arm in arms:
            if arm.encoder:
                add_explanations(arm, self._sample(reference))
        add_verdicts(self, arms)
        read = {node for other in self.nodes for node in other.upstream()}
        ends = {node.name: Need(node) for node in self.nodes if node not in read}
        self.warehouse = self.add(["warehouse"], "warehouse", needs=ends)
        self.outputs = [self.warehouse, self.add(["report"], "report", needs={"warehouse": Need(self.warehouse)})]

    @property
    def nodes(self) -> list[Node]:
        return list(self._nodes.values())

    def add(self, path: list[str], stage: str, **fields: Any) -> Node:
        """The node at `path`. Arms that ask for the same one share it."""
        key = (slug(self.study.name), *path)
        return self._nodes.setdefault(key, Node(key, stage, **fields))

    def encoder_slug(self, name: str | None) -> str:
        if name is None:
            return "no_encoder"
        study = self.study
        taggers = {rule.model for split in study.splits for rule in study.groups_of(split).values() if rule.entities}
        others = {*taggers, *(other for arm in study.arms for other in study.encoders_of(arm) if other)} - {name}
        short = slug(name)[-60:].strip("_")
        clashes = short in {"", "splits", "no_encoder", *(slug(other)[-60:].strip("_") for other in others)}
        return f"{short}_{digest_of(name)[:6]}" if clashes else short

    def read(self, splits: Iterable[str], *facets: str) -> dict[str, Need]:
        """Needs on splits that go stale only with their rows or the named facets."""
        stored = {name: "test" if self.study.folds and name in SPLITS else name for name in splits}
        return {
            f"split:{name}": Need(self.splits[source], tuple(f"{facet}:{source}" for facet in ("rows", *facets)))
            for name, source in stored.items()
        }

    def _split(self, name: str) -> Node:
        facets = tuple(f"{facet}:{name}" for facet in ("rows", "labels", "clusters", "rationales"))
        settings = {"split": name, "has_results": name in self.study.result_splits}
        return self.add(["splits", slug(name)], "split", settings=settings, needs={"corpus": Need(self.corpus, facets)})

    def _groups(self) -> Node:
        study = self.study
        files: list[dict[str, Any]] = []
        needs = {"corpus": Need(self.corpus, ("tags",)), **self.read(study.splits)}
        for splits in ([name for name in study.splits if name in SPLITS], *([name] for name in study.evaluate)):
            rules = study.groups_of(splits[0])
            keywords = {
                axis: rule.word_lists(axis) for axis, rule in rules.items() if rule.keywords and not rule.entities
            }
            entities = {axis: f"entities:{len(files)}:{axis}" for axis, rule in rules.items() if rule.entities}
            needs |= {role: self._entities(axis, rules[axis], splits) for axis, role in entities.items()}
            required = study.evaluate[splits[0]].groups if splits[0] in study.evaluate else rules
            crossed = {axis: rule.intersect for axis, rule in rules.items() if rule.intersect}
            files.append(
                {
                    "splits": splits,
                    "keywords": keywords,
                    "entities": entities,
                    "intersect": crossed,
                    "axes": list(required),
                }
            )
        settings = {
            "files": files,
            "result_splits": study.result_splits,
            "min_group": study.fairness.min_group,
        }
        return self.add(["groups"], "groups", settings=settings, needs=needs)

    def _sample(self, reference: ArmGraph) -> Node:
        """An outcome is that of one model, the reference's first, so that all arms still see the same documents."""
        study, where = self.study, self.study.explain.where
        needs = self.read(where.split or study.result_splits, "clusters")
        if where.axis or where.group:
            needs["groups"] = Need(self.groups)
        if where.outcome:
            needs["predictions"] = Need(reference.predictions, chosen_by=reference.selection, seed=study.seeds[0])
        return self.add(
            ["sample"],
            "sample",
            settings={"documents": study.explain.documents, "where": where.model_dump()},
            needs=needs,
        )

    def _entities(self, axis: str, rule: GroupRule, splits: list[str]) -> Need:
        settings = {"classes": rule.entities, "keywords": next(iter(rule.word_lists(axis).values()), None)}
        needs = {"encoder": self._weights(rule.model), **self.read(splits)}
        name = "_".join(["entities", *map(slug, splits if len(splits) == 1 else []), digest_of(settings)[:6]])
        path = [self.encoder_slug(rule.model), name]
        return Need(self.add(path, "entities", settings=settings, needs=needs, encoder=rule.model, runs_model=True))

    def _weights(self, name: str) -> Need:
        return Need(self.add([self.encoder_slug(name), "encoder"], "encoder", encoder=name))

    @property
    def tokenising(self) -> dict[str, Any]:
        context = {"context": True} if self.study.corpus.context else {}
        return {"max_length": self.study.max_length, "truncation": self.study.truncation} | context

    def encoder(self, name: str) -> Need:
        """An arm's encoder. It brings the record of what its tokenizer truncates."""
        folder, encoder = self.encoder_slug(name), self._weights(name)
        needs = {"encoder": encoder, "groups": Need(self.groups), **self.read(self.study.splits)}
        self.add([folder, "truncation"], "truncation", settings=self.tokenising, needs=needs, encoder=name)
        return encoder

    def encoded(self, stage: str, encoder: str, part: str, layers: float | None) -> Need:
        """One file's `features`, `token_states` or `policy_states`."""
        usual = LEARNED_DEPTH if stage == "token_states" else None
        depth = "" if layers == usual else f"{slug(str(layers or 'all'))}_layers"
        name = "_".join(filter(None, [stage, depth, slug(part)]))
        needs = {"texts": Need(self.corpus, (f"texts:{part}",)), "encoder": self.encoder(encoder)}
        settings = self.tokenising | ({"layers": layers} if layers else {})
        path = [self.encoder_slug(encoder), name]
        return Need(self.add(path, stage, settings=settings, needs=needs, encoder=encoder, runs_model=True))


def _reading_settings(study: Study) -> dict[str, Any]:
    """How the files are read. The files themselves count by content, which the planner adds."""
    files = {MAIN: study.corpus, **study.evaluate}
    return {
        "splits": study.splits,
        "folds": study.folds and study.folds.model_dump(),
        "files": {
            part: {
                "format": file.path.suffix.lower() if file.path else None,
                "label_order": list(file.labels),
                "group_columns": {
                    axis: [rule.column, rule.separator] for axis, rule in study.groups_of(part).items() if rule.column
                },
                **file.model_dump(mode="json", exclude={"path", "data_dir", "groups"}),
            }
            for part, file in files.items()
        },
    }
