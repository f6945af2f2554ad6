"""Saving the pictures, under safe and distinct names, and the page."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from . import figures, page, style
from .collection import Collection
from .drawing import Plot

PAGE_NAME = "report.html"

# Even at four bytes a character, the user's two parts of a name stay within a file system's 255.
_MAX_PART_CHARS = 22


def write(
    given: Collection,
    contents: Sequence[page.Contents],
    plots: Sequence[Plot],
    left_out: Sequence[Plot],
    folder: Path,
) -> Iterator[Path]:
    """Yields each path once its file is written."""
    folder.mkdir(parents=True, exist_ok=True)
    pictures: list[page.Picture] = []
    for plot in plots:
        stem = _unused(_stem(plot), {picture.stem for picture in pictures})
        png, svg = folder / f"{stem}.png", folder / f"{stem}.svg"
        with style.applied():
            figure = figures.draw(plot)
            figure.savefig(png, metadata={"Date": None})
            # The layout is settled, and finding it is half of the time.
            figure.set_layout_engine("none")
            figure.savefig(svg, metadata={"Date": None})
        pictures.append(page.picture(plot, stem, png.read_bytes(), svg.read_bytes()))
        yield from (png, svg)
    path = folder / PAGE_NAME
    path.write_text(page.render(contents, pictures, left_out, given), encoding="utf-8")
    yield path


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
