"""The geometry of the console's two pictures. The templates draw them."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from grbl_runtime.memory import Lineage
from grbl_runtime.succession.evidence import ALPHAS
from grbl_runtime.succession.history import Point

WIDTH, HEIGHT = 380, 120
NODE_WIDTH, NODE_HEIGHT, _COLUMN, _ROW = 190, 52, 310, 70


@dataclass(frozen=True)
class Chart:
    title: str
    line: str
    """SVG points."""
    marks: list[tuple[float, str]]
    """The height and label of each grid line."""
    last: int
    """The number of observations at the right edge."""


@dataclass(frozen=True)
class Graph:
    places: dict[str, tuple[int, int]]
    """The top left corner of each item and source."""
    width: int
    height: int


def charts(curve: Sequence[Point]) -> list[Chart]:
    """Share as steps, and evidence on a log scale with the rungs marked."""
    last = max([1, *(point.observations for point in curve)])
    top = 1 - math.log10(min(ALPHAS))

    def x(point: Point) -> float:
        return round(point.observations / last * WIDTH, 1)

    def y(fraction: float) -> float:
        return round((1 - min(max(fraction, 0), 1)) * HEIGHT, 1)

    def log_y(evidence: float) -> float:
        return y((math.log10(max(evidence, 0.1)) + 1) / (top + 1))

    steps = (
        f"{x(now)},{y(held.share)} {x(now)},{y(now.share)}"
        for held, now in zip([*curve[:1], *curve], curve, strict=False)
    )
    evidence = " ".join(f"{x(point)},{log_y(point.evidence)}" for point in curve)
    rungs = [(log_y(1 / alpha), f"{1 / alpha:,.0f}") for alpha in ALPHAS]
    beyond = ": now off the scale" if curve and curve[-1].evidence > 10**top else ""
    return [
        Chart("Share of new conversations", " ".join(steps), [(y(s), f"{s:.0%}") for s in (0, 0.5, 1)], last),
        Chart(f"Evidence, and the four rungs{beyond}", evidence, rungs, last),
    ]


def graph(lineage: Lineage) -> Graph:
    """Sources on the left, and the item on the right."""
    depths, queue = {lineage.root: 0}, deque([lineage.root])
    while queue:
        item = queue.popleft()
        for edge in lineage.edges:
            if edge.item == item and edge.came_from not in depths:
                depths[edge.came_from] = depths[item] + 1
                queue.append(edge.came_from)
    deepest = max(depths.values())
    columns = [[id for id, depth in depths.items() if depth == n] for n in range(deepest, -1, -1)]
    rows = max(map(len, columns))
    places = {
        id: (across * _COLUMN + 2, (2 * down + rows - len(column)) * _ROW // 2 + 2)
        for across, column in enumerate(columns)
        for down, id in enumerate(column)
    }
    return Graph(places, deepest * _COLUMN + NODE_WIDTH + 4, (rows - 1) * _ROW + NODE_HEIGHT + 4)
