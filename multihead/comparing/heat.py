"""Heat maps of cosines, as inline SVG."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from multihead.report.markup import Markup, clipped, tag

Pairs = Mapping[str, Mapping[str, float | None]]
Row = tuple[str, Sequence[float | None]]

_WIDTH, _HEIGHT, _GAP = 58, 26, 2
_LETTER, _LONGEST = 7, 18
# The pairs grow as the square of the tasks. Past this many, the rest are left to the map of all layers together.
_MOST_PAIRS = 45


def pair_map(cosines: Pairs) -> Markup:
    rows = [(clipped(name, _LONGEST), list(own.values())) for name, own in cosines.items()]
    return _map("Cosines between the tasks' gradients", [name for name, _ in rows], [rows])


def layer_map(by_layer: Mapping[str, Pairs]) -> Markup:
    """A row for each pair, and then one for each task with itself."""
    layers, overall = [*(layer for layer in by_layer if layer != "all"), "all"], by_layer["all"]
    pairs = list(combinations(overall, 2))
    shown = set(sorted(pairs, key=lambda pair: overall[pair[0]][pair[1]] or 0.0)[:_MOST_PAIRS])

    def row(one: str, other: str) -> Row:
        label = f"{clipped(one, _LONGEST)} × {'itself' if one == other else clipped(other, _LONGEST)}"
        return label, [by_layer[layer][one][other] for layer in layers]

    blocks = [[row(*pair) for pair in pairs if pair in shown], [row(name, name) for name in overall]]
    rest = f"These are the {_MOST_PAIRS} pairs that agree least. gradients.json has all {len(pairs)}."
    heads = ["embed." if layer == "embeddings" else layer for layer in layers]
    picture = _map("Cosines between the tasks' gradients in each layer", heads, blocks)
    return tag("div", picture, tag("p.quiet", rest) if len(pairs) > _MOST_PAIRS else None)


def scale() -> Markup:
    return tag("div.scale", _map("The colours' scale", [], [[("cosine", [-1, -0.5, -0.1, 0, 0.1, 0.5, 1])]]))


def _map(title: str, columns: Sequence[str], blocks: Sequence[Sequence[Row]]) -> Markup:
    rows = [row for block in blocks for row in block]
    left, longest = _LETTER * max(len(label) for label, _ in rows) + 10, max(map(len, columns), default=0)
    slanted = _LETTER * longest > _WIDTH
    top = round(0.6 * _LETTER * longest) + 16 if slanted else 20 if columns else 0
    parts, y = list[Markup](), top
    for at, name in enumerate(columns):
        x = left + at * _WIDTH + (_WIDTH - _GAP) // 2
        turn = {"transform": f"rotate(-35 {x} {top - 7})"} if slanted else {"text_anchor": "middle"}
        parts.append(tag("text", name, x=x, y=top - 7, **turn))
    for block in blocks:
        for label, values in block:
            parts.append(tag("text", label, x=left - 8, y=y + 16, text_anchor="end"))
            parts += [part for at, value in enumerate(values) for part in _cell(value, left + at * _WIDTH, y)]
            y += _HEIGHT
        y += 10
    width, height = left + len(rows[0][1]) * _WIDTH + (_LETTER * longest if slanted else 0), y - 10
    size = {"viewBox": f"0 0 {width} {height}", "style": f"width:{width}px"}
    return tag("div.scroll", tag("svg.heat", parts, role="img", aria_label=title, **size))


def _cell(value: float | None, x: int, y: int) -> Iterator[Markup]:
    box = {"x": x, "y": y, "width": _WIDTH - _GAP, "height": _HEIGHT - _GAP, "rx": 3}
    yield tag("rect", **box)
    if value:
        # Cosines between tasks are mostly small, so the colour deepens as their root.
        yield tag(
            "rect.along" if value > 0 else "rect.against", fill_opacity=f"{0.7 * math.sqrt(abs(value)):.2f}", **box
        )
    text = "–" if value is None else f"{round(value, 2) + 0.0:.2f}".replace("-", "−")
    yield tag("text.cell", text, x=x + (_WIDTH - _GAP) // 2, y=y + 16, text_anchor="middle")
