"""Saving pictures under safe, distinct file names."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from . import style
from .figures import pictures
from .report import Result

# Even at four bytes a character, a name stays within a file system's 255.
_MAX_PART_CHARS = 28


def write_plots(results: Iterable[Result], folder: Path) -> list[Path]:
    """Save every picture as PNG and SVG, and return the paths."""
    written: list[Path] = []
    with style.applied():
        for picture in pictures(results):
            folder.mkdir(parents=True, exist_ok=True)
            stem = _unused(_stem(picture.name_parts), {path.stem for path in written})
            for path in (folder / f"{stem}.png", folder / f"{stem}.svg"):
                picture.figure.savefig(path, metadata={"Date": None})
                written.append(path)
    return written


def _stem(parts: Iterable[str]) -> str:
    texts = (unicodedata.normalize("NFKC", part).lower() for part in parts)
    words = (re.sub(r"[\W_]+", "-", text)[:_MAX_PART_CHARS].strip("-") for text in texts)
    return "-".join(filter(None, words))


def _unused(stem: str, taken: set[str]) -> str:
    candidate, copy = stem, 1
    while candidate in taken:
        copy += 1
        candidate = f"{stem}_{copy}"
    return candidate
