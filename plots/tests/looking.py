"""Reading values back from a figure or the page."""

import re
from html import unescape


def rows(html):
    found = re.findall(r"<tr>(.*?)</tr>", html)
    return [[unescape(cell) for cell in re.findall(r"<td[^>]*>(.*?)</td>", row)] for row in found]


def items(html):
    found = re.findall(r"<li[^>]*>(.*?)</li>", html)
    return [unescape(re.sub("<[^>]*>", "", item)) for item in found]


def points(axes):
    return [[tuple(xy) for xy in line.get_xydata()] for line in axes.lines]


def legend(figure):
    boxes = filter(None, (axes.get_legend() for axes in figure.axes))
    return [text.get_text().replace("\n", " ") for box in boxes for text in box.get_texts()]


def lines(figure):
    """The first panel's lines, by their legend entries."""
    return dict(zip(legend(figure) or [""], points(figure.axes[0]), strict=True))


def words(drawn):
    return " ".join(text.get_text() for text in drawn.texts).replace("\n", " ")
