"""A sample's copy number along the genome."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rmo_dask.analysis.copy_number.genome import UNKNOWN_BUILD, Genome
from rmo_dask.analysis.copy_number.profile import Profile
from rmo_dask.report import style
from rmo_dask.runtime.errors import counted

_LIMIT = 1.25  # the same for every sample, so that plots compare; what lies beyond is at the edge
_CHANGED = 0.1  # the least level of a segment whose bins are coloured


def genome_plot(profile: Profile) -> Figure:
    """Bins as dots and segments as lines, with gains and losses in colour."""
    figure, axes = style.new_figure(10, 3.3)
    # Fixed margins halve the time of a plot that is drawn for every sample.
    figure.set_layout_engine(None)
    figure.subplots_adjust(left=0.065, right=0.99, bottom=0.16, top=0.9)
    offsets = _draw_chromosomes(axes, profile.genome)
    _draw_bins(axes, profile, offsets)
    segments = profile.segments
    at = offsets[segments["chromosome"]]
    levels = segments["log2_ratio"].clip(-_LIMIT, _LIMIT)
    axes.hlines(levels, at + segments["start"], at + segments["end"], style.INK, lw=1.6, zorder=3)
    axes.set(
        ylim=(-_LIMIT - 0.05, _LIMIT + 0.05), yticks=[-1, -0.5, 0, 0.5, 1], ylabel="log2 ratio"
    )
    style.set_title(axes, style.shown(profile.sample, 50))
    basis = f"{counted(len(profile.controls), 'control')}, noise {profile.noise:.2f}"
    figure.text(0.99, 0.92, basis, ha="right", color=style.INK, fontsize=style.FONT_SIZE)
    return figure


def _draw_chromosomes(axes: Axes, genome: Genome) -> np.ndarray:
    """Returns where each chromosome starts, by its number."""
    offsets, end = np.zeros(max(genome.lengths) + 1), 0
    across = axes.get_xaxis_transform()
    for number, length in sorted(genome.lengths.items()):
        offsets[number], end = end, end + length
        axes.text(
            end - length / 2,
            -0.03,
            str(number),
            transform=across,
            ha="center",
            va="top",
            color=style.INK,
            fontsize=style.FONT_SIZE - 1,
        )
    axes.vlines(offsets[offsets > 0], 0, 1, style.GREY, transform=across, lw=0.5, zorder=1)
    middles = [offsets[number] + at for number, at in genome.centromeres.items()]
    axes.vlines(middles, 0, 1, style.FAINT, "dashed", transform=across, lw=0.7, zorder=1)
    axes.axhline(0, color=style.GREY, lw=0.5, zorder=1)
    axes.set(xlim=(0, end), xticks=[])
    build = "" if genome.build == UNKNOWN_BUILD else f" ({genome.build})"
    axes.set_xlabel(f"Chromosome{build}", labelpad=18)
    return offsets


def _draw_bins(axes: Axes, profile: Profile, offsets: np.ndarray) -> None:
    present = ~np.isnan(profile.log2_ratio)
    chromosome, start, end = profile.bins.table().to_numpy()[present].T
    x = offsets[chromosome] + (start + end) / 2
    y = profile.log2_ratio[present].clip(-_LIMIT, _LIMIT)
    levels = profile.segments["log2_ratio"].to_numpy().repeat(profile.segments["bins"])
    colours = {
        style.GREY: abs(levels) < _CHANGED,
        style.CONTRAST: levels >= _CHANGED,
        style.ACCENT: levels <= -_CHANGED,
    }
    size = 1.6 if len(x) > 5000 else 2.6
    for colour, own in colours.items():
        axes.plot(x[own], y[own], "o", color=colour, ms=size, mew=0, alpha=0.7, rasterized=True)
