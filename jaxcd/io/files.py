"""Opening the files that users name, within one limit on their size."""

import bz2
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import pandas as pd

from jaxcd.errors import DataError

MAX_BYTES = 2**31


def check_size(path: Path, size: int | None = None) -> None:
    """Raise if a file is too large to read: by default, as it lies or once it is unzipped."""
    if size is None:
        size = path.stat().st_size
        if path.is_file() and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = max(size, sum(member.file_size for member in archive.infolist()))
    if size > MAX_BYTES:
        raise DataError(f"{path} holds more than 2 GB, which is the limit for a file.")


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        if len(names := [name for name in names if not name.endswith("/")]) != 1:
            raise DataError(f"{path} holds {len(names)} files. Unpack it, and name the table.")
        return archive.open(names[0])


_COMPRESSED: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


@contextmanager
def opened(path: Path, encoding: str) -> Iterator[IO[str]]:
    """A text file, unpacked as its suffix says."""
    unpack = _COMPRESSED.get(path.suffix.lower())
    # gzip and bz2 report damage as an OSError, which then has no number.
    damage = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
    try:
        check_size(path)
        with io.TextIOWrapper(unpack(path) if unpack else path.open("rb"), encoding) as stream:
            yield stream
    except UnicodeError:
        raise DataError(
            f"{path} is not {encoding} text. Save it as 'CSV UTF-8', or name its encoding: "
            "--encoding cp1252 for Windows, or --encoding utf-16 for 'Unicode text'."
        ) from None
    except damage as error:
        if getattr(error, "errno", None):
            raise
        raise DataError(f"{path} cannot be unpacked: {error}.") from error


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """The text of a model or of knowledge, without a byte-order mark."""
    with opened(path, encoding) as stream:
        text = stream.read(2**26)
        if stream.read(1):
            raise DataError(f"{path} is larger than 64 MB, and so is no model.")
    return text.lstrip("\ufeff")


def check_writable(folder: Path, remedy: str) -> None:
    """Raise before any work whose result could not be kept."""
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise DataError(f"{folder} is not a folder that can be written. {remedy}")


def write(path: Path, content: str | bytes) -> None:
    """Write a file that takes the place of ``path`` only once it is whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def to_csv(table: pd.DataFrame) -> str:
    """CSV in which no name can be taken for a spreadsheet formula."""

    def as_text(cell: str) -> str:
        return f"'{cell}" if cell.startswith(tuple("=+-@\t\r")) else cell

    text = {name: cells.map(as_text) for name, cells in table.items() if cells.dtype.kind == "O"}
    return table.assign(**text).rename(columns=as_text).to_csv(index=False, lineterminator="\n")
