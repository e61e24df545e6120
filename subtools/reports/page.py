"""An HTML page that is safe to send on. All text enters through this module, which escapes it and drops its folders."""

import base64
import io
import re
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template

from matplotlib.figure import Figure

from subtools.files.atomic import write_text
from subtools.files.text import printable
from subtools.reports.paths import without_folders

_TEMPLATES = Path(__file__).with_name("templates")


class Html(str):
    """Markup that is safe already."""


def _text(value: str) -> str:
    return value if isinstance(value, Html) else escape(without_folders(printable(value)))


def stacked(*lines: str) -> Html:
    """A table's cell of several lines, of which all but the first are in small print."""
    return Html('<div class="stacked">' + "".join(f"<span>{_text(line)}</span>" for line in lines) + "</div>")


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
        self._title = title
        self._parts: list[str] = []

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{_text(text)}</h2>")

    def paragraph(self, text: str, *, notice: bool = False) -> None:
        self._parts.append(f'<p class="notice">{_text(text)}</p>' if notice else f"<p>{_text(text)}</p>")

    def preformatted(self, text: str) -> None:
        self._parts.append(f"<pre>{_text(text)}</pre>")

    def row(self, *items: Html) -> None:
        """Put tables and pictures side by side, where the window is wide enough."""
        self._parts.append('<div class="row">' + "".join(f"<div>{item}</div>" for item in items) + "</div>")

    def save(self, path: Path, *, players: bool = True) -> None:
        """A copy of the page that has no clips beside it goes without `players`."""
        body = "\n".join(self._parts)
        if not players:
            body = re.sub("<audio .*?</audio>", "", body)
        template, style = ((_TEMPLATES / name).read_text() for name in ("page.html", "page.css"))
        write_text(path, Template(template).substitute(title=_text(self._title), style=style, body=body))
