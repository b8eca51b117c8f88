"""The plots that set a validation beside its samples: an embedding, and survival by call."""

import logging
import textwrap

import xarray as xr
from matplotlib.figure import Figure

from rmo_dask.analysis.validation.result import SCORED, Validation
from rmo_dask.report.style import FONT_SIZE, INK, Palette
from rmo_dask.runtime.errors import InputError

log = logging.getLogger(__name__)

MOST_EMBEDDED = 1_000
_MOST_CURVES = 10  # on one pair of axes


def figures(
    result: Validation, cube: xr.Dataset, palette: Palette | None = None
) -> dict[str, Figure]:
    """The plots that the cube allows, by the name of their files."""
    plotters = {"embedding": plot_samples}
    if "os_days" in cube.coords and cube["os_days"].notnull().any():
        plotters["survival"] = plot_survival
    plots = {}
    for name, plot in plotters.items():
        try:
            plots[name] = plot(result, cube, palette)
        except InputError as error:
            log.info("The report has no %s plot: %s", name, error)
    return plots


def plot_samples(result: Validation, cube: xr.Dataset, palette: Palette | None = None) -> Figure:
    """t-SNE of the tested samples, or of a random `MOST_EMBEDDED`, with disagreements marked."""
    from rmo_dask.analysis.embedding.api import embed
    from rmo_dask.report.embedding import plot_embedding

    tested = result.predictions["sample"].drop_duplicates()
    drawn = tested.sample(min(len(tested), MOST_EMBEDDED), random_state=0)
    some = cube.isel(sample=cube.get_index("sample").isin(drawn))
    scored = result.predictions[result.predictions["status"] == SCORED]
    layout = embed(some, predictions=scored if scored["sample"].isin(drawn).any() else None)
    return plot_embedding(layout, palette=palette)


def plot_survival(result: Validation, cube: xr.Dataset, palette: Palette | None = None) -> Figure:
    """Kaplan-Meier curves by the first method's held-out calls."""
    from rmo_dask.analysis.survival.api import survival
    from rmo_dask.report.survival import plot_curves, plot_groups

    first = result.predictions[result.predictions["method"] == result.summary["method"].iloc[0]]
    if first["call"].nunique() < 2:
        raise InputError("Every sample got the same answer, so there are no groups to compare.")
    tested = cube.sel(sample=first["sample"].to_numpy())
    called = tested.assign_coords(call=("sample", first["call"].to_numpy()))
    found = survival(called, by="call", cox=False)
    figure = (plot_curves if len(found.groups) <= _MOST_CURVES else plot_groups)(found, palette)
    if found.warnings:
        caveats = textwrap.fill(" ".join(found.warnings), 120)
        figure.suptitle(caveats, x=0.01, ha="left", size=FONT_SIZE - 1, color=INK)
    return figure
