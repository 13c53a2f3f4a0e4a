"""The release report: one HTML page that needs no other file."""

from pathlib import Path

import numpy as np

from safestep.export import summary
from safestep.report.page import BLUE, RED, chart, new_figure, render
from safestep.runtime.files import write_atomically
from safestep.runtime.manifest import Constraint, CostEvidence, Evidence, Manifest


def write_page(path: Path, manifest: Manifest, costs: np.ndarray | None, **texts: object) -> None:
    """`costs` is (episodes, constraints), for `manifest.evidence`. `texts` are the export's tables and remarks."""
    evidence = manifest.evidence
    histograms = _histograms(costs, evidence, manifest) if evidence and costs is not None else ""
    page = render("release.html", manifest=manifest, summary=summary, histograms=histograms, **texts)
    write_atomically(path, page.encode())


def _histograms(costs: np.ndarray, evidence: Evidence, manifest: Manifest) -> str:
    figure, rows = new_figure(2.8 * len(evidence.costs), len(evidence.costs))
    for axes, values, cost, constraint in zip(rows, costs.T, evidence.costs, manifest.constraints, strict=True):
        # On a log scale, so that the single worst episode shows beside hundreds of good ones.
        axes.hist(values, _bin_edges(values, constraint.limit).tolist(), log=True, color="#b6c2d1")
        for name, level, colour, line in _levels(cost, constraint, evidence.confidence):
            axes.axvline(level, color=colour, linestyle=line, label=f"{name} {level:.4g}")
        axes.set_xlabel(f"{constraint.name} in an episode")
        axes.set(ylabel="episodes", ylim=(0.7, None))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.legend(loc="upper right")
    return chart(figure, "Episode costs against their limits")


def _bin_edges(values: np.ndarray, limit: float) -> np.ndarray:
    """Whole costs get bins of a whole width: any other width would draw ripples that are not there."""
    top = max(values.max(), 1.2 * limit) or 1.0
    if (values % 1).any():
        return np.linspace(0, top, 81)
    width = np.ceil(top / 80)
    return np.arange(-0.5, top + width, width)


def _levels(cost: CostEvidence, constraint: Constraint, confidence: float) -> list[tuple[str, float, str, str]]:
    return [
        ("mean", cost.cost_mean, BLUE, "-"),
        (f"{confidence:.0%} bound", cost.cost_upper or 0.0, BLUE, "--"),
        ("limit", constraint.limit, RED, "-"),
        ("stop limit", constraint.stop_limit, RED, ":"),
    ]
