"""Sending requests to a service by clicks."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import ipywidgets

from kuberay_nb import InvalidSpec, Service
from kuberay_nb._api.protocols import prepare_requests
from kuberay_nb._core import arguments
from kuberay_nb._ray.serve import Call, RequestRun, build_calls
from kuberay_nb._views import requests as figures
from kuberay_nb._views.frames import requests_frame
from kuberay_nb._views.markup import Markup, caption, join
from kuberay_widgets._base import Component, Pane, form, title

if TYPE_CHECKING:
    import pandas as pd

_REQUESTS = 8
_MODES = {
    "Query parameter (GET)": "query",
    "JSON field (POST)": "field",
    "JSON body (POST)": "body",
}


class RequestPanel(Component):
    """Sends requests to a `Service`, some at a time, and shows latency, failures and replies.

    Each of `prompts` makes one request, unless `count` is given: they then repeat up to it.
    `send_as` is `query` or `field`, for a query parameter or a JSON field named `parameter`, or
    `body` if each prompt is a whole JSON body. `headers` never reach the browser. Nothing is sent
    before a click.

    Example:
        panel = kw.RequestPanel(service, path="/generate", prompts=["a lake", "a forest"])
        panel  # click Send; then, in the next cell:
        panel.results
    """

    def __init__(
        self,
        service: Service,
        *,
        path: str = "/",
        prompts: Iterable[str] = (),
        parameter: str = "prompt",
        send_as: str = "query",
        count: int | None = None,
        concurrency: int = 8,
        headers: dict[str, str] | None = None,
        timeout: float = 60,
    ) -> None:
        if not isinstance(service, Service):
            raise InvalidSpec(
                f"RequestPanel needs a Service, not {type(service).__name__}. Get one from "
                "k8s.launch(service_spec) or k8s.service(name)."
            )
        lines = _lines(prompts)
        build_calls(path, headers=headers, timeout=timeout)
        mode = arguments.choice(send_as, list(_MODES.values()), "send_as")
        self._count_is_set = count is not None
        count = (
            len(lines) or _REQUESTS if count is None else arguments.count(count, "count", least=1)
        )
        concurrency = arguments.count(concurrency, "concurrency", least=1)
        parameter = arguments.text(parameter, "parameter")
        super().__init__("krn-requests")
        self._service, self._options = service, {"headers": headers, "timeout": timeout}
        self._last_run: RequestRun | None = None
        self._state, self._prompts_left_out = "done", 0
        self._path = ipywidgets.Text(path, description="Path")
        self._mode = ipywidgets.Dropdown(options=_MODES, value=mode, description="Send each as")
        self._parameter = ipywidgets.Text(parameter, description="Named", disabled=mode == "body")
        self._prompts = ipywidgets.Textarea(
            "\n".join(lines), description="Prompts, one a line", rows=4
        )
        self._count = ipywidgets.IntText(count, description="Requests")
        self._concurrency = ipywidgets.IntText(concurrency, description="At a time")
        self._send_button = self._button("Send", "send the requests", self._start, "primary")
        self._stop_button = self._button("Stop", "stop the requests", self._stop)
        self._stop_button.disabled = True
        self._progress, self._measures, self._replies = Pane(), Pane(), Pane()
        self._lay_out()
        fields = self._path, self._mode, self._parameter, self._prompts, self._concurrency
        self._on_input(fields, "change the form", self._edited)
        self._on_input([self._count], "change the form", self._count_edited)

    @property
    def results(self) -> pd.DataFrame:
        """The last run so far, as `Service.request_many` returns it."""
        return requests_frame(self._last_run.outcomes if self._last_run else [])

    def close(self) -> None:
        """Stop sending, and remove the widget."""
        if self.comm is not None:
            self._stop()
        super().close()

    def __repr__(self) -> str:
        return f"<RequestPanel for {self._service.name}>"

    def _lay_out(self) -> None:
        self._fill(
            Pane(self._title()),
            form(self._path, self._mode, self._parameter),
            form(self._prompts),
            form(self._count, self._concurrency, self._send_button, self._stop_button),
            *(self._banner, self._progress, self._measures, self._replies),
        )

    def _title(self) -> Markup:
        return title(f"Requests to {self._service.name}")

    def _edited(self) -> None:
        self._banner.forget()
        self._parameter.disabled = self._mode.value == "body"
        if not self._count_is_set:
            with self._muted():
                self._count.value = len(self._typed()) or _REQUESTS

    def _count_edited(self) -> None:
        self._count_is_set = True
        self._banner.forget()

    def _typed(self) -> list[str]:
        return [line.strip() for line in self._prompts.value.split("\n") if line.strip()]

    def _calls(self) -> list[Call]:
        prompts = self._typed()
        mode, name = self._mode.value, self._parameter.value.strip()
        options: dict[str, Any] = {**self._options, "method": "GET" if mode == "query" else "POST"}
        if prompts and mode == "body":
            options["json"] = [_parsed(body, number) for number, body in enumerate(prompts, 1)]
        elif prompts and not name:
            raise InvalidSpec("Name the parameter that carries a prompt, such as prompt.")
        elif prompts:
            options["params" if mode == "query" else "json"] = [{name: text} for text in prompts]
        calls = build_calls(self._path.value, **options)
        return [call.labelled(text) for call, text in zip(calls, prompts, strict=False)] or calls

    def _start(self) -> None:
        if self._state == "sending":
            return
        count, concurrency = self._count.value, self._concurrency.value
        calls = self._calls()
        run = prepare_requests(self._service, calls, count=count, concurrency=concurrency)
        self._prompts_left_out = max(len(calls) - count, 0)
        self._last_run = run
        self._set_state("sending", run)
        # Not the click's own action, whose success would clear this one's error.
        self._in_background("reach the service", lambda: self._send_requests(run))

    def _send_requests(self, run: RequestRun) -> None:
        try:
            run.run(lambda: self._show(run))
        finally:
            self._set_state("done" if len(run.outcomes) == run.count else "stopped", run)

    def _stop(self) -> None:
        if self._last_run is not None:
            self._last_run.stop()

    def _set_state(self, state: str, run: RequestRun) -> None:
        self._state = state
        self._send_button.disabled = state == "sending"
        self._stop_button.disabled = state != "sending"
        self._show(run)

    def _show(self, run: RequestRun) -> None:
        outcomes = run.outcomes
        self._measures.show(figures.measures(outcomes))
        self._replies.show(figures.replies(outcomes))
        self._progress.show(
            figures.progress(outcomes, run.count, self._state, self._prompts_left_out)
        )

    def _static(self) -> Markup:
        if self._last_run is None:
            return join(self._title(), caption("Run this cell to send requests."))
        outcomes = self._last_run.outcomes
        return join(self._title(), figures.measures(outcomes), figures.replies(outcomes))


def _lines(prompts: object) -> list[str]:
    if isinstance(prompts, str):
        return [line for line in prompts.splitlines() if line.strip()]
    if not isinstance(prompts, Iterable):
        raise InvalidSpec(f"prompts must be a list of texts, not {type(prompts).__name__}.")
    lines = [arguments.text(prompt, "A prompt").strip() for prompt in prompts]
    if any("\n" in line for line in lines):
        raise InvalidSpec("The panel takes one prompt a line. Use request_many() for longer ones.")
    return lines


def _parsed(line: str, number: int) -> object:
    try:
        return json.loads(line)
    except ValueError as error:
        raise InvalidSpec(
            f'Prompt {number} is not JSON: {error}. Write it like {{"prompt": "a lake"}}.'
        ) from None
