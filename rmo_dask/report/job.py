"""The page of a job's run: what each step did, and what it found."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rmo_dask.report.chapters import Made, Output, chapter
from rmo_dask.report.pages import REPORT, render, sentence, write_page
from rmo_dask.report.wording import BLANK, cell
from rmo_dask.runtime.errors import SetupError, counted
from rmo_dask.runtime.locations import redact

_STATES = {  # status: its words, its class in the stylesheet
    "done": ("done", "good"),
    "ran": ("ran", "good"),
    "skipped": ("up to date", ""),
    "waiting": ("not run", "doubt"),
    "running": ("running", "doubt"),
    "interrupted": ("interrupted", "bad"),
    "failed": ("failed", "bad"),
}
_RESULTS = {"new": "Samples added", "known": "Already stored", "total": "Now in the store"}


def write_job_report(record: Mapping[str, Any], folder: Path) -> None:
    """Write report.html from a run's record and the outputs that it names."""
    cluster = record["cluster"]
    sizes = [counted(cluster[f"{n}s"], n) for n in ("worker", "thread") if cluster.get(f"{n}s")]
    html = render(
        "job.html",
        title=record["title"] or Path(record["job"]).name,
        state=_STATES[record["status"]],
        overview={
            "Job file": Path(record["job"]).name,
            "Started": record["started"].replace("T", " ").replace("+00:00", " UTC"),
            "Took": _duration(record["seconds"]),
            "Cluster": ", ".join([cluster["kind"], *sizes]),
        },
        steps=[_step(step, record.get("folder", str(folder))) for step in record["steps"]],
        versions=record["versions"],
    )
    write_page(folder / REPORT, html)


def _step(step: Mapping[str, Any], page_folder: str) -> dict[str, Any]:
    result = step["result"] if isinstance(step["result"], Mapping) else {}
    outputs = {
        name: Output(held["location"], held["files"]) for name, held in step["outputs"].items()
    }
    warnings, body = list(dict.fromkeys(step["warnings"])), ""
    if outputs:
        try:
            body = chapter(step["run"], Made(outputs, result, page_folder))
        except (OSError, KeyError, ValueError, SetupError) as error:  # changed since the step
            warnings.append(f"Its outputs could not be shown: {redact(str(error))}")
    stores = {f"version of {place}": number for place, number in step["store_versions"].items()}
    return {
        **step,
        "state": _STATES[step["status"]],
        "took": BLANK if step["status"] == "skipped" else _duration(step["seconds"]),
        "reason": sentence(f"because {step['reason']}") if step["reason"] else "",
        "warnings": warnings,
        "body": body,
        "result": {} if str(body).strip() else _headed(_facts(result)),
        "settings": _facts({**step["arguments"], **stores}),
    }


def _headed(facts: Mapping[str, str]) -> dict[str, str]:
    return {_RESULTS.get(key, sentence(key.replace("_", " "))): text for key, text in facts.items()}


def _facts(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: text for name, value in values.items() if (text := _text(value))}


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} = {text}" for name, text in _facts(value).items())
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return "" if value is None else f"{value:g}" if isinstance(value, float) else cell(value)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return BLANK
    if seconds < 90:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
