"""The app on a server of its own, behind a token."""

import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import uvicorn

from goalstate.errors import InputError
from goalstate.servers.web.app import create_app
from goalstate.servers.web.site import Site
from goalstate.servers.web.token_login import TokenLogin
from goalstate.store.store import Store

_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class _Server(uvicorn.Server):
    site: Site

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.site.closing = True  # or it would wait for every open stream
        await super().shutdown(sockets)


def serve(
    store: Store,
    address: tuple[str, int],
    token: str,
    actor: str,
    announce: Callable[[str], None],
    **options: Any,
) -> None:
    """Until interrupted. `announce` gets the link once it listens; `options` are the app's."""
    login = TokenLogin(token, actor)
    app = create_app(store, authenticate=login.authenticate, **options)
    # No access log: a sign-in's address holds the token.
    config = uvicorn.Config(login.around(app), access_log=False, log_level="error", ws="none")
    server = _Server(config)
    server.site = app.state.site
    host, port = address
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    with listener, suppress(KeyboardInterrupt):
        # Connections inherit it. Without it a response's second packet waits 40 ms for an ack.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host = _EVERYWHERE.get(host, host)
        host = f"[{host}]" if ":" in host else host
        announce(f"http://{host}:{listener.getsockname()[1]}/?{urlencode({'token': token})}")
        server.run([listener])
