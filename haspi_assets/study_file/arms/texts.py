"""The kinds of arm that only score texts. Each says how to get its function; the steps are the same for all."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, model_validator

from haspi_assets.errors import InputError
from haspi_assets.models.own_code import load_object
from haspi_assets.models.texts.endpoint import Endpoint, filled
from haspi_assets.models.texts.objects import function_of, gives_margins, is_estimator, load_skops, refuse_own_threshold
from haspi_assets.models.texts.outputs import Wanted
from haspi_assets.models.texts.scorer import Scorer
from haspi_assets.sections import Count, Reference, Strings, Word, split_reference
from haspi_assets.study_file.arms.base import AnyArm, Positive
from warehouse.files import sha256_of

if TYPE_CHECKING:
    from haspi_assets.encoding.batching import Runtime

Function = Callable[[list[str]], Any]
CHAT_TEMPLATE = "chat template"
"""The chat template's name among the inputs of a prompted arm's model."""


@dataclass(frozen=True)
class Surroundings:
    """What an arm may need from the home and the study."""

    replies: Path
    sha256: str | None = None
    """The checksum that the arm's file must have."""
    weights: "tuple[Path, Runtime] | None" = None
    max_length: int | None = None
    chat_template: str | None = None
    """The version that the model's chat template must have."""


class TextArm(AnyArm):
    threshold: float | dict[str, float] | None = None
    batch_size: Count = 64
    version: str | None = None
    """Any text. Change it when the model behind the arm has changed."""

    not_in_results: ClassVar[set[str]] = {"batch_size"}

    def function_in(self, surroundings: Surroundings) -> Function:
        raise NotImplementedError

    def scorer(self, labels: Sequence[str], true_classes: Mapping[str, Sequence[str]], where: Surroundings) -> Scorer:
        wanted = Wanted(labels, self.classes, true_classes)
        return Scorer(self.title, self.function_in(where), wanted, self.batch_size)

    @property
    def title(self) -> str:
        raise NotImplementedError

    @property
    def file(self) -> Path | None:
        return None

    @property
    def classes(self) -> Mapping[str, Sequence[str]]:
        """For each label that the arm is told to score, the columns of the function's output that count for it."""
        return {}

    def calls_for(self, texts: Sequence[str], surroundings: Surroundings) -> int | None:
        """How many paid calls scoring the texts would take. None where calls are free."""
        return None

    @property
    def reads_tokens(self) -> bool:
        return False

    @property
    def named_labels(self) -> list[str]:
        return [*self.classes, *(self.threshold if isinstance(self.threshold, dict) else ())]

    def threshold_of(self, label: str) -> float | None:
        return self.threshold.get(label) if isinstance(self.threshold, dict) else self.threshold

    def may_have_been_misread(self, true_classes: Mapping[str, Sequence[str]]) -> bool:
        """Whether an earlier release may have taken the wrong column of the model's output, so that it is stale."""
        return False

    def _function_of(self, model: Any) -> Function:
        """The model as a function. An estimator for which 0.5 is not the cut needs a `threshold`."""
        function = function_of(model)
        if is_estimator(model) and self.threshold is None and not self.retunes:
            refuse_own_threshold(model, self.title)
            if gives_margins(model):
                is_multiclass = len(getattr(model, "classes_", ())) > 2
                advice = ", with `exclusive: true` under `corpus`" if is_multiclass else ""
                raise InputError(f"{self.title} gives margins, not probabilities. Give `threshold: 0`{advice}.")
        return function

    def fingerprinted(self) -> dict[str, Any]:
        return {key: value for key, value in super().fingerprinted().items() if key not in self.not_in_results}


class PythonArm(TextArm):
    method: Literal["python"]
    function: Reference
    positive: dict[str, Strings] = {}

    def function_in(self, surroundings: Surroundings) -> Function:
        return self._function_of(load_object(*split_reference(self.function), surroundings.sha256))

    def may_have_been_misread(self, true_classes: Mapping[str, Sequence[str]]) -> bool:
        path, name = split_reference(self.function)
        return path.is_file() and not re.search(rf"^def {name}\b".encode(), path.read_bytes(), re.MULTILINE)

    @property
    def title(self) -> str:
        return Path(self.function).name

    @property
    def file(self) -> Path:
        return split_reference(self.function)[0]

    @property
    def classes(self) -> Mapping[str, Sequence[str]]:
        return self.positive

    def fingerprinted(self) -> dict[str, Any]:
        return super().fingerprinted() | {"function": split_reference(self.function)[1]}


