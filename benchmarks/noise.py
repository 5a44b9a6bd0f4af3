"""PFP-LHCINCA on images of pure noise, where any score above 50% is a leak.

``python -m benchmarks.noise`` redraws the figure in the method's page.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import PIL.Image

from classifier_core import train
from classifier_core.reporting.report import Report
from classifier_core.reporting.style import (
    SERIES,
    apply_style,
    create_figure,
    encode_figure,
    format_as_percent,
)

FIGURE_PATH = Path(__file__).parents[1] / "docs" / "methods" / "noise.svg"
IMAGE_COUNT = 200


def train_on_noise() -> Report:
    images = np.random.default_rng(0).integers(0, 256, (IMAGE_COUNT, 256, 256), np.uint8)
    with TemporaryDirectory() as directory:
        for index, image in enumerate(images):
            path = Path(directory, "images", ("heads", "tails")[index % 2], f"{index}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            PIL.Image.fromarray(image).save(path)
        return train(Path(directory, "images"), Path(directory, "result"), method="pfp-lhcinca")


@apply_style()
def render_figure(report: Report) -> bytes:
    figure, axes = create_figure("", "Accuracy on pure noise", height=3.2)
    names = [*(part.name for part in report.parts), "Best"]
    results = [(result.paper_protocol, result.validation) for result in report.parts]
    paper, validation = zip(*results, (report.paper_protocol, report.validation), strict=True)
    positions = np.arange(len(names))
    for shift, scores, title, colour in (
        (-0.21, paper, "Paper protocol", SERIES[1]),
        (0.21, validation, "Validation", SERIES[0]),
    ):
        heights = [score.accuracy for score in scores]
        bars = axes.bar(positions + shift, heights, 0.4, label=title, color=colour)
        axes.bar_label(bars, fmt="{:.0%}", fontsize=8, color="white", padding=-12)
    axes.axhline(0.5, color=SERIES[6], linestyle=":", linewidth=1, label="Chance", zorder=0.9)
    axes.set_xticks(positions, names, fontsize=9)
    axes.set_ylim(0, 1)
    axes.grid(visible=False, axis="x")
    format_as_percent(axes.yaxis)
    figure.legend(loc="outside upper center", ncols=3)
    return encode_figure(figure, "svg")


if __name__ == "__main__":
    FIGURE_PATH.write_bytes(render_figure(train_on_noise()))
