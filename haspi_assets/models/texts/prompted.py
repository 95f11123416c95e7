"""A language model as a classifier: the probability of one answer among those that it is offered."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from scipy import special

from haspi_assets.encoding.batching import Runtime, map_in_order
from haspi_assets.encoding.config import load_config
from haspi_assets.encoding.tokens import load_tokeniser
from haspi_assets.models.texts.answers import Answering, Answers
from haspi_assets.models.texts.next_tokens import Following, NextTokens
from haspi_assets.models.texts.prompts import Framing, Ids, Prompts
from haspi_assets.models.texts.scorer import TextError

_NEGLIGIBLE = np.log(1e-3)
"""A spelling that cannot add this much to its answer's probability is not worth a pass of its own."""
_TOKENS_SHOWN = 12


class Prompted(Answering):
    def __init__(
        self,
        folder: Path,
        prompts: Mapping[str, str],
        answers: Mapping[str, Sequence[str]],
        max_length: int | None,
        runtime: Runtime,
        framing: Framing | None = None,
        min_share: float = 0,
    ) -> None:
        """`prompts` and `answers` are by label. A label's first answer is the positive one."""
        self.labels, self.min_share = list(answers), min_share
        self._prompts, self._answers, self._runtime = prompts, answers, runtime
        self._tokeniser = load_tokeniser(folder, max_length)
        self._has_encoder = load_config(folder).is_encoder_decoder
        self._writer = Prompts(self._tokeniser, framing or Framing(), has_encoder=self._has_encoder)
        self._spellings = {label: self._writer.spellings(prompts[label], answers[label]) for label in answers}
        self._model = NextTokens(
            folder, self._tokeniser, runtime, has_encoder=self._has_encoder, prefix=self._writer.decoder_prefix
        )
        spellings = [ids for by_answer in self._spellings.values() for own in by_answer for ids in own]
        self._model.keep_in_fp32(sorted({token for ids in spellings for token in ids}))

    def _inputs(self, label: str, texts: list[str], longest_answer: int) -> list[np.ndarray]:
        room = self._tokeniser.max_length - (0 if self._has_encoder else longest_answer - 1)
        return [np.array(self._writer.input_ids(self._prompts[label], text, room)) for text in texts]

    def __call__(self, texts: list[str]) -> Answers:
        scores, shares, is_cut = np.full((3, len(texts), len(self.labels)), np.nan)
        known: dict[tuple[str, frozenset[str]], dict[str, np.ndarray]] = {}
        for column, (label, answers) in enumerate(self._answers.items()):
            key = (self._prompts[label], frozenset(answers))  # labels with one question share their passes
            if key not in known:
                known[key] = dict(zip(answers, self._likelihoods(label, texts).T, strict=True))
            total = special.logsumexp(list(known[key].values()), axis=0)
            for row in np.flatnonzero(~np.isfinite(total))[:1]:
                raise TextError("its logits are not finite. Try `precision: fp32`.", texts[row])
            scores[:, column], shares[:, column] = np.exp(known[key][answers[0]] - total), np.exp(total).clip(max=1)
        return Answers(scores, shares, is_cut)

    @torch.inference_mode()
    def _likelihoods(self, label: str, texts: list[str]) -> np.ndarray:
        """Texts × the label's answers: the log of the summed probabilities of an answer's spellings."""
        spellings = self._spellings[label]
        inputs = self._inputs(label, texts, max(len(ids) for own in spellings for ids in own))

        def batch(rows: np.ndarray) -> np.ndarray:
            return _summed(self._model.after([inputs[row] for row in rows]), len(rows), spellings)

        return np.array(map_in_order(list(map(len, inputs)), self._runtime, batch, lambda done: None))

    @torch.inference_mode()
    def why_none(self, text: str, label: str) -> str:
        backend = self._tokeniser.backend
        [prompt] = self._inputs(label, [text], 1)
        following, said = self._model.after([prompt]), list[int]()
        room = _TOKENS_SHOWN if self._has_encoder else self._tokeniser.max_length - len(prompt) + 1
        while len(said) < min(room, _TOKENS_SHOWN) and backend.eos_token_id not in said:
            said.append(int(following([0], said)[0, -1].argmax()))
        likeliest = following([0], [])[0, 0].exp().topk(3)
        openings = ", ".join(
            f"{backend.decode([token])!r} ({share:.0%})"
            for token, share in zip(likeliest.indices.tolist(), likeliest.values.tolist(), strict=True)
        )
        return (
            f"The model would say {backend.decode(said)!r}, and its likeliest first tokens are {openings}. "
            "Change `answers` or `prompt`, or give what it says before its answer as `answer_prefix`. "
            "A model that thinks first needs `template_options`, such as `{enable_thinking: false}`."
        )


def _summed(following: Following, n_rows: int, spellings: list[list[Ids]]) -> np.ndarray:
    """Rows × answers: log-probabilities. One pass settles every spelling of one token, and bounds the longer ones."""
    by_start: dict[Ids, list[tuple[int, Ids]]] = defaultdict(list)
    for column, own in enumerate(spellings):
        for ids in own:
            by_start[ids[:-1]].append((column, ids))
    carried = next(filter(None, by_start), ())  # the first pass can settle one longer spelling at no cost
    first = following(range(n_rows), carried)
    totals = np.full((n_rows, len(spellings)), -np.inf)
    # Spellings that differ only in their last token share a pass.
    for start in sorted(by_start, key=lambda start: (start != carried[: len(start)], len(start))):
        rows, log_probabilities = np.arange(n_rows), first
        if start != carried[: len(start)]:
            least = totals[:, [column for column, _ in by_start[start]]].min(axis=1)
            if not len(rows := np.flatnonzero(first[:, 0, start[0]].cpu().numpy() > least + _NEGLIGIBLE)):
                continue
            log_probabilities = following(rows.tolist(), start)
        for column, ids in by_start[start]:
            own_total = log_probabilities[:, list(range(len(ids))), list(ids)].sum(dim=1).cpu().numpy()
            totals[rows, column] = np.logaddexp(totals[rows, column], own_total)
    return totals
