"""python -m benchmarks.chart: draw docs/performance.svg from the tables in docs/performance.md."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jinja2

PAGE = Path(__file__).parents[1] / "docs/performance.md"
CHART = PAGE.with_suffix(".svg")

_PEERS = ("DBOS", "LangGraph", "Temporal")
# The start of a row in the page, and its name in the chart.
_ROWS = {
    "`read` step, `History`, at step 5,000": "A step, at step 5,000",
    "Add 1.6 MB to 200 MB": "Adding 1.6 MB to 200 MB",
    "MB stored after 5,000 steps": "Storage after 5,000 steps",
    "Wake at step 5,000": "A wake at step 5,000",
    "Wake with 200 MB": "A wake with 200 MB",
    "Peak MB of that process": "Memory for that wake",
    "Signal to the next line": "From a signal to the next line",
    "Wakes a second": "Wakes a second",
}
_MORE_IS_BETTER = ("Wakes a second",)
_EVEN_X, _DOUBLING_WIDTH = 420, 62

_TEMPLATE = """\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 {{ 56 + 28 * bars | length }}" role="img"
 font-family="system-ui, sans-serif" font-size="13" fill="#24292f">
<title>hibernate against the best peer in each measure</title>
<rect width="100%" height="100%" fill="#fff"/>
<text x="{{ even - 8 }}" y="24" text-anchor="end" font-weight="600">hibernate is worse</text>
<text x="{{ even + 8 }}" y="24" font-weight="600">hibernate is better</text>
<text x="848" y="24" text-anchor="end" fill="#57606a">than the best peer; log scale</text>
{% for bar in bars %}{% set y = 40 + 28 * loop.index0 %}
<text x="12" y="{{ y + 14 }}">{{ bar.name }}</text>
<rect x="{{ even + [bar.width, 0] | min }}" y="{{ y }}" width="{{ bar.width | abs }}" height="20"
 fill="{{ '#0072b2' if bar.advantage >= 1 else '#d55e00' }}"/>
<text x="{{ even + [bar.width, 0] | max + 8 }}" y="{{ y + 14 }}">{{ bar.label }}</text>
{% endfor %}
<path d="M{{ even }},10V{{ 44 + 28 * bars | length }}" stroke="#57606a"/>
</svg>
"""


class Bar(NamedTuple):
    """One measure, and how many times better we are in it than the best peer."""

    name: str
    peer: str
    advantage: float  # Under 1 where the peer wins.

    @property
    def width(self) -> int:
        return round(_DOUBLING_WIDTH * math.log2(self.advantage))

    @property
    def label(self) -> str:
        times = max(self.advantage, 1 / self.advantage)
        way = "better" if self.advantage >= 1 else "worse"
        return f"{times:.{2 if times < 1.1 else 1}f}x {way} than {self.peer}"


def read_bars(page: str) -> Iterator[Bar]:
    rows = list(_rows(page))
    for start, name in _ROWS.items():
        cells = next(cells for title, cells in rows if title.startswith(start))
        sign = 1 if start in _MORE_IS_BETTER else -1
        advantage, peer = min(
            ((_figures(cells["hibernate"])[0] / figure) ** sign, peer)
            for peer in _PEERS
            for figure in _figures(cells.get(peer, ""))
        )
        yield Bar(name, peer, advantage)


def draw(page: str) -> str:
    template = jinja2.Template(_TEMPLATE, autoescape=True, trim_blocks=True, keep_trailing_newline=True)
    return template.render(bars=list(read_bars(page)), even=_EVEN_X)


def _rows(page: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row of the page's tables, as its title and its cells by column."""
    for table in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        head, _, *lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        yield from ((line[0], dict(zip(head, line, strict=True))) for line in lines)


def _figures(cell: str) -> list[float]:
    return [float(figure.replace(",", "")) for figure in re.findall(r"\d[\d,.]*", cell)]


if __name__ == "__main__":
    CHART.write_text(draw(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
