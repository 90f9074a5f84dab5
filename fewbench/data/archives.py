"""Unpacks zip and tar archives: within the limits, and never outside their folder."""

import os
import posixpath
import shutil
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from fewbench.data.limits import Expansion, check_entries
from fewbench.errors import FewbenchError, first_line
from fewbench.progress import say

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_MAX_TAR_HEADER = 1 << 20
_ZIP_TAIL = 1 << 17
_ZIP_NAME_IS_UTF8 = 0x800


@dataclass(frozen=True)
class _Member:
    """A file, a link, or else something with no content, such as a folder."""

    name: str
    size: int
    open: Callable[[], Any] | None = None
    link: str | None = None
    """Its target, from the top of the archive."""


def is_archive(file: Path) -> bool:
    return file.name.lower().endswith(ARCHIVE_SUFFIXES)


def unpack(archives: Sequence[Path], folder: Path) -> None:
    """Into one folder. A file whose path is taken gets its archive's name before its own."""
    for archive in archives:
        say(f"unpacking {archive}")
        try:
            _extract(archive, folder.absolute())
        except Exception as error:  # each compression format has errors of its own
            raise FewbenchError(f"{archive}: cannot unpack: {first_line(error)}") from error


def _extract(archive: Path, folder: Path) -> None:
    members = _zip_members if archive.suffix.lower() == ".zip" else _tar_members
    expansion = Expansion(archive)
    for member in members(archive):
        expansion.add(member.size)
    earlier = any(folder.iterdir())
    for member in members(archive):
        target = _inside(folder, member.name.lstrip("/"))
        if not member.open and member.link is None:
            continue
        if earlier and target.exists():
            target = target.with_name(f"{archive.name}-{target.name}")
        target.parent.mkdir(parents=True, exist_ok=True)
        if member.open:
            with member.open() as content, target.open("wb") as file:
                shutil.copyfileobj(content, file)
        elif member.link is not None:
            # Every link is absolute and free of `..`, so no chain of them can lead out.
            target.symlink_to(_inside(folder, member.link))


def _inside(folder: Path, name: str) -> Path:
    relative = Path(os.path.normpath(name))
    if relative.anchor or ".." in relative.parts:
        raise FewbenchError(f"'{name}' leads out of the archive's folder")
    return folder / relative


@contextmanager
def open_zip(file: Path) -> Iterator[ZipFile]:
    with file.open("rb") as stream:
        check_entries(_declared_entries(stream))
        with ZipFile(stream) as archive:
            # Python inflates the other methods without a bound, whatever size they declare.
            if any(i.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for i in archive.infolist()):
                raise FewbenchError("it is compressed by another method than deflate")
            yield archive


def _declared_entries(stream: IO[bytes]) -> int:
    """From the Zip64 end record, as `ZipFile` tells only once it holds them all in memory."""
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - _ZIP_TAIL))
    _, signature, record = stream.read().rpartition(b"PK\x06\x06\x2c" + bytes(7))
    return int.from_bytes(record[20:28], "little") if signature else 0


def _zip_members(file: Path) -> Iterator[_Member]:
    with open_zip(file) as archive:
        for info in archive.infolist():
            name = _zip_name(info)
            content = None if name.endswith("/") else partial(archive.open, info)
            yield _Member(name, info.file_size, content)


def _zip_name(info: ZipInfo) -> str:
    """Windows may write backslashes, and macOS writes UTF-8 without saying so."""
    name = info.filename.replace("\\", "/")
    if not info.flag_bits & _ZIP_NAME_IS_UTF8:
        with suppress(UnicodeError):
            return name.encode("cp437").decode()
    return name


class _TarInfo(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile's hook for subclasses. It would read a long name of any size into memory."""
        if self.size < 0 or (not self.isreg() and self.size > _MAX_TAR_HEADER):
            raise FewbenchError(f"a header claims {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar_members(file: Path) -> Iterator[_Member]:
    with tarfile.open(file, tarinfo=_TarInfo) as archive:
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
            if info.issym() or info.islnk():
                start = posixpath.dirname(info.name.lstrip("/")) if info.issym() else ""
                yield _Member(info.name, 0, link=posixpath.join(start, info.linkname))
            else:
                content = partial(archive.extractfile, info) if info.isreg() else None
                yield _Member(info.name, info.size, content)
