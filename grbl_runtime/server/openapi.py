"""The API's OpenAPI document, made from the classes that serve it."""

from functools import cache
from importlib.metadata import version

from pydantic.json_schema import models_json_schema

from grbl_runtime.server.operations import OPERATIONS, Body, Operation
from grbl_runtime.values import Json

_REF = "#/components/schemas/{model}"
_FAILURES = {
    "400": "The request is wrong.",
    "401": "The agent's token is missing or wrong.",
    "413": "The request is too large.",
    "503": "The ledger cannot be used, so the tool must not run. Try again.",
}


class Failure(Body):
    """Why a request was not served."""

    error: str


@cache
def document() -> dict[str, Json]:
    models: list[type[Body]] = [*OPERATIONS, *(operation.reply for operation in OPERATIONS), Failure]
    _, schemas = models_json_schema([(model, "validation") for model in models], ref_template=_REF)
    health = {
        "operationId": "health",
        "summary": "Whether the server can read its ledger.",
        "security": [],
        "responses": {"200": {"description": "It can."}, "503": _response("It cannot.", Failure)},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "grbl-runtime", "version": version("grbl-runtime")},
        "security": [{"agent": []}],
        "paths": {"/health": {"get": health}} | {each.path: {"post": _described(each)} for each in OPERATIONS},
        "components": {"schemas": schemas["$defs"], "securitySchemes": {"agent": {"type": "http", "scheme": "bearer"}}},
    }


def _described(operation: type[Operation]) -> dict[str, Json]:
    failures = {status: _response(meaning, Failure) for status, meaning in _FAILURES.items()}
    return {
        "operationId": operation.path.rpartition("/")[2],
        "summary": operation.__doc__,
        "parameters": [{"name": "traceparent", "in": "header", "schema": {"type": "string"}}],
        "requestBody": {"required": True, "content": _content(operation)},
        "responses": {"200": _response(str(operation.reply.__doc__), operation.reply), **failures},
    }


def _response(description: str, model: type[Body]) -> dict[str, Json]:
    return {"description": description, "content": _content(model)}


def _content(model: type[Body]) -> dict[str, Json]:
    return {"application/json": {"schema": {"$ref": _REF.format(model=model.__name__)}}}
