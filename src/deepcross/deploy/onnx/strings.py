"""What `data.cells` and `data.numbers` do to text, in ONNX's few string operators.

The readers take cells of `[n]`. Their last result flags the cells that they cannot read as the model would.
"""

import numpy as np

from deepcross.data.numbers import MISSING
from deepcross.deploy.onnx.graph import Value, concat

_BLANKS = " \t\r\n"
_SPACES = _BLANKS + "\u00a0\u3000"
_ANY_SPACE = r"[\x00-\x20\x{85}\pZ]"
AS_WRITTEN = r"-?0\d+|-0|-?\d{16,}"
"""Digits that, as an id, are not the same as the double that they spell."""

_END = "\uffff"  # Not a character. A suffix is found by putting this after it.
_MOST_TRIMMED = 32
_OTHER_SPACE = r"(?:[\t-\r\x1c-\x1f\x{85}]|[^ \PZ])"
_CONTROL, _WHOLE = r"[\x00-\x20]", r"-?\d+\.0"
_USUAL_NUMBER = r"|(?:0|-?[1-9]\d{0,14})(?:\.\d{1,40})?|-0\.0{0,40}[1-9]\d{0,40}"
# Bounded, since Cast raises an error beyond the range of a double.
_NUMBER = (
    r"(?i)[+-]?(?:(?:\d{1,200}(?:\.\d{0,200})?|\.\d{1,200})(?:e[+-]?0?\d\d?)?"
    r"|[1-9](?:\.\d{0,200})?e[+-]?(?:[12]\d\d|30[0-7])|inf|infinity)"
)
_SPELLED_NUMBER = (
    rf"(?i).*(?:[$€£¥%\x{{2212}}]|{_OTHER_SPACE}).*"
    r"|[+-]?\.?\d[\d,' ]*(?:\.[\d' ]*|(?:\.\d\d\d)+[\d,' ]*)?(?:e[+-]?[\d' ]+)?"
)


def split(cells: Value, delimiter: str, width: int = 1, **limit: int) -> tuple[Value, Value]:
    """The items, padded with empty ones to `[n, width or more]`, and their number. "" splits at runs of spaces."""
    widest = cells.graph.tensor(np.array([(delimiter or " ").join("x" * width)], object))
    outputs = cells.graph.node(
        "StringSplit", [concat([widest, cells])], [object, np.int64], delimiter=delimiter, **limit
    )
    items, counts = (output.op("Slice", [1], [2**62]) for output in outputs)
    return items, counts


def cut(cells: Value, delimiter: str, parts: int = 2) -> list[Value]:
    items, _ = split(cells, delimiter, parts, maxsplit=parts - 1)
    return [items.column(at) for at in range(parts)]


def join(items: Value, kept: Value, delimiter: str) -> Value:
    """Each row's kept items of `[n, width]` as one string."""

    def extend(at: Value, text: Value) -> Value:
        return (text + pieces.column(at)).where(kept.column(at), text)

    pieces = items.graph.tensor(delimiter, object) + items
    nothing = items.graph.tensor("", object).op("Expand", items.rows())
    width = items.op("Shape", start=1).op("Squeeze")
    return cut(items.graph.repeat(width, extend, nothing), delimiter)[1]


def _at_edge(character: str) -> str:
    return f"{character}.*|.*{character}"


def _drop_prefix(cells: Value, prefix: str, pattern: str) -> Value:
    return cut(cells, prefix)[1].where(cells.matches(pattern), cells)


def _drop_suffix(cells: Value, suffix: str, pattern: str) -> Value:
    return cut(cells + _END, suffix + _END)[0].where(cells.matches(pattern), cells)


def _escaped(characters: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in characters)


def strip(cells: Value, characters: str) -> Value:
    """Without spaces and these characters at either end. Some are left of an absurdly long run."""

    def once(_: Value, text: Value) -> Value:
        text = cut(text, "", 1)[0]
        for character in characters.replace(" ", ""):
            text = _drop_prefix(text, character, f"{_escaped(character)}.*")
            text = _drop_suffix(text, character, f"[^{_END}]*{_escaped(character)}")
        return text

    edge = _at_edge(f"[{_escaped(characters)}]")
    return cells.graph.repeat(_MOST_TRIMMED, once, cells, lambda text: text.matches(edge).any())


def ids(cells: Value) -> list[Value]:
    """Trimmed, and 7.0 as 7."""

    def mend() -> list[Value]:
        text = strip(cells, _BLANKS)
        return [_drop_suffix(text, ".0", _WHOLE), text.matches(_at_edge(_CONTROL))]

    odd = cells.matches(f"{_at_edge(_CONTROL)}|{_WHOLE}")
    return cells.graph.when(odd, mend, [cells, odd])


def trimmed(cells: Value) -> list[Value]:
    def mend() -> list[Value]:
        text = strip(cells, _SPACES)
        return [text, text.matches(_at_edge(_ANY_SPACE))]

    odd = cells.matches(_at_edge(_ANY_SPACE))
    return cells.graph.when(odd, mend, [cells, odd])


def numbers(cells: Value) -> list[Value]:
    """The doubles, with NaN for none; the cells as ids; which hold other text; which are `AS_WRITTEN`."""

    def mend() -> list[Value]:
        text, unread = ids(cells)
        plain = text.matches(_NUMBER)
        stray = ~(plain | text.matches(f"|{MISSING}"))
        unread |= stray & text.matches(_SPELLED_NUMBER)
        return [text.where(plain, "NaN"), text, stray, text.matches(AS_WRITTEN), unread]

    graph, odd = cells.graph, ~cells.matches(_USUAL_NUMBER)
    digits, *others, unread = graph.when(odd, mend, [cells.unless(cells.equals(""), "NaN"), cells, odd, odd, odd])
    # ONNX Runtime's Cast follows the process's locale, and would read 1.5 as 1 where the mark is a comma.
    values = concat([digits, graph.tensor(np.array(["0.5"], object))]).cast(np.float64)
    return [values.op("Slice", [0], [-1]), *others, unread | (values.op("Gather", [-1]) < 0.5)]


def items(cells: Value, delimiter: str, width: int = 1) -> list[Value]:
    """`split` of delimited text, or of text such as `['a', 'b']`."""
    text, unread = trimmed(cells)
    listed = text.matches(r"\[.*\]")

    def unwrap() -> list[Value]:
        bare = strip(text, "[]'\" ")
        parts, counts = split(bare, ",")
        flat = strip(parts.reshape([-1]), _BLANKS)
        odd = flat.matches(_at_edge(_CONTROL))
        for drop, pattern in ((_drop_prefix, "{}.*"), (_drop_suffix, f"[^{_END}]*{{}}")):
            single = drop(flat, "'", pattern.format("'"))
            flat = drop(flat, '"', pattern.format('"')).where(single.equals(flat), single)
        shape = parts.op("Shape")
        places = parts.graph.tensor(0, np.int64).op("Range", shape.op("Gather", 1), 1)
        joined, left = trimmed(join(flat.reshape(shape), places < counts.reshape([-1, 1]), delimiter))
        left |= odd.reshape(shape).any(1) | bare.matches(_at_edge(r"""[\[\]'"]""") + f"|{_at_edge(_ANY_SPACE)}")
        return [joined.where(listed, text), listed & left]

    text, left = cells.graph.when(listed, unwrap, [text, listed])
    if delimiter == " ":  # The model splits at every kind of space.
        left |= text.matches(f".*{_OTHER_SPACE}.*")
    return [*split(text, delimiter.strip(" "), width), unread | left]
