"""Small SVG charts, for the report and for the Dagster UI. They hold numbers only, never users' text."""

from collections.abc import Sequence

_WIDTH, _HEIGHT = 520, 170
_MARGIN = 20  # left and right
_TOP = 18  # room for the tallest bar's count
_BASELINE = _HEIGHT - 22
_TEXT = 'font-family="system-ui,sans-serif" font-size="11" fill="#7d8590"'


def abbreviate(number: float) -> str:
    """Formats a number to three significant digits: 1234567 -> 1.23M."""
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def histogram(counts: Sequence[int], edges: Sequence[str], colour: str = "#388bfd") -> str:
    """Returns an SVG bar chart. `edges` label the bars' boundaries, one more than there are bars, unless empty."""
    step = (_WIDTH - 2 * _MARGIN) / len(counts)
    tallest = max(*counts, 1)
    shapes = [f'<path d="M{_MARGIN} {_BASELINE}H{_WIDTH - _MARGIN}" stroke="#7d8590" stroke-opacity=".5"/>']
    for index, count in enumerate(counts):
        if not count:
            continue
        left = _MARGIN + index * step
        height = max(count / tallest * (_BASELINE - _TOP), 1.5)
        top = _BASELINE - height
        shapes.append(
            f'<rect x="{left + 1:.1f}" y="{top:.1f}" width="{step - 2:.1f}" height="{height:.1f}" '
            f'rx="2" fill="{colour}"/>'
        )
        shapes.append(_label(left + step / 2, f"{top - 4:.1f}", abbreviate(count)))
    shapes += [_label(_MARGIN + index * step, str(_HEIGHT - 6), edge) for index, edge in enumerate(edges) if edge]
    size = f'width="{_WIDTH}" height="{_HEIGHT}" viewBox="0 0 {_WIDTH} {_HEIGHT}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(shapes)}</svg>'


def _label(x: float, y: str, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="middle" {_TEXT}>{text}</text>'


def length_chart(by_bit_length: dict[int, int]) -> str:
    """Returns a histogram of lengths in powers of two, with an empty bar at each end."""
    shortest = min(by_bit_length, default=1)
    longest = max(by_bit_length, default=1)
    bits = range(max(shortest - 1, 1), longest + 2)
    counts = [by_bit_length.get(bit, 0) for bit in bits]
    edges = [2 ** (bit - 1) for bit in (*bits, bits.stop)]
    return histogram(counts, [f"{edge >> 10}k" if edge >= 1024 else str(edge) for edge in edges])


def ratio_chart(by_tenths: Sequence[int]) -> str:
    return histogram(by_tenths, [f"{percent}%" * (percent % 20 == 0) for percent in range(0, 101, 10)], "#2ea043")
