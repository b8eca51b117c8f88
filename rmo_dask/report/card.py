"""What a page says of a model: its version, validated performance and assumptions."""

from markupsafe import Markup

from rmo_dask.models.base import Model
from rmo_dask.models.summary import RATE_TITLES, identity
from rmo_dask.report.pages import render
from rmo_dask.report.wording import with_interval


def about_model(model: Model, name: str = "", level: int = 2) -> Markup:
    """Sections of HTML, under headings of `level`."""
    figures = model.card.validation
    tested = {"Held-out samples": f"{figures['samples']:,.0f}"} if "samples" in figures else {}
    rates = {
        title: with_interval(figures, rate)
        for rate, title in RATE_TITLES.items()
        if rate in figures
    }
    facts = ({"Name": name} if name else {}) | identity(model)
    return Markup(
        render("model.html", level=level, card=model.card, facts=facts, performance=tested | rates)
    )
