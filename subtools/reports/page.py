"""A self-contained HTML page. All text enters through this module, which escapes it."""

import base64
import io
from collections.abc import Sequence
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from subtools.files.atomic import write_text
from subtools.files.text import printable

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 76rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere; }
h2 { border-bottom: 1px solid #ddd; margin-top: 2.2rem; }
.row { display: flex; flex-wrap: wrap; gap: 1rem; align-items: flex-start; }
.row > * { flex: 1 1 26rem; min-width: 0; }
.row > :has(table):not(:has(.stacked)) { flex-basis: max-content; }
.table { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums; }
caption { text-align: left; font-weight: 600; padding: .4rem .6rem; }
th, td { text-align: left; padding: .25rem .6rem; border-bottom: 1px solid #e6e6e6; white-space: nowrap; }
td[colspan], .stacked { white-space: normal; }
.stacked > * { display: block; }
.stacked > span + span { color: #666; font-size: 12px; }
audio { height: 2rem; width: 13rem; margin: .2rem 0; }
th { background: #f4f4f4; }
img { max-width: 100%; }
pre { background: #f7f7f7; padding: 1rem; columns: 18rem; font-size: 13px; white-space: pre-wrap; }
.notice { background: #fff6dd; border-left: 4px solid #e0a800; padding: .5rem .9rem; }
</style>
"""


class Html(str):
    """Markup that is safe already."""


def _text(value: str) -> str:
    return value if isinstance(value, Html) else escape(printable(value))


def stacked(*lines: str) -> Html:
    """A table's cell of several lines, of which all but the first are in small print."""
    return Html('<div class="stacked">' + "".join(f"<span>{_text(line)}</span>" for line in lines) + "</div>")


def player(mp3: bytes) -> Html:
    return Html(
        f'<audio controls preload="none" src="data:audio/mpeg;base64,{base64.b64encode(mp3).decode()}"></audio>'
    )


def table(rows: Sequence[Sequence[str]], caption: str = "") -> Html:
    """A table whose first row is the heading. A short row's last cell takes the columns that are left."""
    lines = ["".join(f"<th>{_text(cell)}</th>" for cell in rows[0])]
    for *cells, last in rows[1:]:
        span = f' colspan="{len(rows[0]) - len(cells)}"' if len(cells) + 1 < len(rows[0]) else ""
        lines.append("".join(f"<td>{_text(cell)}</td>" for cell in cells) + f"<td{span}>{_text(last)}</td>")
    title = f"<caption>{_text(caption)}</caption>" if caption else ""
    body = "\n".join(f"<tr>{line}</tr>" for line in lines)
    return Html(f'<div class="table"><table>{title}{body}</table></div>')


def picture(source: Figure | Path, description: str) -> Html:
    if isinstance(source, Path):
        data = source.read_bytes()
    else:
        buffer = io.BytesIO()
        source.savefig(buffer, format="png", dpi=120)
        data = buffer.getvalue()
    return Html(f'<img alt="{_text(description)}" src="data:image/png;base64,{base64.b64encode(data).decode()}">')


class Page:
    """An HTML page in the making. Add its parts from top to bottom, then `save` it."""

    def __init__(self, title: str) -> None:
        self._parts = [_HEAD, f"<title>{_text(title)}</title>", f"<h1>{_text(title)}</h1>"]

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{_text(text)}</h2>")

    def paragraph(self, text: str, *, notice: bool = False) -> None:
        self._parts.append(f'<p class="notice">{_text(text)}</p>' if notice else f"<p>{_text(text)}</p>")

    def preformatted(self, text: str) -> None:
        self._parts.append(f"<pre>{_text(text)}</pre>")

    def row(self, *items: Html) -> None:
        """Put tables and pictures side by side, where the window is wide enough."""
        self._parts.append('<div class="row">' + "".join(f"<div>{item}</div>" for item in items) + "</div>")

    def save(self, path: Path) -> None:
        write_text(path, "\n".join([*self._parts, "</html>\n"]))
