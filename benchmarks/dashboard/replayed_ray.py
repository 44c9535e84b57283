"""Stands in for a fleet's Ray: one real host's answers, for every Pod, from another process."""

import contextlib
import http.server
import json
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

_SPILLED, _NOW, _CPU = "spilled so far", "time so far", "CPU in use"
_BYTES_PER_SECOND = 10**7


def replicated(summary, pods):
    (host,) = summary["data"]["summary"]
    nodes = []
    for index, name in enumerate(pods):
        stats = {**host["raylet"]["storeStats"], "spilledBytesTotal": _SPILLED}
        raylet = {"nodeId": f"{index:056x}", "instanceId": name, "storeStats": stats}
        nodes.append({**host, "now": _NOW, "cpu": _CPU, "raylet": {**host["raylet"], **raylet}})
    return json.dumps({**summary, "data": {**summary["data"], "summary": nodes}}).encode()


def spilling(summary, seconds):
    summary = summary.replace(b'"%s"' % _NOW.encode(), b"%f" % time.time())
    summary = summary.replace(b'"%s"' % _CPU.encode(), b"%.1f" % (seconds * 7.3 % 100))
    return summary.replace(_SPILLED.encode(), b"%d" % (2**30 + seconds * _BYTES_PER_SECOND))


@contextlib.contextmanager
def serving(bench, fleet):
    """Yields the URL. The hosts' spill grows, their CPU use moves, and no Pod changes."""
    folder = bench.folder / fleet.namespace
    folder.mkdir(exist_ok=True)
    (folder / "summary").write_bytes(replicated(bench.ray.summary, fleet.pods))
    (folder / "jobs").write_text(json.dumps(bench.ray.jobs))
    (folder / "metrics").write_bytes(bench.ray.scrape)
    with subprocess.Popen([sys.executable, __file__, folder], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


class Redirect:
    """Sends a cluster's requests for Ray to `url`, and counts the rounds of polling."""

    def __init__(self, cluster, url):
        self._url, self._rounds, self._began = url, 0, threading.Condition()
        self._direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        cluster._monitor.ray.request, cluster._monitor.ray.scrape = self._request, self._scrape

    def wait(self, rounds):
        """Returns as the last of that many more rounds begins."""
        with self._began:
            goal = self._rounds + rounds
            assert self._began.wait_for(lambda: self._rounds >= goal, 90 * rounds)

    def _request(self, method, path, **_):
        if "view=summary" in path:
            with self._began:
                self._rounds += 1
                self._began.notify_all()
        return self._get(path)

    def _scrape(self, pod, **_):
        return self._get("/metrics")

    def _get(self, path):
        with self._direct.open(self._url + path) as response:
            return response.read()


def _serve(folder):
    summary = (folder / "summary").read_bytes()
    fixed = {"/metrics": folder / "metrics", "/api/jobs/": folder / "jobs"}
    fixed = {path: file.read_bytes() for path, file in fixed.items()}
    started = time.monotonic()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = fixed.get(self.path) or spilling(summary, time.monotonic() - started)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    http.server.ThreadingHTTPServer.request_queue_size = 64
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        print(server.server_port, flush=True)
        server.serve_forever()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
