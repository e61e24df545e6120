"""The description of the routes: OpenAPI's schema of an upload, and a page that needs no network, unlike Swagger UI."""

import re
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from pydantic import BaseModel

_FORM = "multipart/form-data"


def upload_schema(options: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads its own body. FastAPI would read it before it checks the token."""
    file = {"type": "string", "format": "binary", "description": "the recording, in any usual format"}
    fields = {"file": file} | options.model_json_schema()["properties"]
    form = {"type": "object", "required": ["file"], "properties": fields}
    content = {_FORM: {"schema": form}, "application/octet-stream": {"schema": file}}
    return {"requestBody": {"required": True, "content": content}}


def docs_page(openapi: dict[str, Any]) -> str:
    parts = [f"<p>{_prose(openapi['info']['description'])}</p>"]
    for path, methods in openapi["paths"].items():
        for method, route in methods.items():
            parts.append(f"<h2>{method.upper()} {escape(path)}</h2><p>{_prose(route['description'])}</p>")
            if body := route.get("requestBody"):
                fields = body["content"][_FORM]["schema"]["properties"]
                rows = (f"<dt>{escape(name)}<dd>{_prose(field['description'])}" for name, field in fields.items())
                parts.append(f"<dl>{''.join(rows)}</dl>")
    return Template(Path(__file__).with_name("docs.html").read_text("utf-8")).substitute(routes="\n".join(parts))


def _prose(text: str) -> str:
    return re.sub(r"`(.*?)`", r"<code>\1</code>", escape(text))
