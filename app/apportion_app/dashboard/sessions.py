"""The session cookie, and the forms that it vouches for."""

import base64
import hashlib
import hmac
import os
import time
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from anyio import to_thread
from cryptography.fernet import Fernet, InvalidToken
from fastapi import Depends, Request, Response

from apportion_app.auth import Call, live_caller
from apportion_app.posted import read_body
from apportion_app.problems import Forbidden, Unauthenticated
from apportion_app.service import Service
from apportion_store.keys import Caller, Credential, end_session

HOME = "/dashboard"
COOKIE = "apportion_session"
LIFETIME_SECONDS = 12 * 3600
_ID_BYTES = 16


class BrowserSession:
    """The cookie holds its own id and a key's digest, encrypted. Before sign-in it only serves the form."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.service: Service = request.app.state.service
        self.cookie = request.cookies.get(COOKIE, "")
        self.caller: Caller | None = None

    @cached_property
    def _secret(self) -> bytes:
        # Ed25519 signatures are deterministic and this one is never shown, so every process and host
        # that has the signing key finds the same secret, with no other file to share.
        return hashlib.sha512(self.service.store.signer.sign(b"dashboard sessions")[1]).digest()

    @property
    def _cipher(self) -> Fernet:
        return Fernet(base64.urlsafe_b64encode(self._secret[:32]))

    @property
    def form_token(self) -> str:
        return hmac.new(self._secret[32:], self.cookie.encode(), "sha256").hexdigest()

    async def start(self, key_digest: bytes = b"") -> None:
        """In place of any session so far, which ends also for a copy of its cookie."""
        if (old := self._credential()) and old.session_id:
            await to_thread.run_sync(
                end_session, self.service.store, old.session_id, time.time() + LIFETIME_SECONDS
            )
        self.cookie = self._cipher.encrypt(os.urandom(_ID_BYTES) + key_digest).decode()

    def _credential(self) -> Credential | None:
        try:
            content = self._cipher.decrypt(self.cookie.encode(), LIFETIME_SECONDS)
        except InvalidToken:
            return None
        return Credential(content[_ID_BYTES:], content[:_ID_BYTES]) if content[_ID_BYTES:] else None

    def save(self, response: Response) -> Response:
        # Behind a proxy that ends TLS, only the browser's Origin tells the scheme.
        secure = self._request.headers.get("origin", str(self._request.base_url)).startswith("https:")
        response.set_cookie(COOKIE, self.cookie, LIFETIME_SECONDS, path=HOME, secure=secure, httponly=True)
        return response

    async def call(self, scope: str | None = None) -> Call:
        """The key is looked up on every request, so revoking it ends its sessions at once."""
        if not (credential := self._credential()):
            raise Unauthenticated("sign in")
        self.caller = await self.service.look_up(live_caller, credential)
        self._request.scope["key_id"] = self.caller.key_id
        if scope and scope not in self.caller.scopes:
            raise Forbidden(f"this key lacks the scope {scope}; sign in with one that has it")
        return Call(self._request, self.service, self.service.store, self.caller, credential)

    async def recognize(self) -> None:
        """So that a page that needs no sign-in does not look signed out."""
        with suppress(Unauthenticated):
            await self.call()

    @property
    def sent_from_here(self) -> bool:
        """Whether the browser says that one of our pages sent this. Over HTTP it only tells the origin."""
        headers = self._request.headers
        if site := headers.get("sec-fetch-site"):
            return site == "same-origin"
        return headers.get("origin") == f"{self._request.url.scheme}://{self._request.url.netloc}"

    @property
    def form_page(self) -> str | None:
        """The address of the page that posted this."""
        with suppress(ValueError):
            page = urlsplit(self._request.headers.get("referer", ""))
            if self._request.method == "POST" and self.sent_from_here and page.path.startswith(HOME):
                return page._replace(scheme="", netloc="").geturl()
        return None

    async def read_form(self, limit: int = 4096) -> dict[str, str]:
        """The posted fields, if they come from a page that this browser got from here."""
        form = fields_of(await read_body(self._request, limit))
        if not self.vouches_for(form.pop("token", "")):
            raise Forbidden("nothing was done, because the page was out of date or belongs to another site")
        return form

    def vouches_for(self, token: str) -> bool:
        # Another port of this host can plant a cookie, so the token alone is not enough.
        from_here = self._request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")
        return (
            bool(self.cookie) and from_here and hmac.compare_digest(token.encode(), self.form_token.encode())
        )


def fields_of(body: bytes) -> dict[str, str]:
    # Browsers send every line break as CRLF.
    return {name: value.replace("\r\n", "\n") for name, value in parse_qsl(body.decode(errors="replace"))}


def session_of(request: Request) -> BrowserSession:
    session: BrowserSession = request.scope.setdefault("dashboard_session", BrowserSession(request))
    return session


def signed_in(scope: str | None = None) -> Any:
    """For `call: Annotated[Call, signed_in("read")]`."""

    async def guard(request: Request) -> Call:
        return await session_of(request).call(scope)

    return Depends(guard)
