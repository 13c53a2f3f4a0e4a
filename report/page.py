"""What safestep's HTML pages share. A page is one file, with no script and nothing to fetch."""

import base64
import io
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, AMBER, RED = "#2563eb", "#b45309", "#dc2626"

_STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "text.parse_math": False,  # a name with a dollar sign stays a name
}


def render(template_name: str, **context: object) -> str:
    loader = jinja2.PackageLoader("safestep.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = number
    return environment.get_template(template_name).render(context)


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def new_figure(height_in: float, rows: int = 1) -> tuple[Figure, list[Axes]]:
    matplotlib.rcParams.update(_STYLE)
    figure = Figure(figsize=(10, height_in), layout="constrained")
    return figure, list(figure.subplots(rows, squeeze=False)[:, 0])


def chart(figure: Figure, description: str = "chart") -> Markup:
    """As an image, inside which nothing can run."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return Markup('<img class="chart" alt="{}" src="{}">').format(description, source)
