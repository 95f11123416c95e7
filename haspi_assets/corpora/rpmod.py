"""RP-Mod (Assenmacher et al. 2021): German news comments that moderators accepted or rejected."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from haspi_assets.corpora.corpus import Records, Source
from haspi_assets.corpora.tables import cell_text

_FILE = "RP-Mod-folds.csv"
_FOLDER = "https://raw.githubusercontent.com/Dennis1989/RP-Mod-RP-Crowd/17723f504dfbe6356f12731839f4e6c3fbbcdfc7"
_CHECKSUM = "cb4f8f81e4eef1e376943dac600e8dc27bd42adb70b156796894997b0e2de7b8"


def read(files: Mapping[str, Path]) -> Records:
    # Here, since the study's sections list the sources.
    from haspi_assets.corpora.user_file import read_user_file
    from haspi_assets.study.data_sections import TableFile

    file = TableFile.model_validate({"text": "text", "labels": {"rejected": {"column": "label"}}})
    records = read_user_file(files[_FILE], file, None, ["five_folds", "ten_folds", "train_test_split"], ())
    splits = records.columns["train_test_split"].map(lambda cell: "test" if cell_text(cell) == "1" else "train")
    return replace(records, documents=records.documents.assign(split=splits))


SOURCE = Source(
    labels=["rejected"],
    read=read,
    provenance="RP-Mod (Assenmacher et al. 2021; CC BY-NC-SA 4.0), labelled by the Rheinische Post's moderators.",
    downloads={_FILE: (f"{_FOLDER}/Dataset/Text-Data/{_FILE}", _CHECKSUM)},
)
