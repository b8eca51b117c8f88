"""What stands before the application: who may ask, how much they may send, and safe headers."""

import hmac
import ipaddress
import logging
import re
from dataclasses import dataclass

import anyio
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rmo_dask.web.answering import FAILED, fault_of
from rmo_dask.web.limits import Limits, Refusal, past_limit

log = logging.getLogger(__name__)

POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
    "img-src data:; base-uri 'none'; form-action 'none'"
)
PUBLIC = frozenset({"/", "/upload.js", "/docs", "/openapi.json", "/health"})
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "60"}}


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


@dataclass
class Guard:
    """ASGI middleware. It also turns every error into a response, so that none reaches a log."""

    app: ASGIApp
    token: str | None
    limits: Limits
    _uploads: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        upload = scope["method"] == "POST"
        try:
            self._admit(scope["path"], Headers(scope=scope), upload)
            self._uploads += upload
            try:
                return await self.app(scope, self._limited(receive), with_headers)
            finally:
                self._uploads -= upload
        except Refusal as error:
            refusal = error
        except Exception as error:
            log.warning("A request failed: %s.", fault_of(error))
            refusal = FAILED
        detail = {"detail": refusal.message.encode(errors="replace").decode()}
        response = JSONResponse(detail, refusal.status, _ADVICE.get(refusal.status))
        return await response(scope, receive, with_headers)

    def _admit(self, path: str, headers: Headers, upload: bool) -> None:
        if self.token is None and path != "/health":
            _check_local(headers, path)
        elif self.token is not None and path not in PUBLIC:
            # A browser never sends this header by itself, so no other site can borrow it.
            scheme, _, given = headers.get("authorization", "").partition(" ")
            right = hmac.compare_digest(given.strip().encode(), self.token.encode())
            if scheme.lower() != "bearer" or not right:
                raise Refusal(401, 'Send this server\'s token, as "Authorization: Bearer TOKEN".')
        if int(headers.get("content-length", 0)) > self.limits.sent_bytes:
            raise self._too_large()
        if upload and self._uploads >= self.limits.uploads:
            raise Refusal(503, "The server is busy with other uploads. Try again in a minute.")

    def _limited(self, receive: Receive) -> Receive:
        """Raises HTTPException, which alone passes through FastAPI's reading of a form."""
        size, arriving = 0, True

        async def limited() -> Message:
            nonlocal size, arriving
            try:
                with anyio.fail_after(self.limits.silence if arriving else None):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "The upload stopped arriving. Send it again.") from None
            size, arriving = size + len(message.get("body", b"")), message.get("more_body", False)
            if size > self.limits.sent_bytes:
                raise HTTPException(413, self._too_large().message)
            return message

        return limited

    def _too_large(self) -> Refusal:
        return past_limit(f"The upload is over {self.limits.megabytes:,} MB")


def _check_local(headers: Headers, path: str) -> None:
    """Another site's page can reach loopback through its visitor, by address or by its own name."""
    host = headers.get("host", "")
    if not is_loopback(re.sub(r":\d+$", "", host)):
        raise Refusal(
            403, "Without a token, this server answers only as localhost. Start it with RMO_TOKEN."
        )
    foreign = headers.get("origin", f"http://{host}").partition("://")[2] != host
    foreign |= headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if foreign and path not in PUBLIC:
        raise Refusal(403, "This server does not answer the pages of other sites.")
