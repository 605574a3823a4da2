"""The login of `goalstate serve`: a bearer token for programs, and a cookie for browsers.

A browser sends a host's cookies to every port of that host, so any other server on localhost would
receive ours. The pages therefore live under a path that only the token's holder can work out, and
the cookie is confined to that path.
"""

import hmac
import re
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from goalstate.errors import InputError
from goalstate.servers.web.failures import SAFE_HEADERS, Refusal

_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,}")  # the characters of RFC 6750
_BASE = re.compile(r"/s-[0-9a-f]{16}(?=/)|")  # ours or an earlier run's, or else none


class TokenLogin:
    def __init__(self, token: str, actor: str) -> None:
        if not _TOKEN.fullmatch(token):
            raise InputError("a token has 16 or more characters: ASCII letters, digits and ._~+/=-")
        self._token, self._actor = token, actor
        self._cookie = f"s-{self._derive('path')[:16]}"
        self._session = self._derive("session")

    def authenticate(self, request: Request) -> str:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _same(bearer, self._token):
            return self._actor
        if _same(request.cookies.get(self._cookie, ""), self._session):
            return self._actor
        message = "this needs the token that `goalstate serve` printed when it started"
        raise Refusal(401, "token_needed", message, **{"www-authenticate": "Bearer"})

    def around(self, app: ASGIApp) -> ASGIApp:
        """The app, with `?token=` on any of its addresses traded for the cookie."""

        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http":
                return await app(scope, receive, send)
            base = _BASE.findall(scope["path"])[0]
            request = Request(scope)
            if request.method == "GET" and _same(
                request.query_params.get("token", ""), self._token
            ):
                return await self._sign_in(request, base)(scope, receive, send)
            return await app({**scope, "root_path": base}, receive, send)

        return serve

    def _sign_in(self, request: Request, base: str) -> RedirectResponse:
        page = quote(request.scope["path"].removeprefix(base))
        query = urlencode([item for item in request.query_params.items() if item[0] != "token"])
        location = f"/{self._cookie}{page}?{query}".removesuffix("?")
        response = RedirectResponse(location, 303, SAFE_HEADERS)
        response.set_cookie(
            self._cookie,
            self._session,
            path=f"/{self._cookie}/",
            httponly=True,
            secure=request.url.scheme == "https",
        )
        return response

    def _derive(self, purpose: str) -> str:
        return hmac.new(self._token.encode(), purpose.encode(), "sha256").hexdigest()


def _same(given: str, secret: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, secret)
