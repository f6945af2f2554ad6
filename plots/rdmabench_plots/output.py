"""Saving the pictures, under safe and distinct names, and the page."""

import errno
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import count
from pathlib import Path

from . import page
from .collection import Collection
from .drawing import Plot
from .rendering import render_all

PAGE_NAME = "report.html"

# Even at four bytes a character, the user's two parts of a name stay within a file system's 255.
_MAX_PART_CHARS = 22

# What each kind of file has near its start, if it was written here.
_MARKS = {".html": b"<title>rdmabench: ", ".png": b"Matplotlib", ".svg": b"Matplotlib"}
_HEAD_BYTES = 4096


def write(
    given: Collection,
    contents: Sequence[page.Contents],
    plots: Sequence[Plot],
    left_out: Sequence[Plot],
    folder: Path,
) -> Iterator[Path]:
    """Yields each path once its file is written."""
    stems: list[str] = []
    for plot in plots:
        stems.append(_unused(_stem(plot), set(stems)))
    for name in [PAGE_NAME, *(stem + suffix for stem in stems for suffix in (".png", ".svg"))]:
        _check_replaceable(folder / name)
    folder.mkdir(parents=True, exist_ok=True)
    pictures: list[page.Picture] = []
    with closing(render_all(plots)) as rendered:
        for plot, stem, (png, svg) in zip(plots, stems, rendered, strict=True):
            pictures.append(page.picture(plot, stem, png, svg))
            for path, content in ((folder / f"{stem}.png", png), (folder / f"{stem}.svg", svg)):
                path.write_bytes(content)
                yield path
    path = folder / PAGE_NAME
    path.write_text(page.render(contents, pictures, left_out, given), encoding="utf-8")
    yield path


def _check_replaceable(path: Path) -> None:
    """Only an empty file, or one of the same kind, is replaced."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head and _MARKS[path.suffix] not in head:
        why = f"that would replace {path.name}, which is no plot; give --out another folder"
        raise FileExistsError(errno.EEXIST, why)


def _stem(plot: Plot) -> str:
    subject, (number, total) = plot.subject, plot.sheet
    name = "named cases" if subject.is_pool else subject.name
    parts = [_slug(text)[:_MAX_PART_CHARS].strip("-") for text in (subject.scenario, name)]
    parts += [_slug(plot.title)[:60], str(number) if total > 1 else ""]
    return "-".join(filter(None, parts))


def _slug(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).lower()
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        # This locale's file names cannot hold it.
        text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[\W_]+", "-", text).strip("-")


def _unused(stem: str, taken: set[str]) -> str:
    numbered = (f"{stem}_{copy}" if copy > 1 else stem for copy in count(1))
    return next(name for name in numbered if name not in taken)
