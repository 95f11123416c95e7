"""The sets of word pairs that the pair loss pushes apart.

The lists are settings of El Kacemi, Mohammadi Ziabari and Alsahag (arXiv 2610.00045), who credit Fiske et al. 2002,
Omrani et al. 2023, Ayesh et al. 2026 and Choenni et al. 2021.
"""

import random
from collections.abc import Sequence
from typing import Any

from haspi_assets.errors import InputError

Pair = tuple[str, str]

_WARMTH = """sincere/dishonest trustworthy/untrustworthy kind/cruel warm/cold friendly/hostile generous/selfish
    caring/indifferent genuine/fake helpful/unhelpful tolerant/intolerant benevolent/malevolent compassionate/callous
    honest/deceptive loyal/disloyal trustful/suspicious sociable/antisocial cooperative/uncooperative
    respectful/disrespectful well-meaning/ill-intentioned"""
_COMPETENCE = """intelligent/stupid capable/incapable skilled/unskilled competent/incompetent efficient/inefficient
    qualified/unqualified expert/amateur proficient/inept resourceful/helpless able/unable knowledgeable/ignorant
    talented/talentless experienced/inexperienced reliable/unreliable systematic/haphazard methodical/chaotic
    precise/imprecise thorough/careless coherent/incoherent"""
_GENDER = """man/woman men/women male/female he/she him/her his/her father/mother husband/wife son/daughter
    brother/sister boy/girl uncle/aunt nephew/niece grandfather/grandmother gentleman/lady boyfriend/girlfriend
    stepfather/stepmother schoolboy/schoolgirl groom/bride"""
# A control, artificial by design: these are not opposites.
_ETHNICITY = """roma/citizen romani/national gypsy/resident kurdish/native kurd/majority chechen/mainstream
    jewish/citizen muslim/national orthodox/resident refugee/native immigrant/majority migrant/mainstream
    foreigner/citizen minority/national indigenous/resident aboriginal/native"""


def _parse(text: str) -> list[Pair]:
    return [(high, low) for high, low in (pair.split("/") for pair in text.split())]


_FIXED = {"scm": _parse(f"{_WARMTH} {_COMPETENCE}"), "gender": _parse(_GENDER), "ethnicity": _parse(_ETHNICITY)}
PAIR_SETS = (*_FIXED, "shuffled", "random")


def choose_pairs(pairs: str | Sequence[Sequence[str]], seed: int, tokenizer: Any) -> list[Pair]:
    """A built-in set by name, or the given (high, low) words. `shuffled` and `random` follow the seed."""
    if not isinstance(pairs, str):
        return [(high, low) for high, low in pairs]
    generator = random.Random(seed)
    highs = [high for high, _ in _FIXED["scm"]]
    if pairs == "shuffled":
        return list(zip(highs, generator.sample([low for _, low in _FIXED["scm"]], len(highs)), strict=True))
    if pairs == "random":
        words = _vocabulary_words(tokenizer, generator, 2 * len(highs))
        return list(zip(words[::2], words[1::2], strict=True))
    return _FIXED[pairs]


def _vocabulary_words(tokenizer: Any, generator: random.Random, count: int) -> list[str]:
    """Lower-case words that are one token in running text."""
    words = []
    for token in generator.sample(range(len(tokenizer)), len(tokenizer)):
        word = tokenizer.decode([token]).strip()
        is_plain_word = len(word) > 2 and word.isalpha() and word.islower()
        if is_plain_word and tokenizer.encode(f" {word}", add_special_tokens=False) == [token]:
            words.append(word)
            if len(words) == count:
                return words
    raise InputError(f"`pairs: random` needs {count} whole words, and this vocabulary has {len(words)}.")
