"""Reading and writing whole files safely."""

import json
import os
import time
import tomllib
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from metarl.core.errors import RunError, UsageError

PathLike = str | os.PathLike[str]


def write_atomically(path: Path, content: bytes) -> None:
    """Whatever happens, `path` holds either its old content or all of the new."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def _replace(source: Path, target: Path) -> None:
    """Windows refuses while the target is open, as it briefly is when `eval` reads a live run."""
    for pause in (0.01, 0.05, 0.2, 1, 2):
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} is damaged: it holds no JSON object")
    return content


def read_toml(path: Path) -> dict[str, Any]:
    """A path in it need not be UTF-8, and keeps its bytes."""
    try:
        return tomllib.loads(path.read_text("utf-8-sig", "surrogateescape"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}") from None


def write_toml(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, tomli_w.dumps(content).encode(errors="surrogateescape"))


def as_json(value: Any) -> Any:
    """With lists for tuples, and None for NaN."""
    return json.loads(json.dumps(value), parse_constant=lambda constant: None)
