"""A file object that reads from disk and keeps its modifications in memory.

HDF5 crashes after a write error such as a full disk. So it edits an `OverlayFile`, and only Python
writes to disk.
"""

import io
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_PAGE_BYTES = 1 << 16


class OverlayFile(io.RawIOBase):
    """A copy-on-write view of the file at `path`, which is empty if that does not exist."""

    def __init__(self, path: Path) -> None:
        self._base = path.open("rb") if path.exists() else io.BytesIO()
        self._path = path
        self.size = self._base.seek(0, io.SEEK_END)
        #: The number of leading bytes of the base file that no truncation has removed.
        self._base_size = self.size
        self._position = 0
        self._modified_pages: dict[int, bytearray] = {}

    def close(self) -> None:
        self._base.close()
        super().close()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        byte_count = max(0, min(len(view), self.size - self._position))
        for index, in_page, in_buffer in self._advance_by_pages(byte_count):
            view[in_buffer] = self._get_page(index)[in_page]
        return byte_count

    def write(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        for index, in_page, in_buffer in self._advance_by_pages(len(view)):
            self._modified_pages[index] = self._get_page(index)
            self._modified_pages[index][in_page] = view[in_buffer]
            self.size = max(self.size, self._position)
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        self._base_size = min(self._base_size, self.size)
        for index, page in self._modified_pages.items():
            kept_count = min(max(self.size - index * _PAGE_BYTES, 0), _PAGE_BYTES)
            page[kept_count:] = bytes(_PAGE_BYTES - kept_count)
        return self.size

    def save_as(self, destination: Path) -> None:
        """Write the modified contents to the existing, empty file `destination`."""
        if self._base_size:
            shutil.copyfile(self._path, destination)
        with destination.open("r+b") as file:
            file.truncate(self._base_size)
            for index, page in sorted(self._modified_pages.items()):
                start = file.seek(index * _PAGE_BYTES)
                file.write(page[: max(self.size - start, 0)])
            file.truncate(self.size)

    def _get_page(self, index: int) -> bytearray:
        if index in self._modified_pages:
            return self._modified_pages[index]
        start = self._base.seek(index * _PAGE_BYTES)
        data = self._base.read(min(max(self._base_size - start, 0), _PAGE_BYTES))
        return bytearray(data.ljust(_PAGE_BYTES, b"\0"))

    def _advance_by_pages(self, byte_count: int) -> Iterator[tuple[int, slice, slice]]:
        """Advance the position, and yield (page index, slice of the page, slice of the buffer)."""
        done = 0
        while done < byte_count:
            index, offset = divmod(self._position, _PAGE_BYTES)
            length = min(_PAGE_BYTES - offset, byte_count - done)
            self._position += length
            yield index, slice(offset, offset + length), slice(done, done + length)
            done += length