class SklearnArm(TextArm):
    method: Literal["sklearn"]
    model: Path
    positive: dict[str, Strings] = {}
    trusted: list[str] = []
    batch_size: Count = 1024

    def function_in(self, surroundings: Surroundings) -> Function:
        if not self.model.is_file() or sha256_of(self.model) != surroundings.sha256:
            raise InputError(f"{self.model} has changed or is gone. Run the study again.")
        return self._function_of(load_skops(self.model, self.trusted))

    def may_have_been_misread(self, true_classes: Mapping[str, Sequence[str]]) -> bool:
        may_give_margins = self.threshold is not None or bool(self.retunes)
        return may_give_margins or bool(true_classes and not self.positive)

    @property
    def title(self) -> str:
        return self.model.name

    @property
    def file(self) -> Path:
        return self.model

    @property
    def classes(self) -> Mapping[str, Sequence[str]]:
        return self.positive


def _require_placeholder(template: Any) -> Any:
    if filled(template, "") == template:
        raise ValueError("it needs {text}, which stands for each document")
    return template


Prompt = Annotated[str, AfterValidator(_require_placeholder)]


class PromptedArm(TextArm):
    method: Literal["prompted"]
    model: Word
    prompt: Prompt | dict[str, Prompt]
    answers: Annotated[dict[str, Annotated[Strings, Field(min_length=2)]], Field(min_length=1)]
    batch_size: Count = 512

    @model_validator(mode="after")
    def _each_label_has_a_prompt(self) -> Self:
        if isinstance(self.prompt, dict) and set(self.prompt) != set(self.answers):
            raise ValueError("`prompt` and `answers` need the same labels: give each label a prompt and its answers")
        return self

    def function_in(self, surroundings: Surroundings) -> Function:
        from haspi_assets.models.texts.prompted import Prompted
        from resources.encoders import chat_template_version

        assert surroundings.weights
        prompts = self.prompt if isinstance(self.prompt, dict) else dict.fromkeys(self.answers, self.prompt)
        folder, runtime = surroundings.weights
        if surroundings.chat_template not in (None, chat_template_version(folder)):
            raise InputError(f"The chat template in {folder} has changed. Run the study again.")
        return Prompted(folder, prompts, self.answers, surroundings.max_length, runtime)

    @property
    def title(self) -> str:
        return self.model

    @property
    def classes(self) -> Mapping[str, Sequence[str]]:
        return {label: [label] for label in self.answers}

    def encoders_among(self, listed: Sequence[str]) -> list[str | None]:
        return [self.model]


def _address(url: str) -> str:
    if (parts := urlsplit(url)).scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("it should start with http:// or https://, and name a host")
    if "@" in parts.netloc:
        raise ValueError("a study file is stored, so it holds no password. Use `token_env`")
    return url


class EndpointArm(TextArm):
    method: Literal["endpoint"]
    url: Annotated[str, AfterValidator(_address)]
    request: Annotated[JsonValue, AfterValidator(_require_placeholder)]
    scores: Annotated[dict[str, Word], Field(min_length=1)]
    headers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], Annotated[str, Field(pattern="^[ -~]*$")]] = {}
    blank: str = ""
    token_env: str | None = None
    token_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    token_query: Word | None = None
    concurrency: Annotated[int, Field(ge=1, le=64)] = 4
    timeout: Positive = 30
    retries: Annotated[int, Field(ge=0, le=20)] = 5
    batch_size: Count = 256

    not_in_results = {"batch_size", "concurrency", "timeout", "retries", "token_env", "token_header", "token_query"}

    @model_validator(mode="after")
    def _token_is_not_written_down(self) -> Self:
        if "authorization" in map(str.lower, self.headers):
            raise ValueError("a study file is stored, so it holds no token. Use `token_env`")
        if self.token_env is not None and not self.token_env.isidentifier():
            raise ValueError(
                "`token_env` is the name of an environment variable, not the token: "
                "put the token in a variable, and give its name"
            )
        if (self.token_header or self.token_query) and not self.token_env:
            raise ValueError("`token_header` and `token_query` need `token_env`: add it, or remove them")
        return self

    def function_in(self, surroundings: Surroundings) -> Endpoint:
        settings = {field.name: getattr(self, field.name) for field in fields(Endpoint) if field.name != "folder"}
        return Endpoint(**settings, folder=surroundings.replies)

    def calls_for(self, texts: Sequence[str], surroundings: Surroundings) -> int:
        return self.function_in(surroundings).calls_for(texts)

    @property
    def title(self) -> str:
        return self.url.partition("?")[0]

    @property
    def classes(self) -> Mapping[str, Sequence[str]]:
        return {label: [label] for label in self.scores}
