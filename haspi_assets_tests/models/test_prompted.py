"""Prompted models: the answers' probabilities against transformers' own loss, chat templates, and refusals."""

import numpy as np
import pytest
import torch
import transformers as hf
from pydantic import ValidationError
from scipy import special

from haspi_assets import InputError
from haspi_assets.encoding.batching import Runtime
from haspi_assets.encoding.tokens import load_tokeniser
from haspi_assets.models.texts.next_tokens import SHARE_AN_OPENING, NextTokens
from haspi_assets.models.texts.prompts import Framing, Prompts
from haspi_assets.study_file.arms.prompted import PromptedArm
from haspi_assets.study_file.arms.texts import Surroundings
from haspi_assets_tests.encoding.test_families import save

TEXTS = ["fine day", 'a {text} "stupid" \\ {0}', "boom", "fine day", "last"]
PROMPT = "Is {this} hateful? {text} Answer:"


def scorer(folder, runtime=None, **keys):
    settings = {"prompt": "{text}", "answers": {"y": ["w8", "w9"]}, "min_answer_share": 0} | keys
    arm = PromptedArm(method="prompted", model="judge", **settings)
    return arm.scorer(["y"], {}, Surroundings(folder, None, (folder, runtime or Runtime()), 40))


@pytest.fixture(scope="module")
def language_models(hub_folder, tmp_path_factory):
    """Small and random, with real tokenisers."""
    gpt2 = ("openai-community/gpt2", hf.AutoModelForCausalLM, {"n_embd": 32, "n_layer": 2, "n_head": 2})
    t5_shape = {"d_model": 32, "d_ff": 32, "num_layers": 1, "num_decoder_layers": 1}
    folders = {}
    for kind, (name, auto, shape) in {
        "causal": gpt2,
        "chat": gpt2,
        "t5": ("google/flan-t5-small", hf.AutoModelForSeq2SeqLM, t5_shape),
    }.items():
        source, folders[kind] = hub_folder(name, weights=False), tmp_path_factory.mktemp(kind)
        torch.manual_seed(0)
        auto.from_config(hf.AutoConfig.from_pretrained(source, **shape)).save_pretrained(folders[kind])
        tokenizer = hf.AutoTokenizer.from_pretrained(source)
        tokenizer.chat_template = "User: {{ messages[0].content }}<|endoftext|>Bot:\n" if kind == "chat" else None
        tokenizer.save_pretrained(folders[kind])
    return folders


@pytest.mark.parametrize(("kind", "prefix"), [("causal", ""), ("chat", "Verdict: "), ("t5", "Verdict: ")])
def test_a_score_sums_the_likelihoods_of_each_answers_spellings(language_models, kind, prefix):
    folder, texts = language_models[kind], TEXTS[:2]
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    model = (hf.AutoModelForSeq2SeqLM if kind == "t5" else hf.AutoModelForCausalLM).from_pretrained(folder)
    said = tokenizer(prefix.strip(), add_special_tokens=False)["input_ids"]

    @torch.no_grad()
    def likelihood(text, spellings):
        asked = PROMPT.replace("{text}", text)
        ids = tokenizer(f"User: {asked}<|endoftext|>Bot:" if kind == "chat" else asked)["input_ids"]
        spaced = [prefix.strip() + space + spelling for spelling in spellings for space in ("", " ")]
        totals = []
        for whole in set(map(tuple, tokenizer(spaced, add_special_tokens=False)["input_ids"])):
            own = list(whole[len(said) :])
            inputs = {"input_ids": ids + said + own, "labels": [-100] * len(ids + said) + own}
            if kind == "t5":
                inputs = {
                    "input_ids": ids,
                    "decoder_input_ids": [0, *said, *own[:-1]],
                    "labels": [-100] * len(said) + own,
                }
            totals.append(-model(**{name: torch.tensor([row]) for name, row in inputs.items()}).loss.item() * len(own))
        return special.logsumexp(totals)

    spellings = (["very much", "Very much", "Very Much", "VERY MUCH"], ["no", "No", "NO"])
    positive, negative = np.array([[likelihood(text, own) for text in texts] for own in spellings])
    found = scorer(folder, prompt=PROMPT, answers={"y": ["very much", "no"]}, answer_prefix=prefix).answers(texts)
    np.testing.assert_allclose(special.logit(found.scores[:, 0]), positive - negative, atol=2e-3)
    np.testing.assert_allclose(np.log(found.shares[:, 0]), np.logaddexp(positive, negative), atol=2e-3)


@pytest.mark.parametrize("kind", ["causal", "chat", "t5"])
def test_only_the_text_is_cut_and_its_markers_stay_text(language_models, kind):
    tokeniser = load_tokeniser(language_models[kind])
    prompts, backend = Prompts(tokeniser, Framing(), has_encoder=kind == "t5"), tokeniser.backend
    for text in ("long words " * 99, f"typed {backend.eos_token} marker " * 30):
        ids, empty = prompts.input_ids(PROMPT, text, 40), prompts.input_ids(PROMPT, "x", 40)
        assert 30 < len(ids) <= 40 and (ids[:4], ids[-2:]) == (empty[:4], empty[-2:])
        assert ids.count(backend.eos_token_id) == empty.count(backend.eos_token_id)
    with pytest.raises(InputError, match="prompt alone"):
        prompts.input_ids(PROMPT, "x", 4)


