"""What the online encoder takes."""

from typing import Any, NamedTuple


class Request(NamedTuple):
    shared: tuple[str, ...]
    """The columns with one cell for all the rows, unless they are also in `own`."""
    own: tuple[str, ...]
    cells: list[Any]
    """Those of `shared`, and then those of `own` for one row after another."""
    size: int

    def column(self, name: str) -> list[Any]:
        """A cell for each row, or one that stands for all."""
        first, step = place(self.shared, self.own, name)
        return self.cells[first::step] if step else [self.cells[first]]

    def slice(self, start: int, size: int) -> "Request":
        size, first = min(size, self.size - start), len(self.shared) + start * len(self.own)
        cells = self.cells[: len(self.shared)] + self.cells[first : first + size * len(self.own)]
        return Request(self.shared, self.own, cells, size)


def place(shared: tuple[str, ...], own: tuple[str, ...], name: str) -> tuple[int, int]:
    """Where a column's first cell is, and how far on the next row's is."""
    return (len(shared) + own.index(name), len(own)) if name in own else (shared.index(name), 0)
