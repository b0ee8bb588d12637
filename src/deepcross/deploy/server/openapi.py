"""The OpenAPI description of a model's routes."""

from typing import Any
from urllib.parse import quote

from deepcross.data.roles import Role
from deepcross.deploy.server.options import Options
from deepcross.deploy.server.served import Contract, example

Schema = dict[str, Any]
_PROBABILITY = {"type": "number", "minimum": 0, "maximum": 1}
_ROW = {"$ref": "#/components/schemas/Row"}
_ERRORS = {
    "400": "The request cannot be scored. The message names the row, counted from 1, and the column.",
    "413": "The body or the number of rows is over its limit.",
}


def describe(name: str, contract: Contract, options: Options, needs_token: bool) -> Schema:
    rows = _array(_ROW) | {"maxItems": options.max_rows}
    row = {column: example(role) for column, role in contract.roles.items()}
    answer = _object({"probabilities": _array(_PROBABILITY)})
    if contract.several_classes:
        classes = _array({"type": "string", "enum": contract.classes})
        answer = _object({"probabilities": _array(_array(_PROBABILITY)), "classes": classes})
    predict = _object({"rows": rows}, context=_ROW) | {"examples": [{"rows": [row]}]}
    paths = {"/predict": _post("predict", "Score rows, in their order", predict, answer)}
    if not contract.several_classes:
        paths["/rank"] = _post(
            "rank",
            "Order candidates from the likeliest click down. Indices count from 0",
            _object({"candidates": rows}, context=_ROW, top={"type": "integer", "minimum": 1}),
            _object({"indices": _array({"type": "integer"}), "probabilities": _array(_PROBABILITY)}),
        )
    tensors, route = _array({"type": "object"}), f"/v2/models/{quote(name)}"
    paths |= {
        f"{route}/infer": _post(
            "infer",
            "Score tensors by the Open Inference Protocol",
            {"type": "object", "properties": {"inputs": tensors}, "required": ["inputs"]},
            {"type": "object", "properties": {"outputs": tensors}, "required": ["outputs"]},
        ),
        route: _get("metadata", "The model's version and its tensors"),
        "/v2/health/ready": _get("ready", "The model is loaded and warm", security=[]),
        "/metrics": _get("metrics", "Prometheus metrics"),
    }
    schemas = {
        "Row": {
            "type": "object",
            "description": "Each column must be in the context or in the rows. null is missing. Others are ignored.",
            "properties": {column: _cell(role) for column, role in contract.roles.items()},
        },
        "Error": _object({"error": {"type": "string"}}),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": f"deepcross: {name}", "version": contract.version},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if needs_token else [],
    }


def _cell(role: Role) -> Schema:
    schema: Schema = {"type": ["string", "number", "boolean", "null"], "description": role.kind}
    if role.kind == "number":
        schema["type"] = ["number", "string", "boolean", "null"]
    elif role.kind in ("tags", "vector"):
        schema["type"] = ["array", *schema["type"]]
        schema["items"] = {"type": ["number", "string", "null"]}
        content = f"{role.width} numbers" if role.kind == "vector" else "values"
        schema["description"] += f": a list of {content}, or a string of them separated by {role.delimiter!r}"
    return schema | {"examples": [example(role)]}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _object(required: Schema, **optional: Schema) -> Schema:
    return {"type": "object", "properties": required | optional, "required": [*required], "additionalProperties": False}


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _post(operation: str, summary: str, request: Schema, answer: Schema) -> Schema:
    error = _json({"$ref": "#/components/schemas/Error"})
    responses = {"200": {"description": "The scores.", **_json(answer)}}
    responses |= {status: {"description": text, **error} for status, text in _ERRORS.items()}
    body = {"required": True, **_json(request)}
    return {"post": {"operationId": operation, "summary": summary, "requestBody": body, "responses": responses}}


def _get(operation: str, summary: str, **more: Any) -> Schema:
    return {"get": {"operationId": operation, "summary": summary, "responses": {"200": {"description": "OK"}}, **more}}
