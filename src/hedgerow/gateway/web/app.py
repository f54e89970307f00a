"""The Starlette application: every request passes the same checks, and opens the state afresh."""

import secrets
import sqlite3
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

import jinja2
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from hedgerow.core.errors import InputError
from hedgerow.core.progress import printable
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.web.access import COOKIE, HEADERS, SESSION_SECONDS, Access
from hedgerow.gateway.web.actions import ACTIONS
from hedgerow.gateway.web.pages import PAGES, Visit
from hedgerow.gateway.words import stories, terms
from hedgerow.incidents.alerts import SEVERITIES
from hedgerow.version import __version__

_HERE = Path(__file__).parent
_FILES = {"/style.css": "text/css", "/icon.svg": "image/svg+xml"}
_MAX_FORM_BYTES = 8_192


def _visible(value: object) -> object:
    """Control characters, such as one that reverses the text after it, are spelt out."""
    return "\n".join(map(printable, value.split("\n"))) if type(value) is str else value


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"terms": terms, "stories": stories}
    environment.globals |= {"severities": SEVERITIES, "version": __version__}
    for name in environment.list_templates():  # now, and not while someone waits
        environment.get_template(name)
    return environment


async def _form(request: Request) -> dict[str, str]:
    body = b""
    try:
        async for chunk in request.stream():
            if len(body := body + chunk) > _MAX_FORM_BYTES:
                raise HTTPException(413, "That is too long.")
    except ClientDisconnect:
        raise HTTPException(400, "The form was cut short.") from None
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


class _Site:
    """Pages are made on the event loop, one at a time, which bounds the memory that they take."""

    def __init__(self, path: Path, access: Access) -> None:
        self._path, self._access, self._templates = path, access, _templates()

    def _render(self, request: Request, name: str, code: int = 200, **values: Any) -> Response:
        page = self._templates.get_template(f"{name}.html").render(
            token=self._access.form_token(request),
            can_sign_out=self._access.needs_password and self._access.is_signed_in(request),
            asked=request.query_params,
            **values,
        )
        return HTMLResponse(page, code)

    def _sign_in(self, request: Request, form: dict[str, str]) -> Response:
        client = request.client.host if request.client else ""
        if self._access.must_wait(client):
            return self._render(request, "login", 429, trouble="Too many tries. Wait a minute.")
        if not (session := self._access.sign_in(client, form.get("password", ""))):
            return self._render(request, "login", 401, trouble="That is not the password.")
        # To the page that was asked for, whose path is one of our own.
        query = urlencode(dict(request.query_params))
        response = RedirectResponse(request.url.path + f"?{query}" * bool(query), 303)
        is_secure = request.headers.get("origin", request.url.scheme).startswith("https")
        response.set_cookie(COOKIE, session, SESSION_SECONDS, secure=is_secure, httponly=True)
        return response

    async def _answer(self, request: Request, route: str) -> Response:
        if route in _FILES:
            return Response((_HERE / "static" / route[1:]).read_bytes(), media_type=_FILES[route])
        if route not in PAGES:
            raise HTTPException(404, "There is no such page.")
        form = await _form(request) if request.method == "POST" else None
        if form is not None and not self._access.is_our_form(request, form.get("token", "")):
            raise HTTPException(403, "That form did not come from this page, or is out of date.")
        if not self._access.is_signed_in(request):
            if form and "password" in form:
                return self._sign_in(request, form)
            return self._render(request, "login", 401, trouble="")
        if form is None:
            with StateFile(self._path, "read") as state:
                visit = Visit(state, {**request.query_params, **request.path_params})
                name, values = PAGES[route](visit)
                values |= {"page": visit.page, "is_demo": state.db.fact("is_demo", False)}
                return self._render(request, name, directory=visit.directory, **values)
        if "sign_out" in form:
            (response := RedirectResponse("/", 303)).delete_cookie(COOKIE)
            return response
        if route not in ACTIONS:
            raise HTTPException(405, "This page has no form.")
        with StateFile(self._path, "decide") as state:
            return RedirectResponse(ACTIONS[route](Visit(state, form | request.path_params)), 303)

    def route(self, path: str) -> Route:
        async def endpoint(request: Request) -> Response:
            response: Response
            try:
                if self._access.is_our_host(request):
                    response = await self._answer(request, path)
                else:
                    refusal = "This host name is not allowed; see --host-name of `hedgerow serve`."
                    response = PlainTextResponse(refusal, 400)
            except HTTPException as error:
                response = self._render(request, "error", error.status_code, message=error.detail)
            except InputError as error:
                response = self._render(request, "error", 400, message=str(error))
            except sqlite3.Error as error:
                message = f"The state file cannot be used now ({error}). Nothing was changed."
                response = self._render(request, "error", 503, message=message)
            response.headers.update(HEADERS)
            return response

        return Route(path, endpoint, methods=["GET", "POST"])


def create_app(
    path: Path, password: str | None = None, host_names: Collection[str] = ()
) -> Starlette:
    with StateFile(path, "decide") as state, state.db.transaction():
        if not (secret := state.db.fact("secret")):
            state.db.set_fact("secret", secret := secrets.token_hex(32))
    site = _Site(path, Access(secret, password, host_names))
    return Starlette(routes=[site.route(one) for one in (*PAGES, *_FILES, "/{other:path}")])
