"""A result as a file: versioned JSON with a checksum, which holds numbers and text alone."""

import hashlib
import json
import math
import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bih_pymc.errors import DataError
from bih_pymc.hypotheses import UNCONSTRAINED
from bih_pymc.results.estimates import Interval
from bih_pymc.results.findings import Findings
from bih_pymc.results.older_files import with_exclusions, with_scrutiny

if TYPE_CHECKING:
    from pydantic import TypeAdapter

type PathLike = str | os.PathLike[str]

FORMAT, VERSION = "bih_pymc result", 1
"""The file mirrors `Saved` and the classes within it. A change to them needs a default, or a new version."""


@dataclass(frozen=True)
class Saved:
    """All of a result that needs neither the model nor the data."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    findings: Findings
    meanings: Mapping[str, str]
    """For each hypothesis, refused or not, a digest that is the same in any spelling."""
    estimates: Mapping[str, Sequence[Interval]]
    """By the hypothesis under which they hold."""


@cache
def _adapter() -> "TypeAdapter[Saved]":
    from pydantic import TypeAdapter  # Slow to import.

    return TypeAdapter(Saved)


def _checksum(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _as_json(value: object) -> object:
    """Turn dataclasses and containers into what JSON holds, with NaN and the infinities as strings."""
    if isinstance(value, np.generic):
        value = value.item()
    if is_dataclass(value):
        return {field.name: _as_json(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: _as_json(each) for key, each in value.items()}
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, list | tuple):
        return [_as_json(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def write_result(saved: Saved, path: PathLike) -> None:
    """Write a file beside the path, and move it there once it is whole and has been read back."""
    content = _as_json(saved)
    whole = {"format": FORMAT, "version": VERSION, "sha256": _checksum(content), "result": content}
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(target.parent)!r} to save the result in.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        # A label that was decoded wrongly can hold half a character, which JSON takes as an escape.
        with draft.open("x", encoding="utf-8", errors="backslashreplace") as file:
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            json.dump(whole, file, indent=1, ensure_ascii=False)
            file.flush()
            os.fsync(file.fileno())
        try:
            read_result(draft)
        except DataError as error:
            raise DataError(
                f"The result was not saved to {str(target)!r}, since the file would not open again. "
                "Any earlier file there is unchanged. Keep its table with result.table.to_csv()."
            ) from error
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read_result(path: PathLike) -> Saved:
    """Read a file, or say what is wrong with it."""
    name = repr(os.fspath(path))
    try:
        whole = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{name} is damaged, or is not a saved result: {error}") from None
    if not isinstance(whole, dict) or whole.get("format") != FORMAT:
        raise DataError(f"{name} is not a result that bih_pymc has saved.")
    if isinstance(version := whole.get("version"), int) and version > VERSION:
        raise DataError(
            f"{name} has format version {version}, from a newer bih_pymc. This one reads up to "
            f"version {VERSION}, so upgrade it."
        )
    if version != VERSION or whole.get("sha256") != _checksum(whole.get("result")):
        raise DataError(f"{name} is damaged: it has changed since it was saved.")
    try:
        saved = _adapter().validate_python(_without_nulls(whole["result"]))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise DataError(f"{name} is damaged: {error}") from None
    stored, findings = whole["result"]["findings"], saved.findings
    if "exclusions" not in stored:
        findings = with_exclusions(findings)
    if not all("scrutiny" in row for row in stored["rows"].values()):
        findings = with_scrutiny(findings, saved.estimates.get(UNCONSTRAINED, ()))
    return replace(saved, findings=findings)


def _without_nulls(content: dict[str, Any]) -> dict[str, Any]:
    """Read as NaN the null that release 0.1.0 wrote for an undefined or infinite estimate."""
    estimates = {
        hypothesis: [
            {key: math.nan if value is None else value for key, value in interval.items()}
            for interval in intervals
        ]
        for hypothesis, intervals in content["estimates"].items()
    }
    return content | {"estimates": estimates}
