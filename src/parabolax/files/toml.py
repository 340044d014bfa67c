"""What problem files and trade files share: their text, and the spelling of their keys."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from parabolax.errors import InputError
from parabolax.formulas.grammar import suggestion
from parabolax.limits import MAX_PROBLEM_BYTES


def read_text(path: str | Path) -> str:
    path = Path(path)
    if path.stat().st_size > MAX_PROBLEM_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_PROBLEM_BYTES:,} bytes for a problem or trade file")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be; save it as UTF-8") from None


def parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the file is not valid TOML: {error}. Formulas and names go in quotes") from None


def known_keys(table: dict[str, Any], known: Collection[str], where: str = "") -> dict[str, Any]:
    """The table with its keys in lower case, if all are known."""
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise InputError(f"a key is given twice{where}, in different letter case")
    for key in lowered:
        if key not in known:
            raise InputError(f"unknown key '{key}'{where}; {suggestion(key, known)}")
    return lowered