@pytest.mark.parametrize("family", sorted(SHARE_AN_OPENING))
@torch.no_grad()
def test_an_opening_that_is_read_once_changes_no_probability(family, tmp_path):
    tokeniser = save(tmp_path, family, hf.AutoModelForCausalLM, sliding_window=6)
    draw = np.random.default_rng(0)
    prompts = [np.r_[np.arange(5, 15), draw.integers(5, 100, length)] for length in (9, 1, 4)]
    found = NextTokens(tmp_path, tokeniser, Runtime(), has_encoder=False, prefix=[]).after(prompts)([0, 1, 2], [7])
    model = hf.AutoModelForCausalLM.from_pretrained(tmp_path)
    expected = [model(torch.tensor([[*prompt, 7]])).logits[0, -2:].log_softmax(dim=1) for prompt in prompts]
    torch.testing.assert_close(found, torch.stack(expected), atol=1e-4, rtol=0)


@pytest.fixture
def tiny(tmp_path):
    """A Llama whose tokens are the words w5 to w99."""
    save(tmp_path, "llama", hf.AutoModelForCausalLM)
    return tmp_path


EACH_TURN = "{% for m in messages %}{{ 'w90' if m.role == 'system' else 'w91' }} BODY {% endfor %}"
STRINGS = EACH_TURN.replace("BODY", "{{ m.content }}")
# As Llama Guard 3's: a string has no part whose type is text.
PARTS = EACH_TURN.replace(
    "BODY", "{% for p in m.content | selectattr('type', 'equalto', 'text') %}{{ p.text }}{% endfor %}"
)
INSISTS_ON_PARTS = "{{ raise_exception('parts') if messages[0].content is string }}" + PARTS


@pytest.mark.parametrize("template", [STRINGS, PARTS, INSISTS_ON_PARTS])
def test_the_text_system_prompt_options_and_prefix_all_reach_the_model(tiny, template):
    texts = ["w20", "w21 w22"]
    (tiny / "chat_template.jinja").write_text(template + "{{ 'w92' if enable_thinking is false else 'w93' }} ")
    keys = {"system": "w10", "template_options": {"enable_thinking": False}, "answer_prefix": "w11"}
    found = scorer(tiny, **keys)(texts)[:, 0]
    model = hf.AutoModelForCausalLM.from_pretrained(tiny)
    logits = [model(torch.tensor([[90, 10, 91, *ids, 92, 11]])).logits[0, -1] for ids in ([20], [21, 22])]
    assert found == pytest.approx([own[8:10].softmax(dim=0)[0].item() for own in logits], abs=1e-5)


@pytest.mark.parametrize(
    ("template", "keys", "message"),
    [
        ("w90 {{ messages[0].said }}", {}, "leaves out the text"),
        ("w90 {{ messages[-1].content }}", {"system": "w10"}, "leaves out the system prompt.*Move `system`"),
        ("{{ raise_exception('Give a guideline') }}", {}, "Give a guideline.*`template_options`"),
        (STRINGS, {"template_options": {"enable_thinkng": False}}, "no option 'enable_thinkng'"),
        (STRINGS, {"template_options": {"messages": []}}, "no option 'messages'"),
        (None, {"system": "w10"}, "no chat template, so `system` would be lost"),
    ],
)
def test_what_a_template_would_lose_is_refused(tiny, template, keys, message):
    if template:
        (tiny / "chat_template.jinja").write_text(template)
    with pytest.raises(InputError, match=message):
        scorer(tiny, **keys)


def test_an_answer_is_not_its_own_rival(tiny):
    with pytest.raises(ValidationError, match="'Yes' is another spelling"):
        scorer(tiny, answers={"y": ["yes", "Yes", "no"]})


def test_a_low_share_is_no_verdict_and_for_most_texts_a_refusal_that_shows_what_the_model_says(tiny):
    texts, ids = [f"w{number}" for number in range(20, 40)], list(range(20))
    model = hf.AutoModelForCausalLM.from_pretrained(tiny)
    following = model(torch.tensor([[0, number, 2] for number in range(20, 40)])).logits[:, -1].softmax(dim=1).detach()
    shares = following[:, 8:10].sum(dim=1).numpy()
    few_low, most_low = (scorer(tiny, min_answer_share=float(np.quantile(shares, part))) for part in (0.25, 0.75))
    answers = few_low.answers(texts)
    assert np.isnan(answers.scores[:, 0]).tolist() == (shares < np.quantile(shares, 0.25)).tolist()
    few_low.require_verdicts(answers, texts, ids)
    assert not np.isnan(few_low.every_score(texts)).any()
    shown = np.argsort(shares)[7]
    with pytest.raises(InputError, match=f"15 of 20 texts.*document {shown}.*would say 'w{following[shown].argmax()}"):
        most_low.require_verdicts(most_low.answers(texts), texts, ids)
    with pytest.raises(InputError, match=r"`min_answer_share` \(0.1\).*20 of 20.*`answer_prefix`"):
        scorer(tiny, min_answer_share=0.1).scored_labels(texts, ids)


def test_scores_do_not_tie_in_bf16(tiny):
    model = hf.AutoModelForCausalLM.from_pretrained(tiny)
    with torch.no_grad():  # as in a trained model, both answers have large logits that lie close together
        state = model.model(torch.tensor([[0, 20, 2]])).last_hidden_state[0, -1]
        model.lm_head.weight[8:10] += 30 * state / state.square().sum()
    model.save_pretrained(tiny)
    texts = [f"w{number}" for number in range(20, 44)]
    exact, rounded = (scorer(tiny, Runtime(precision=precision))(texts)[:, 0] for precision in ("fp32", "bf16"))
    assert len(set(rounded)) == 24 and rounded == pytest.approx(exact, abs=0.02)
