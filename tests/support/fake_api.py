"""A scripted HTTP server on loopback, for answers that the sandbox's API server cannot give."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml


def status(code, message):
    return code, {"kind": "Status", "status": "Failure", "code": code, "message": message}


def write_kubeconfig(path, cluster, user, *, namespace="default"):
    context = {"cluster": "c", "user": "u", "namespace": namespace}
    document = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": context}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    }
    path.write_text(yaml.safe_dump(document))
    return path


@contextlib.contextmanager
def fake_api(answer, *, tls=None):
    """Yields its URL. `answer(request)` returns a status code, bytes or JSON, and any headers."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            code, body, *headers = answer(self)
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(code)
            self.send_header("Content-Length", str(len(data)))
            for header in ("Retry-After", "0"), *headers:
                self.send_header(*header)
            with contextlib.suppress(ConnectionError):  # a client that is closed hangs up
                self.end_headers()
                self.wfile.write(data)

        do_POST = do_PUT = do_DELETE = do_GET

        def log_message(self, *args):
            pass

    with listening(Handler, tls) as address:
        yield f"{'https' if tls else 'http'}://{address}"


@contextlib.contextmanager
def listening(handler, tls=None):
    """Serve on a free port of loopback, and yield its address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
