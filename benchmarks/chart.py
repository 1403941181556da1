"""The ratios as a small SVG bar chart. It has no background, and its colours suit light and dark pages alike."""

import math
from xml.sax.saxutils import escape

WIDTH, LEFT, RIGHT, TOP, ROW, BAR = 680, 120, 170, 52, 22, 14
TEXT, FASTER, SLOWER = "#77808b", "#2f81f7", "#9aa4b0"


def svg(ratios: dict[str, tuple[float, str]], machine: str) -> str:
    """`ratios` holds, for each workload, the ratio and the peer that it was measured against."""
    rows = sorted(ratios.items(), key=lambda row: -row[1][0])
    unit = (WIDTH - LEFT - RIGHT) / max(2, math.ceil(rows[0][1][0] * 2) / 2)
    bottom, even = TOP + ROW * len(rows), LEFT + unit
    title = "Times as fast as the fastest other engine"
    parts = [
        f"<title>{title}</title>",
        f'<text x="{LEFT}" y="18" font-size="15" font-weight="600">{title}</text>',
        f'<text x="{LEFT}" y="36" font-size="12">{escape(machine)}</text>',
    ]
    for place, (name, (ratio, peer)) in enumerate(rows):
        top, length, colour = TOP + ROW * place, ratio * unit, FASTER if round(ratio, 2) >= 1 else SLOWER
        baseline, after = top + BAR - 2.5, max(LEFT + length, even) + 8
        parts += [
            f'<text x="{LEFT - 10}" y="{baseline}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{length:.1f}" height="{BAR}" rx="2" fill="{colour}"/>',
            f'<text x="{after:.1f}" y="{baseline}"><tspan font-weight="600">{ratio:.2f}×</tspan> {escape(peer)}</text>',
        ]
    parts += [
        f'<path d="M{even:.1f} {TOP - 6}V{bottom}" stroke="{TEXT}" stroke-dasharray="3 3"/>',
        f'<text x="{even:.1f}" y="{bottom + 14}" font-size="12" text-anchor="middle">as fast</text>',
    ]
    size = f'width="{WIDTH}" height="{bottom + 22}" viewBox="0 0 {WIDTH} {bottom + 22}"'
    font = f'font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="{TEXT}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {font}>', *parts, "</svg>\n"])
