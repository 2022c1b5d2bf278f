"""Maps of release, from summaries of patching tables."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from evtype.drawing.style import INK, ROW_NAMES


def draw_map(axes: Axes, summary: pd.DataFrame, by: str = "rows", title: str = "") -> None:
    """Mean release by layer and `by`. Cells that the wiring alone decides are hatched."""
    labels = summary[by].unique().tolist()
    layers = sorted(summary["layer"].unique())
    cells = summary.pivot(index=by, columns="layer", values="release").loc[labels, layers]
    axes.imshow(cells.to_numpy(float), cmap="RdBu", vmin=-1.15, vmax=1.15, aspect="auto")
    cell: Any
    for cell in summary.itertuples():
        x, y = layers.index(cell.layer), labels.index(getattr(cell, by))
        ink = "white" if abs(cell.release) > 0.65 else INK
        text = f"{round(cell.release, 2) + 0.0:.2f}".replace("-", "−") + "*" * bool(cell.fixed)
        axes.text(
            x, y, text, ha="center", va="center", color=ink, fontsize=min(10, 60 / len(layers))
        )
        if cell.fixed:
            hatch = Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, hatch="//", linewidth=0)
            hatch.set(edgecolor="#888888", alpha=0.6)
            axes.add_patch(hatch)
    names = [
        f"head {label:.0f}" if by == "head" else ROW_NAMES.get(label, label) for label in labels
    ]
    axes.set_xticks(np.arange(len(layers)), [f"{layer:.0f}" for layer in layers])
    axes.set_yticks(np.arange(len(labels)), names)
    axes.set(xlabel="layer", title=title)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
