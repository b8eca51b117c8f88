"""The JSON API."""

import json
import logging
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import anyio
from fastapi import APIRouter, File, Form, Query, Request, Response, UploadFile

from rmo_dask.runtime.errors import counted
from rmo_dask.web.answering import Question
from rmo_dask.web.example import SAMPLE
from rmo_dask.web.limits import Refusal
from rmo_dask.web.schemas import Answer, ModelInfo, Problem
from rmo_dask.web.shelf import Shelf
from rmo_dask.web.uploads import save, upload_folder
from rmo_dask.web.workers import Workers

log = logging.getLogger(__name__)

TSV = "text/tab-separated-values"
_MODEL = "The name of one of the server's models. The default is the first."
_FILES = (
    "Tables of methylation or miRNA, IDAT pairs, bedMethyl files, or archives of them. "
    "A sample sheet among them is applied. Repeat the field for each file."
)
_FORMAT = "With `tsv` the response is the table alone, and one bad file fails the request."
_FIELDS = ("files", "model", "genome", "reports", "format")
_GONE = 499


def _problems(reasons: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": text} for status, text in reasons.items()}


_UNKNOWN = _problems({422: "There is no such model."})
_REFUSALS = _problems(
    {
        413: "The upload is past a limit of size, samples or time.",
        422: "No file could be answered, or a field is wrong.",
        503: "The server is busy, or is downloading an annotation. Try again later.",
    }
)


def router(shelf: Shelf, workers: Workers) -> APIRouter:
    routes = APIRouter(prefix="/api")

    @routes.post(
        "/predict",
        summary="Predict the origin of the samples in some files",
        response_model=Answer,
        response_description="At least one sample was answered, perhaps with `no_call`.",
        responses={200: {"content": {TSV: {}}}, **_REFUSALS},
    )
    async def predict(
        request: Request,
        files: Annotated[list[UploadFile], File(description=_FILES)],
        model: Annotated[str | None, Form(description=_MODEL)] = None,
        genome: Annotated[
            Literal["hg38", "hg19"] | None, Form(description="The build of bedMethyl files.")
        ] = None,
        reports: Annotated[bool, Form(description="Add each sample's HTML report.")] = False,
        format: Annotated[Literal["json", "tsv"], Form(description=_FORMAT)] = "json",
    ) -> Response:
        start = time.perf_counter()
        await _check_fields(request)
        served = await shelf.get(model)
        with upload_folder() as folder:
            paths = await anyio.to_thread.run_sync(_saved, files, folder)
            question = Question(folder, paths, genome, reports)
            answer = await _while_connected(request, lambda: workers.ask(served, question))
        samples, seconds = len(answer["predictions"]), time.perf_counter() - start
        log.info("Answered %s with %s in %.2f s.", counted(samples, "sample"), served.name, seconds)
        if format == "json":
            body = json.dumps({"model": served.info.model_dump(), **answer})
            return Response(body, media_type="application/json")
        if answer["errors"]:
            raise Refusal(422, "\n".join(answer["errors"]))
        return _download(answer["tsv"], "predictions.tsv")

    @routes.get(
        "/models",
        summary="List the models",
        response_description="The models that the operator loaded, the default first.",
    )
    async def models() -> list[ModelInfo]:
        return [served.info for served in await shelf.all()]

    @routes.get(
        "/example",
        summary="Get an example file",
        response_class=Response,
        response_description="A table of one sample, simulated from the model itself.",
        responses={200: {"content": {TSV: {}}}, **_UNKNOWN},
    )
    async def example(model: Annotated[str | None, Query(description=_MODEL)] = None) -> Response:
        return _download((await shelf.get(model)).example, f"{SAMPLE}.tsv")

    return routes


async def _check_fields(request: Request) -> None:
    """A choice of model that was passed over would give another model's answer."""
    strays = [*request.query_params, *(key for key in await request.form() if key not in _FIELDS)]
    if strays:
        raise Refusal(
            422,
            f'"{strays[0][:60]}" is not understood here. '
            f"Send only these, as form fields: {', '.join(_FIELDS)}.",
        )


def _saved(files: list[UploadFile], folder: Path) -> list[Path]:
    return [save(upload.file, upload.filename or "", folder) for upload in files]


async def _while_connected(
    request: Request, work: Callable[[], Awaitable[dict[str, Any]]]
) -> dict[str, Any]:
    """Stop the work, and so remove the upload, as soon as its sender leaves."""
    failure: Exception = Refusal(_GONE, "The connection was closed.")

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(watch)
        try:
            return await work()
        except Exception as error:  # raised below, where no exception group wraps it
            failure = error
        finally:
            group.cancel_scope.cancel()
    raise failure


def _download(text: str, name: str) -> Response:
    saving = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(text.encode(errors="replace"), media_type=TSV, headers=saving)
