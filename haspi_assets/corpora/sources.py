"""The built-in corpora, and getting hold of their files."""

from pathlib import Path

from haspi_assets.corpora import demo, ecthr, hatexplain
from haspi_assets.corpora.corpus import Source
from haspi_assets.errors import InputError

SOURCES: dict[str, Source] = {
    "demo": demo.SOURCE,
    "ecthr_a": ecthr.SOURCE,
    "hatexplain": hatexplain.SOURCE,
}


def source_files(source: Source, data_dir: Path | None, downloads: Path) -> dict[str, Path]:
    """The source's upstream files: those in `data_dir`, or else downloaded once and verified."""
    if data_dir is None:
        return {name: _download(name, *origin, downloads) for name, origin in source.downloads.items()}
    if missing := [name for name in source.downloads if not (data_dir / name).is_file()]:
        raise InputError(f"--data-dir {data_dir} should hold {' and '.join(missing)}.")
    return {name: data_dir / name for name in source.downloads}


def _download(name: str, url: str, sha256: str | None, folder: Path) -> Path:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, known_hash=sha256, fname=name, path=folder))
    except ValueError as error:
        raise InputError(f"The download of {url} does not have the expected checksum: {error}") from error
    except OSError as error:
        raise InputError(
            f"Cannot download {url} ({type(error).__name__}). Put the source's files in a folder and pass --data-dir."
        ) from error
