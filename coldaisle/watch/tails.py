"""The reading of only the new part of a file that grows."""

import os
import zlib
from pathlib import Path

from .state import Cursor

# This many of a file's first lines go in front of its new part, because they hold its header.
_HEAD_LINES = 50
# The header is looked for in this many bytes.
_HEAD_BYTES = 2**16
# This many bytes before the new part are read again, in case they begin a record of several lines.
_OVERLAP_BYTES = 2**14
# A file has only grown if this many bytes before the cursor are still the same.
_CHECKED_BYTES = 256


def new_part(path: Path, cursor: Cursor | None, scratch: Path) -> tuple[Path, Cursor]:
    """Return a file that holds the records of `path` after `cursor`, and the next cursor.

    It may also hold some earlier records. A last line without a line end may be half written, and
    is left for the next time. A file that is not plain text, or that was replaced, is read whole.
    """
    with path.open("rb") as file:
        stat, head = os.fstat(file.fileno()), file.read(_HEAD_BYTES)

        def read(start: int, end: int) -> bytes:
            file.seek(start := max(start, 0))
            return file.read(end - start)

        def check(offset: int) -> int:
            return zlib.crc32(read(offset - _CHECKED_BYTES, offset))

        is_json = head.lstrip()[:1] in (b"{", b"[")
        if b"\0" in head or not (is_json or b"\n" in head or len(head) < _HEAD_BYTES):
            return path, Cursor(0, stat.st_size, stat.st_mtime_ns, None)
        grew = (
            cursor and cursor.size < stat.st_size and cursor.check in (None, check(cursor.offset))
        )
        start = cursor.offset if cursor and grew else 0
        text = read(start, stat.st_size)
        if not is_json or not text.rstrip().endswith((b"}", b"]")):
            text = text[: text.rfind(b"\n") + 1]
        end = start + len(text)
        next_cursor = Cursor(end, stat.st_size, stat.st_mtime_ns, check(end))
        if not start and end == stat.st_size:
            return path, next_cursor
        before = b""
        if not is_json:
            before = read(start - _OVERLAP_BYTES, start)
            if start > _OVERLAP_BYTES:
                header = b"".join(head[: head.rfind(b"\n") + 1].splitlines(True)[:_HEAD_LINES])
                before = header + before.partition(b"\n")[2]
    # The copy has the same name, folders and time, because a reader may take values from those.
    copy = scratch / path.relative_to(path.anchor)
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_bytes(before + text)
    os.utime(copy, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    return copy, next_cursor
