"""Serves the files in static/. They hold no data, so they need no token."""

from importlib.resources import files

from fastapi import FastAPI, Response
from starlette.exceptions import HTTPException

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

# A second wall behind the scripts, which only ever write text: nothing inline runs, no string can become
# markup, and the token can be sent nowhere else.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def add_console(app: FastAPI) -> None:
    # A request only picks among these names; it never reaches the file system.
    assets = {
        file.name: (file.read_bytes(), media_type)
        for file in files("gateway.doors.console").joinpath("static").iterdir()
        if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    }

    @app.get("/console/{name}", include_in_schema=False)
    async def asset(name: str) -> Response:
        if name not in assets:
            raise HTTPException(404)
        content, media_type = assets[name]
        return Response(content, headers=_HEADERS, media_type=media_type)

    @app.get("/", include_in_schema=False)
    async def console() -> Response:
        return await asset("index.html")

    @app.get("/docs", include_in_schema=False)
    async def reference() -> Response:
        return await asset("reference.html")
