"""Grids of heat maps, and scatter plots."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure

from mmssm_da.datasets.cache import write_atomically

_PLAIN_TEXT: Any = {'text.parse_math': False, 'text.usetex': False, 'font.size': 9}
_MARKERS = 'os^DvP'


class Panel(NamedTuple):
    title: str
    image: np.ndarray  # RGB
    heat: np.ndarray | None = None  # It is stretched over the image.
    limits: tuple[float, float] | None = None
    point: tuple[float, float] | None = None


@rc_context(_PLAIN_TEXT)
def save_panels(rows: Sequence[Sequence[Panel]], path: Path, title: str = '') -> None:
    height, width = rows[0][0].image.shape[:2]
    columns, side = max(map(len, rows)), 2.2 * max(width / height, 1) ** 0.5
    figure = Figure((columns * side, len(rows) * (side * height / width + 0.3) + 0.3), layout='constrained')
    figure.suptitle(title)
    for axes, panels in zip(figure.subplots(len(rows), columns, squeeze=False), rows, strict=True):
        for ax in axes:
            ax.set_axis_off()
        for ax, panel in zip(axes, panels, strict=False):
            extent = (0, panel.image.shape[1], panel.image.shape[0], 0)
            ax.set_title(panel.title, fontsize=9)
            ax.imshow(panel.image, extent=extent)
            if panel.heat is not None:
                ax.imshow(panel.heat, 'turbo', alpha=0.65, extent=extent, interpolation='bilinear', clim=panel.limits)
            if panel.point:
                ax.plot(*panel.point, 'w+', markersize=12, markeredgewidth=2)
    _save(figure, path)


@rc_context(_PLAIN_TEXT)
def save_scatters(points: np.ndarray, groupings: dict[str, Sequence[str]], path: Path) -> None:
    """The same (n, 2) points once for each way of naming them."""
    figure = Figure((6.5 * len(groupings), 6.5), layout='constrained')
    for ax, (title, names) in zip(figure.subplots(1, len(groupings), squeeze=False)[0], groupings.items(), strict=True):
        groups = sorted(set(names))
        dots = [
            ax.scatter(
                *points[np.array(names) == name].T,
                s=14,
                color=colormaps['tab10'](index % 10),
                marker=_MARKERS[index // 10 % len(_MARKERS)],
                alpha=0.75,
                linewidths=0,
            )
            for index, name in enumerate(groups)
        ]
        ax.set(title=title, xticks=[], yticks=[])
        ax.legend(dots, groups, loc='upper center', bbox_to_anchor=(0.5, 0), ncols=5, frameon=False, fontsize=8)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower(), dpi=110)
    write_atomically(path, content.getvalue())
