"""Small HTML tables for notebooks. They take their colours from the notebook's theme, and every cell stays text."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

_ROWS_SHOWN = 30


class Bar(NamedTuple):
    text: str
    share: float
    """Its length, from -1 to 1. A negative one has another colour."""


Cell = str | Bar


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def bars(values: Sequence[float], texts: Iterable[str]) -> list[Bar]:
    longest = max(map(abs, values), default=0) or 1
    return [Bar(text, value / longest) for value, text in zip(values, texts, strict=True)]


def table(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """Nothing, if there are no rows."""
    rows = list(rows)
    if more := max(len(rows) - _ROWS_SHOWN, 0):
        rows[_ROWS_SHOWN:] = [[f"and {more:,} more"]]
    head = "".join(_cell("th", title) for title in header)
    body = "".join(f"<tr>{''.join(_cell('td', cell) for cell in row)}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>" if rows else ""


def panel(title: str, *tables: str) -> str:
    """A title over tables that stand side by side where there is room. The classes keep `$` from MathJax."""
    parts = "".join(f"<div>{part}</div>" for part in tables if part)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{escape(title)}</strong></p>'
        f'<div style="display:flex;flex-wrap:wrap;gap:0 2em">{parts}</div></div>'
    )


def _cell(tag: str, cell: Cell) -> str:
    style = "text-align:left"
    if isinstance(cell, Bar):
        colour, length = "#3b82f655" if cell.share >= 0 else "#f9731655", f"{abs(cell.share):.0%}"
        style += f";min-width:12em;background:linear-gradient(90deg,{colour} {length},transparent {length})"
    return f'<{tag} style="{style}">{escape(cell.text if isinstance(cell, Bar) else cell)}</{tag}>'
