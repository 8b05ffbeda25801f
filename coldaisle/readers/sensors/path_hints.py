"""The node, time or sensor taken from a file's path, for formats that do not contain them."""

import re
from datetime import UTC, datetime

from coldaisle.core.errors import ReadError

from ..context import ParseContext
from ..rotation import EXTENSIONS, unrotated
from .equipment import CDU_OR_PDU, OF_AIR

# File extensions, including the numbers that log rotation adds.
_EXTENSIONS = rf"(\.({EXTENSIONS}|\d{{1,3}}))+$"
_DAY = r"((?:19|20)\d\d)[-_/]?([01]\d)[-_/]?([0-3]\d)"
_TIME_OF_DAY = r"(?:[T_ /.-]?([0-2]\d)[:_h-]?([0-5]\d)(?:[:_-]?([0-5]\d))?(Z|\+\d\d:?\d\d)?)?"
# A date with an optional time of day, or seconds since 1970.
_TIME = re.compile(rf"(?<!\d)(?:{_DAY}{_TIME_OF_DAY}|(1\d{{9}}))(?!\d)")
_TOOLS = "sdr|elist|sensors?|ipmi(?:tool)?|freeipmi|redfish|dcmi|(?:nvidia|amd)[-_]?smi"
# Words at the start or end of a name that describe the tool or its output, and not the node.
_TOOL_WORDS = re.compile(
    rf"(?i)^(?:(?:{_TOOLS})(?:[-_.]|$))+|(?:(?:^|[-_.])(?:{_TOOLS}|thermal|power|(?:thermal|environment)?metrics))+$"
)
NO_TIME = (
    "Neither the file nor its path gives the time of its readings, so a run does not read it. Put"
    " the time in the file's name, as in n01-2025-03-03T1000.txt. If your collector writes the"
    " files in place, so that their modification times are right, set `file_times = true` in the"
    " source."
)


def node_from_path(context: ParseContext, not_nodes: str = "") -> str:
    """Return the node that the file's path names, or raise ReadError if it names none.

    The node is the file's name without its time and without words such as `sdr`. If no name is
    left, the enclosing folders are tried in the same way, nearest first. `not_nodes` is a pattern
    for further names that describe the content and not a node.
    """
    for name in (_stem(context, rotated=False), *(parent.name for parent in context.path.parents)):
        node = _TOOL_WORDS.sub("", _TIME.sub("", name).strip("-_. @")).strip("-_. ")
        if re.search("[^\\W\\d]", node) and not re.fullmatch(not_nodes, node):
            return node
    raise ReadError(
        "Neither the file nor its path names a node. Name the file after the node, as in"
        " n01-2025-03-03T1000.txt."
    )


def time_from_path(context: ParseContext) -> str:
    """Return, as text, the time in the file's name or in the names of its nearest folders.

    If they hold no time, return when the file was last changed. A copy changes that time, so raise
    ReadError unless the source vouches for it.
    """
    if match := _find_time(context):
        year, month, day, hour, minute, second, zone, epoch = match.groups("")
        return (
            epoch or f"{year}-{month}-{day}T{hour or '00'}:{minute or '00'}:{second or '00'}{zone}"
        )
    if not context.parsing.file_times:
        raise ReadError(NO_TIME)
    context.used_file_time = True
    return f"{datetime.fromtimestamp(context.modified, UTC):%FT%TZ}"


def path_has_time_of_day(context: ParseContext) -> bool:
    """Return whether the file's path gives a time that is more exact than a day."""
    match = _find_time(context)
    return bool(match and (match[4] or match[8]))


def _find_time(context: ParseContext) -> re.Match[str] | None:
    parts = (*context.path.parts[-5:-1], _stem(context))
    found = (_TIME.search("/".join(parts[start:])) for start in reversed(range(len(parts))))
    return next(filter(None, found), None)


def sensor_from_path(context: ParseContext) -> str:
    """Return the sensor that the file's path names.

    ExaData puts the sensor in a folder called `metric=NAME`. Without such a folder, the name comes
    from the file's name, which Grafana writes as `NAME-data-TIME.csv`.
    """
    folders = [
        part.removeprefix("metric=") for part in context.path.parts if part.startswith("metric=")
    ]
    name = _TIME.sub("", re.split("-data-", _stem(context, rotated=False))[0]).strip("-_. ")
    return folders[-1] if folders else name


def _stem(context: ParseContext, *, rotated: bool = True) -> str:
    """Return the file's name without extensions, and record that the rows depend on the path.

    Unless `rotated`, the name also loses the date or number that rotation has added.
    """
    context.used_path = True
    # A workbook's sheet is a member of it, but it is the workbook that was named after its content.
    path = context.path.parent if context.path.parent.suffix.lower() == ".xlsx" else context.path
    return re.sub(
        _EXTENSIONS, "", path.name if rotated else unrotated(path.name), flags=re.IGNORECASE
    )


def device_from_path(context: ParseContext) -> str:
    """Return the CDU or PDU after which the file is named, or nothing."""
    name = _TIME.sub("", _stem(context, rotated=False)).strip("-_. @")
    if not re.search(CDU_OR_PDU, name) or re.search(OF_AIR, name):
        return ""
    return name
