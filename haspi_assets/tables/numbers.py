"""A column of numbers. What a comma means is a fact about the column, which one cell may not show."""

import re
from pathlib import Path

import pandas as pd

from haspi_assets.errors import InputError
from haspi_assets.tables.cells import cell_text, each, number_of, plain_numbers

_NUMBER = r"[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?"
_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"


def with_points(path: Path, cells: pd.Series) -> pd.Series:
    """The cells, with decimal commas and percentages written as plain numbers. Any other cell stays as it is."""
    if plain_numbers(cells) is not None:
        return cells
    texts = each(cells, lambda cell: cell_text(cell).strip().replace("−", "-")).astype("str")
    number_texts = each(texts, lambda text: re.sub(r"\s*%$", "", text)).astype("str")
    numbers = number_texts[number_texts.str.fullmatch(_NUMBER)]
    comma_numbers, point_numbers = (numbers[numbers.str.contains(mark, regex=False)] for mark in ",.")
    # A number such as 1,234 or 1.234 does not show whether its mark is for decimals or for thousands.
    decimal_commas, decimal_points = (
        marked[~marked.str.fullmatch(_THOUSANDS)] for marked in (comma_numbers, point_numbers)
    )
    uses_decimal_commas = len(decimal_commas) and not len(decimal_points)
    ambiguous_rows = list(
        point_numbers.index if uses_decimal_commas else comma_numbers.index.difference(decimal_commas.index)
    )
    if ambiguous_rows:
        raise InputError(
            f"{path}, row {ambiguous_rows[0]}: column {cells.name!r} holds {texts[ambiguous_rows[0]]!r}, "
            "whose mark could be for decimals or for thousands. "
            "Save the numbers with a decimal point and no other separator."
        )
    values = numbers.str.replace(",", ".").astype(float)
    is_percentage = (texts != number_texts)[numbers.index]
    if is_percentage.any() and len(without_percent := values[~is_percentage & (values != 0)]):
        raise InputError(
            f"{path}, row {without_percent.index[0]}: column {cells.name!r} holds "
            f"{texts[without_percent.index[0]]!r} among percentages. Write all of them with a % sign, or none."
        )
    # Rounded, so that 40.5% is the 0.405 that a threshold or a clean file would have.
    values = values.mask(is_percentage, (values / 100).round(14))
    return cells.mask(cells.index.isin(values.index), values.astype(object))


def read_weights(path: Path, cells: pd.Series) -> pd.Series:
    """Parse a column of weights, each the number of documents that its row stands for."""
    normalised = with_points(path, cells)
    weights = plain_numbers(normalised)
    if weights is None:
        weights = each(normalised, lambda cell: number_of(cell_text(cell).strip())).astype(float)
    usable = weights >= 0
    if not usable.all():
        row = usable.idxmin()
        raise InputError(
            f"{path}, row {row}: the weight in column {cells.name!r} is {cell_text(cells[row])[:40]!r}. "
            "A weight is a finite number, 0 or more."
        )
    if len(weights) and not weights.any():
        raise InputError(f"{path}: every weight in column {cells.name!r} is 0. At least one has to be above 0.")
    return weights
