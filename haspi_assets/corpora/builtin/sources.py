"""The built-in corpora, and getting hold of their files."""

import shutil
import tarfile
from pathlib import Path

from haspi_assets.corpora.builtin import demo, ecthr, hatexplain, omp, rpmod
from haspi_assets.corpora.corpus import Source
from haspi_assets.errors import InputError
from warehouse.files import replacing

SOURCES: dict[str, Source] = {
    "demo": demo.SOURCE,
    "ecthr_a": ecthr.SOURCE,
    "hatexplain": hatexplain.SOURCE,
    "hatexplain_3": hatexplain.THREE_CLASSES,
    "rpmod": rpmod.SOURCE,
    **omp.SOURCES,
}


def source_files(source: Source, data_dir: Path | None, downloads: Path) -> dict[str, Path]:
    """The source's upstream files: those in `data_dir`, or else downloaded once and verified."""
    if data_dir is None and source.member:  # the tasks of one corpus share the unpacked file
        [(name, (url, sha256))] = source.downloads.items()
        return {name: _unpacked(url, sha256, source.member, downloads.parent)}
    if data_dir is None:
        return {name: _download(name, *origin, downloads) for name, origin in source.downloads.items()}
    if missing := [name for name in source.downloads if not (data_dir / name).is_file()]:
        raise InputError(f"--data-dir {data_dir} should hold {' and '.join(missing)}.")
    return {name: data_dir / name for name in source.downloads}


def _unpacked(url: str, sha256: str | None, member: str, folder: Path) -> Path:
    if not (path := folder / member).exists():
        archive = _download(url.rpartition("/")[2], url, sha256, path.parent)
        try:
            with tarfile.open(archive) as tar, replacing(path) as partial, partial.open("wb") as file:
                shutil.copyfileobj(tar.extractfile(member), file)  # type: ignore[arg-type]
        except (tarfile.TarError, KeyError, EOFError) as error:
            raise InputError(f"The download of {url} is not an archive that holds {member}: {error}") from None
        finally:
            archive.unlink()
    return path


def _download(name: str, url: str, sha256: str | None, folder: Path) -> Path:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, known_hash=sha256, fname=name, path=folder))
    except ValueError as error:
        raise InputError(
            f"The download of {url} does not have the expected checksum: {error} "
            "Get the file by hand, and pass its folder as --data-dir."
        ) from error
    except OSError as error:
        raise InputError(
            f"Cannot download {url} ({type(error).__name__}). Put the source's files in a folder and pass --data-dir."
        ) from error
