"""The web app and the HTTP API: `create_app`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from goalstate.servers.web.app import create_app as create_app
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that `goalstate report` does not pay for FastAPI.
        if name != "create_app":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from goalstate.errors import needs_extra

        with needs_extra("web"):
            from goalstate.servers.web.app import create_app
        return create_app
