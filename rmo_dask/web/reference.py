"""An OpenAPI document, as the rows of the page at /docs."""

from collections.abc import Mapping
from typing import Any

Schema = Mapping[str, Any]


def reference(document: Schema) -> dict[str, Any]:
    schemas = document["components"]["schemas"]
    operations = [
        {
            "title": f"{method.upper()} {path}",
            "summary": operation["summary"],
            "fields": _inputs(operation, schemas),
            "responses": [
                (status, _body(response), response["description"])
                for status, response in sorted(operation["responses"].items())
            ],
        }
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    objects = [
        (name, schema.get("description", ""), _fields(schema))
        for name, schema in schemas.items()
        if not name.startswith("Body_")
    ]
    return {"operations": operations, "objects": objects}


def _inputs(operation: Schema, schemas: Schema) -> list[tuple[str, str, str]]:
    rows = [
        (field["name"], _kind(field["schema"]), field["description"])
        for field in operation.get("parameters", [])
    ]
    for form in operation.get("requestBody", {}).get("content", {}).values():
        rows += _fields(schemas[_kind(form["schema"])])
    return rows


def _fields(schema: Schema) -> list[tuple[str, str, str]]:
    return [(name, _kind(one), one["description"]) for name, one in schema["properties"].items()]


def _body(response: Schema) -> str:
    bodies = response["content"].values()
    return " or ".join(_kind(body["schema"]) if "schema" in body else "TSV" for body in bodies)


def _kind(schema: Schema) -> str:
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "anyOf" in schema:
        return " or ".join(map(_kind, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(schema["enum"])
    if "items" in schema:
        return f"list of {_kind(schema['items'])}"
    return "file" if "contentMediaType" in schema or "format" in schema else schema["type"]
