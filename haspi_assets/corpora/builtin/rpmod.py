"""RP-Mod (Assenmacher et al. 2021): German news comments that moderators accepted or rejected."""

from collections.abc import Mapping
from pathlib import Path

from haspi_assets.corpora.corpus import Records, Source
from haspi_assets.tables.cells import canonical, cell_text
from haspi_assets.tables.sources import read_table

_FILE = "RP-Mod-folds.csv"
_COLUMNS = ["five_folds", "ten_folds", "train_test_split"]
_FOLDER = "https://raw.githubusercontent.com/Dennis1989/RP-Mod-RP-Crowd/17723f504dfbe6356f12731839f4e6c3fbbcdfc7"
_CHECKSUM = "cb4f8f81e4eef1e376943dac600e8dc27bd42adb70b156796894997b0e2de7b8"


def read(files: Mapping[str, Path]) -> Records:
    table = read_table(files[_FILE], ["text", "label", *_COLUMNS]).map(cell_text).astype("str")
    documents = table[["text"]].assign(
        doc_id=[str(number) for number in range(1, len(table) + 1)],
        cluster=None,
        split=(table["train_test_split"].map(canonical) == "1").map({True: "test", False: "train"}),
        origin=[f"{_FILE}, row {row}" for row in table.index],
    )
    return Records(documents, table["label"].map(canonical).to_frame("rejected"), table[_COLUMNS])


SOURCE = Source(
    labels=["rejected"],
    read=read,
    provenance="RP-Mod (Assenmacher et al. 2021; CC BY-NC-SA 4.0), labelled by the Rheinische Post's moderators.",
    downloads={_FILE: (f"{_FOLDER}/Dataset/Text-Data/{_FILE}", _CHECKSUM)},
)
