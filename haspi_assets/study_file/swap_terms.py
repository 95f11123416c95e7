"""Terms that replace one another, as a study file gives them."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from haspi_assets.models.finetune.pairs import choose_pairs
from haspi_assets.sections import Strings, one_of


def _swap_terms(value: Any) -> Any:
    if isinstance(value, str):
        one_of(value, ["gender"], "built-in set of swaps (write your own terms in [brackets])")
        return ["/".join(pair) for pair in choose_pairs(value, 0, None)]
    return value


def _swappable(terms: list[str]) -> list[str]:
    n_plain = sum("/" not in term for term in terms)
    term_or_pair = r"[^/]*\w[^/]*(/[^/]*\w[^/]*)?"
    if n_plain == 1 or n_plain > 50 or not all(re.fullmatch(term_or_pair, term) for term in terms):
        raise ValueError("give 2 to 50 terms that replace one another, or pairs written as he/she")
    return terms


SwapTerms = Annotated[Strings, BeforeValidator(_swap_terms), AfterValidator(_swappable)]
