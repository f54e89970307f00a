"""Who may use the page: the Host header, the password, and forms that came from the page itself."""

import hashlib
import hmac
import secrets
import time
from collections import deque
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.requests import Request

from hedgerow.core.quantities import DAY
from hedgerow.gateway.endpoints import is_loopback

COOKIE, SESSION_SECONDS = "hedgerow", 30 * DAY
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_GUESSES_EACH, _GUESSES_IN_ALL, _GUESS_SECONDS = 5, 30, 60


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


class Access:
    """`secret` is kept in the state file, so sessions outlast a restart, but not a new password."""

    def __init__(self, secret: str, password: str | None, host_names: Collection[str] = ()) -> None:
        self.needs_password, self._host_names = bool(password), {*map(str.lower, host_names)}
        self._key = hmac.digest(secret.encode(), (password or "").encode(), hashlib.sha256)
        self._password = self._sign("password", password or "")
        self._guesses: deque[tuple[float, str]] = deque()

    def _sign(self, purpose: str, text: str) -> str:
        message = f"{purpose} {text}".encode(errors="replace")
        return hmac.new(self._key, message, hashlib.sha256).hexdigest()

    def is_our_host(self, request: Request) -> bool:
        """Another name for this address is how a foreign site would read the page."""
        given = request.headers.get("host", "")
        try:
            parts = urlsplit(f"//{given}")
            host, _ = (parts.hostname or "").rstrip("."), parts.port
        except ValueError:
            return False
        if parts.netloc != given or "@" in given:
            return False
        reached = (request.scope.get("server") or [""])[0].removeprefix("::ffff:")
        return bool(host) and (is_loopback(host) or host == reached or host in self._host_names)

    def form_token(self, request: Request) -> str:
        return self._sign("form", request.cookies.get(COOKIE, "") * self.needs_password)

    def is_our_form(self, request: Request, token: str) -> bool:
        headers = request.headers
        own = [f"{scheme}://{headers.get('host')}" for scheme in ("http", "https")]
        return (
            headers.get("origin", own[0]) in own
            and headers.get("sec-fetch-site", "none") in ("same-origin", "none")
            and _same(token, self.form_token(request))
        )

    def is_signed_in(self, request: Request) -> bool:
        if not self.needs_password:
            return True
        session, _, signature = request.cookies.get(COOKIE, "").rpartition(".")
        is_ours = _same(signature, self._sign("session", session))
        return is_ours and time.time() < int(session.partition(".")[0])

    def must_wait(self, client: str) -> bool:
        while self._guesses and time.monotonic() - self._guesses[0][0] > _GUESS_SECONDS:
            self._guesses.popleft()
        own = sum(who == client for _, who in self._guesses)
        return own >= _GUESSES_EACH or len(self._guesses) >= _GUESSES_IN_ALL

    def sign_in(self, client: str, password: str) -> str | None:
        """The session's cookie, if the password is right."""
        if not _same(self._sign("password", password), self._password):
            self._guesses.append((time.monotonic(), client))
            return None
        session = f"{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(8)}"
        return f"{session}.{self._sign('session', session)}"
