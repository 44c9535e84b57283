"""Google's APIs on loopback: tokens, routes, paging and errors. Services add their own routes."""

import base64
import json
import re
import secrets
import threading
import time
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

PROJECT = "demo-project"
ACCOUNT = f"notebook@{PROJECT}.iam.gserviceaccount.com"
STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ALREADY_EXISTS",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


class Refusal(Exception):
    """An error as in google.aip.dev/193. Raise it in a route, or pass it to `fail`."""

    def __init__(self, code, message, *, status=None, reason=None, **metadata):
        self.code = code
        self.body = {"code": code, "message": message, "status": status or STATUSES[code]}
        if reason:
            info = {"reason": reason, "domain": "googleapis.com", "metadata": metadata}
            self.body["details"] = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", **info}]


def denied(permission):
    return Refusal(403, f'Required "{permission}" permission(s) for "projects/{PROJECT}".')


def disabled(service, consumer=PROJECT):
    message = f"The API has not been used in project {consumer} before or it is disabled."
    facts = {"service": service, "consumer": f"projects/{consumer}"}
    return Refusal(403, message, reason="SERVICE_DISABLED", **facts)


@dataclass
class Call:
    method: str
    path: str
    query: dict
    body: dict


class GoogleServer:
    def __init__(self):
        self.calls = []
        self.tokens = {}  # each token given out, and when it expires
        self.token_seconds = 3600
        self.revoked = False
        self.page_size = 2
        self.lock = threading.RLock()  # held while a route runs
        self._routes, self._failures, self._users = [], [], {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.google = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def route(self, method, pattern, handler):
        """`handler(call, **parts)` returns JSON. `{part}` matches one segment. The last wins."""
        expression = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/:]+)", pattern)
        self._routes.insert(0, (method, re.compile(expression), handler))

    def fail(self, method, pattern, refusal, *, times=1, after=False):
        """Refuse the next calls whose path holds `pattern`; with `after`, once the route ran."""
        self._failures += [(method, pattern, refusal, after)] * times

    def page(self, call, key, items):
        start = int(call.query.get("pageToken") or 0)
        end = start + self.page_size
        return {key: items[start:end], **({"nextPageToken": str(end)} if end < len(items) else {})}

    def accepts(self, token):
        return self.tokens.get(token, 0) > time.time()

    def environment(self, folder):
        """The variables that lead Google's clients here, and their key file in `folder`."""
        key = folder / "google-key.json"
        account = {"type": "service_account", "project_id": PROJECT, "client_email": ACCOUNT}
        key.write_text(
            json.dumps({**account, "private_key": _private_key(), "token_uri": f"{self.url}/token"})
        )
        return {
            "GOOGLE_APPLICATION_CREDENTIALS": str(key),
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_CONTAINER": f"{self.url}/",
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU": f"{self.url}/",
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{self.url}/compute/v1/",
        }

    def user_login(self, folder, email):
        """A file as `gcloud auth application-default login` writes. It does not name the user."""
        refresh_token = secrets.token_hex(8)
        self._users[refresh_token] = email
        file = folder / f"{refresh_token}.json"
        login = {"type": "authorized_user", "account": "", "client_id": "c", "client_secret": "s"}
        file.write_text(json.dumps({**login, "refresh_token": refresh_token}))
        return str(file)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _token(self, form):
        if self.revoked:
            return 400, {"error": "invalid_grant", "error_description": "Invalid JWT Signature."}
        token = f"ya29.{secrets.token_urlsafe(24)}"
        self.tokens[token] = time.time() + self.token_seconds
        reply = {"access_token": token, "expires_in": self.token_seconds}
        if email := self._users.get(form.get("refresh_token")):
            parts = [json.dumps(part).encode() for part in ({"alg": "RS256"}, {"email": email}, 0)]
            reply["id_token"] = b".".join(map(base64.urlsafe_b64encode, parts)).decode()
        return 200, reply

    def _answer(self, call, token):
        if not self.accepts(token):
            raise Refusal(401, "Request had invalid authentication credentials.")
        self.calls.append(call)
        for failure in self._failures:
            method, pattern, refusal, after = failure
            if method == call.method and re.search(pattern, call.path):
                self._failures.remove(failure)
                if after:
                    self._dispatch(call)
                raise refusal
        return self._dispatch(call)

    def _dispatch(self, call):
        for method, expression, handler in self._routes:
            if method == call.method and (match := expression.fullmatch(call.path)):
                return handler(call, **match.groupdict())
        raise Refusal(404, f"The requested URL {call.path} was not found on this server.")


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        google, url = self.server.google, urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        with google.lock:
            try:
                if url.path == "/token":
                    code, reply = google._token(dict(parse_qsl(sent.decode())))
                else:
                    query, body = dict(parse_qsl(url.query)), json.loads(sent or "{}")
                    call = Call(self.command, unquote(url.path), query, body)
                    code, reply = 200, google._answer(call, token)
            except Refusal as refusal:
                code, reply = refusal.code, {"error": refusal.body}
            encoded = json.dumps(reply).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *args):
        pass


@cache
def _private_key():
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()).decode()
