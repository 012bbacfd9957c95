"""The ratios as an SVG chart, on a logarithmic scale."""

import math
from xml.etree import ElementTree

from report import TIMES

WIDTH, LEFT, RIGHT, TOP, BOTTOM, ROW_HEIGHT, BAR_HEIGHT = 720, 130, 70, 44, 30, 24, 16
INK, GRID, AHEAD, BEHIND = "#24292f", "#d0d7de", "#2a6fbb", "#c2571a"
TITLE = "How many times as fast as the fastest of PyTorch, torch.compile and JAX"


def draw(ratios: dict[str, float]) -> str:
    """A bar for each row, from 1 to its ratio."""
    lowest = min(0, math.floor(math.log2(min(ratios.values()))))
    highest = max(1, math.ceil(math.log2(max(ratios.values()))))
    end = TOP + ROW_HEIGHT * len(ratios)
    svg = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg")
    svg.attrib |= {"viewBox": f"0 0 {WIDTH} {end + BOTTOM}", "width": str(WIDTH), "fill": INK}
    svg.attrib |= {"font-family": "sans-serif", "font-size": "13"}

    def add(tag: str, text: str | None = None, **attributes: object) -> None:
        named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        ElementTree.SubElement(svg, tag, named).text = text

    def x_of(ratio: float) -> int:
        share = (math.log2(ratio) - lowest) / (highest - lowest)
        return round(LEFT + share * (WIDTH - LEFT - RIGHT))

    add("title", TITLE)
    add("rect", width="100%", height="100%", fill="white")
    add("text", TITLE, x=LEFT, y=TOP - 20, font_weight="bold")
    for tick in (2.0**power for power in range(lowest, highest + 1)):
        x = x_of(tick)
        add("line", x1=x, x2=x, y1=TOP - 4, y2=end, stroke=INK if tick == 1 else GRID)
        add("text", f"{tick:g}{TIMES}", x=x, y=end + 18, text_anchor="middle")
    for i, (row, ratio) in enumerate(ratios.items()):
        y, (left, right) = TOP + ROW_HEIGHT * i, sorted((x_of(1), x_of(ratio)))
        fill = AHEAD if ratio >= 1 else BEHIND
        add("text", row, x=LEFT - 10, y=y + 13, text_anchor="end")
        add("rect", x=left, y=y, width=right - left, height=BAR_HEIGHT, fill=fill)
        add("text", f"{ratio:.2f}{TIMES}", x=right + 6, y=y + 13)
    ElementTree.indent(svg)
    return ElementTree.tostring(svg, encoding="unicode") + "\n"
