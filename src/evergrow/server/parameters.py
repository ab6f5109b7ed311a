"""Refusing parameters that a route does not take. FastAPI would ignore them, so a typo would go unnoticed."""

from collections.abc import Collection, Iterable

from fastapi import HTTPException, Request
from fastapi.params import Form
from pydantic import BaseModel

from evergrow.errors import first_few


async def refuse_unknown_query(request: Request) -> None:
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    _refuse("query parameter", request.query_params, known)


async def refuse_unknown_fields(request: Request) -> None:
    """FastAPI has parsed the body already, and the request has kept the result."""
    fields = request.scope["route"].dependant.body_params
    if not fields:
        return
    known = [field.alias for field in fields]
    if isinstance(fields[0].field_info, Form):
        _refuse("form field", await request.form(), known)
        return
    whole_body = fields[0].field_info.annotation
    if isinstance(whole_body, type) and issubclass(whole_body, BaseModel):
        known = list(whole_body.model_fields)
    if await request.body():
        try:
            body = await request.json()
        except ValueError:
            body = None
        if not isinstance(body, dict) or "json" not in request.headers.get("content-type", ""):
            raise HTTPException(422, "The body must be a JSON object, sent as application/json.")
        _refuse("field", body, known)


def _refuse(kind: str, given: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name[:100] for name in given if name not in known]:
        takes = f"It takes {first_few(list(known), 20)}." if known else "It takes none."
        raise HTTPException(422, f"This route has no {kind} {first_few(unknown)}. {takes}")
