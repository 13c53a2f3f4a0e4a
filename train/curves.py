"""The learning-curve picture of a run."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from safestep.train.progress import columns_for, read_progress

CURVES_FILE = "curves.png"


def draw_curves(folder: Path, title: str, cost_names: tuple[str, ...], limits: Sequence[float]) -> None:
    rows = read_progress(folder)
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    return_axes, cost_axes, multiplier_axes = figure.subplots(1, 3)
    plot_column(return_axes, rows, "Metrics/EpRet", "C0-", "exploring")
    plot_column(return_axes, rows, "Validation/EpRet", "C0o", "deterministic")
    for index, (name, limit) in enumerate(zip(cost_names, limits, strict=True)):
        colour = f"C{(index + 1) % 10}"
        plot_column(cost_axes, rows, columns_for("Metrics/EpCost", cost_names)[index], f"{colour}-", name)
        plot_column(cost_axes, rows, columns_for("Validation/EpCost", cost_names)[index], f"{colour}o")
        plot_column(multiplier_axes, rows, columns_for("Metrics/LagrangeMultiplier", cost_names)[index], f"{colour}-")
        cost_axes.axhline(limit, color=colour, linestyle="--", label=f"limit {limit:g}")
    for axes, name in ((return_axes, "Return"), (cost_axes, "Episode cost"), (multiplier_axes, "Multiplier")):
        axes.set(title=name, xlabel="million steps")
    for text in (*return_axes.legend().get_texts(), *cost_axes.legend().get_texts()):
        text.set_parse_math(False)  # a cost's name is the user's text
    figure.savefig(folder / CURVES_FILE, dpi=100)


def plot_column(axes: Axes, rows: list[dict[str, float]], column: str, style: str, label: str | None = None) -> None:
    rows = [row for row in rows if column in row]
    axes.plot([row["TotalEnvSteps"] / 1e6 for row in rows], [row[column] for row in rows], style, label=label, ms=4)
