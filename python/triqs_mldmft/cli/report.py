"""A command's report, as aligned text or as JSON, and its messages."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

#: Nested dicts of numbers, strings and lists. The key "exit_status" sets the process's status.
Report = dict[str, Any]

#: In a message of the library, a keyword argument that is also an option, with any string value.
_KEYWORD_ADVICE = re.compile(
    r"""(?<= )(key|kind|method|moments|tolerance)=(?:["'](\w+)["']|(?=[\s,.\d]|$))"""
)


def format_message(message: object) -> str:
    """Return an error or a warning on one line, with keyword arguments written as options."""
    text = _KEYWORD_ADVICE.sub(r"--\1 \2", str(message))
    return " ".join(re.sub(r"(--\w+) (?=[,.])", r"\1", text).split())


def convert_to_json_types(value: Any) -> Any:
    """Return `value` with only the types that JSON has. NaN and infinity become None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json_types(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else str(value)


def format_report(report: Report, *, as_json: bool) -> str:
    """Return the text of a `report` from `convert_to_json_types`."""
    return json.dumps(report, indent=1) if as_json else "\n".join(_format_lines(report))


def _format_lines(report: Report, indent: str = "") -> Iterator[str]:
    width = max(map(len, report), default=0)
    for key, value in report.items():
        if isinstance(value, dict):
            yield indent + _format_value(key)
            yield from _format_lines(value, indent + "  ")
        else:
            yield f"{indent}{_format_value(key):{width}}  {_format_value(value)}"


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_format_value, value))
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)  # escapes terminal control characters
