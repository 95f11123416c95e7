"""The nodes that a study stands for, and what each one reads."""

from collections.abc import Iterable
from typing import Any

from haspi_assets.corpora.corpus import MAIN
from haspi_assets.corpora.sources import SOURCES
from haspi_assets.study.cells import Need, Node
from haspi_assets.study.schema import Study, slug
from warehouse.files import digest_of


class Graph:
    """A study's nodes, each after all that it needs."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._nodes: dict[tuple[str, ...], Node] = {}
        self.corpus = self._add(["corpus"], "corpus", settings=_reading_settings(study))
        self.splits = {name: self._split(name) for name in study.splits}
        self.groups = self._groups()
        for arm in study.arms:
            for encoder in study.encoders_of(arm):
                self._arm(encoder, arm)
        read = {node for other in self.nodes for node in other.upstream()}
        ends = {node.name: Need(node) for node in self.nodes if node not in read}
        self.warehouse = self._add(["warehouse"], "warehouse", needs=ends)

    @property
    def nodes(self) -> list[Node]:
        return list(self._nodes.values())

    def _add(self, path: list[str], stage: str, **fields: Any) -> Node:
        """The node at `path`. Arms that ask for the same one share it."""
        key = (slug(self.study.name), *path)
        return self._nodes.setdefault(key, Node(key, stage, **fields))

    def _encoder_slug(self, name: str) -> str:
        others = {other for arm in self.study.arms for other in self.study.encoders_of(arm)} - {name}
        short = slug(name)[-60:].strip("_")
        clashes = short in {"", "splits", *(slug(other)[-60:].strip("_") for other in others)}
        return f"{short}_{digest_of(name)[:6]}" if clashes else short

    def _read(self, splits: Iterable[str], *facets: str) -> dict[str, Need]:
        """Needs on splits that go stale only with their rows or the named facets."""
        return {
            f"split:{name}": Need(self.splits[name], tuple(f"{facet}:{name}" for facet in ("rows", *facets)))
            for name in splits
        }

    def _split(self, name: str) -> Node:
        facets = tuple(f"{facet}:{name}" for facet in ("rows", "labels", "clusters", "rationales"))
        settings = {"split": name, "has_results": name in self.study.result_splits}
        return self._add(
            ["splits", slug(name)], "split", settings=settings, needs={"corpus": Need(self.corpus, facets)}
        )

    def _groups(self) -> Node:
        study = self.study
        files = []
        for splits in (["train", "validation", "test"], *([name] for name in study.evaluate)):
            rules = study.groups_of(splits[0])
            keywords = {axis: rule.word_lists(axis) for axis, rule in rules.items() if rule.keywords}
            required = study.evaluate[splits[0]].groups if splits[0] in study.evaluate else rules
            files.append({"splits": splits, "keywords": keywords, "axes": list(required)})
        settings = {
            "files": files,
            "result_splits": study.result_splits,
            "min_group": study.fairness.min_group,
        }
        needs = {"corpus": Need(self.corpus, ("tags",)), **self._read(study.splits)}
        return self._add(["groups"], "groups", settings=settings, needs=needs)

    @property
    def _tokenising(self) -> dict[str, Any]:
        return {"max_length": self.study.max_length, "truncation": self.study.truncation}

    def _encoder(self, name: str) -> Need:
        folder = self._encoder_slug(name)
        encoder = Need(self._add([folder, "encoder"], "encoder", encoder=name))
        needs = {"encoder": encoder, "groups": Need(self.groups), **self._read(self.study.splits)}
        self._add([folder, "truncation"], "truncation", settings=self._tokenising, needs=needs, encoder=name)
        return encoder

    def _features(self, encoder: str, part: str) -> Need:
        path = [self._encoder_slug(encoder), f"features_{slug(part)}" if part else "features"]
        # Under one name for every file, so that studies which call the file differently share its features.
        needs = {"texts": Need(self.corpus, (f"texts:{part}",)), "encoder": self._encoder(encoder)}
        return Need(
            self._add(path, "features", settings=self._tokenising, needs=needs, encoder=encoder, runs_model=True)
        )

    def _arm(self, encoder: str, arm: str) -> None:
        study = self.study
        scored = ["validation", *study.result_splits]
        weights = {"encoder": self._encoder(encoder)}

        def add(name: str, stage: str, **fields: Any) -> Node:
            return self._add([self._encoder_slug(encoder), slug(arm), name], stage, encoder=encoder, arm=arm, **fields)

        features = {f"features:{part}": self._features(encoder, part) for part in (MAIN, *study.evaluate)}
        model = add(
            "head",
            "head",
            settings=study.arms[arm].model_dump(mode="json", exclude={"encoders"}) | self._tokenising,
            needs={"features": features[f"features:{MAIN}"], **self._read(["train", "validation"], "labels")},
            is_model=True,
        )
        predictions = add(
            "predictions",
            "predictions",
            needs={"model": Need(model), **features, **self._read(scored, "labels")},
        )
        add(
            "performance",
            "performance",
            settings={"draws": min(study.fairness.draws, 1000)},
            needs={"predictions": Need(predictions), **self._read(scored, "clusters")},
        )
        if any(study.groups_of(split) for split in study.result_splits):
            needs = {"predictions": Need(predictions), "groups": Need(self.groups)}
            add(
                "fairness",
                "fairness",
                settings=study.fairness.model_dump(),
                needs=needs | self._read(study.result_splits, "clusters"),
            )
        attributions = add(
            "attributions",
            "attributions",
            needs={"model": Need(model), **weights, **self._read(study.result_splits)},
            runs_model=True,
        )
        if study.corpus.source and SOURCES[study.corpus.source].has_rationales:
            needs = {"attributions": Need(attributions), **self._read(["test"], "rationales")}
            add("plausibility", "plausibility", needs=needs)


def _reading_settings(study: Study) -> dict[str, Any]:
    """How the files are read. The files themselves count by content, which the planner adds."""
    files = {MAIN: study.corpus, **study.evaluate}
    return {
        "files": [
            {
                "part": part,
                "format": file.path.suffix.lower() if file.path else None,
                "label_order": list(file.labels),
                "group_columns": {
                    axis: [rule.column, rule.separator] for axis, rule in study.groups_of(part).items() if rule.column
                },
                **file.model_dump(mode="json", exclude={"path", "data_dir", "groups"}),
            }
            for part, file in files.items()
        ]
    }
