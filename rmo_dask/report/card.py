"""What a page says of a model: its version, validated performance and assumptions."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from markupsafe import Markup

from rmo_dask.cube.schema import ASSAYS
from rmo_dask.models.base import Model
from rmo_dask.report.pages import render
from rmo_dask.report.wording import with_interval

RATES = {
    "accuracy": "Top tissue right",
    "balanced_accuracy": "Mean over tissues",
    "call_rate": "Samples called",
    "precision": "Calls right",
}


def about_model(model: Model, name: str = "") -> Markup:
    """Sections of HTML."""
    card = model.card
    labels = (f"{label} ({size:,})" if size else label for label, size in card.classes.items())
    version = [fingerprint(model)]
    if card.store_version is not None:
        version.append(f"trained on version {card.store_version} of its store")
    facts = {
        "Name": name,
        "Method": f"{card.method}, on {len(model.features):,} {ASSAYS[card.assay].features}",
        "Version": ", ".join(version),
        "Tissues (training samples)" if any(card.classes.values()) else "Tissues": ", ".join(
            labels
        ),
    }
    shown = {key: text for key, text in facts.items() if text}
    return Markup(
        render("model.html", card=card, facts=shown, performance=_performance(card.validation))
    )


def fingerprint(model: Model) -> str:
    """Twelve hexadecimal digits that change with anything that the model learned."""
    card = model.card
    digest = hashlib.sha256(json.dumps([card.method, [*card.classes], card.threshold]).encode())
    for _, array in sorted(model.arrays().items()):
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()[:12]


def _performance(figures: Mapping[str, Any]) -> dict[str, str]:
    tested = {"Held-out samples": f"{figures['samples']:,.0f}"} if "samples" in figures else {}
    return tested | {
        title: with_interval(figures, name) for name, title in RATES.items() if name in figures
    }
