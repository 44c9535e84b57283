"""Driving one notebook in JupyterLab."""

import re
import secrets
from pathlib import Path

import nbformat
from playwright.sync_api import expect

NOTEBOOK = "jupyterapp.shell.currentWidget"
# What sticks out of a card sideways, or hides a part of its content behind a scrollbar or an edge.
_CLIPPED = """card => {
  const edge = card.getBoundingClientRect();
  return [card, ...card.querySelectorAll("*")].filter(element => {
    const box = element.getBoundingClientRect(), style = getComputedStyle(element);
    if (box.width < 2 || style.visibility === "hidden") return false;
    if (element.closest("svg") || element.matches("input, textarea")) return false;
    const isCut = style.overflowX !== "visible" && element.scrollWidth > element.clientWidth + 1;
    return isCut || box.right > edge.right + 1 || box.left < edge.left - 1;
  }).map(element => `${element.className}: ${element.textContent.slice(0, 40)}`);
}"""


class Lab:
    """`page` is Playwright's. Cells are named by index, or by a piece of their source."""

    def __init__(self, server, page, screenshots):
        self.page = page
        self.console_errors = []
        self.outside_requests = []
        self._server = server
        self._screenshots = screenshots
        page.on("console", self._note_console)
        page.on("pageerror", lambda error: self._note_error(str(error)))
        page.on("request", self._note_request)

    def open(self, notebook, *, env=None):
        """Open a list of cell sources, or a copy of a file, on a new kernel with `env` added."""
        if isinstance(notebook, Path):
            document = nbformat.read(notebook, as_version=4)
        else:
            document = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, notebook)])
            document.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        self._sources = [cell.source for cell in document.cells]
        name = f"test-{secrets.token_hex(4)}"
        nbformat.write(document, self._server.notebooks / f"{name}.ipynb")
        self._server.set_kernel_env({key: str(value) for key, value in (env or {}).items()})
        self.page.goto(
            f"{self._server.url}lab/workspaces/{name}/tree/{name}.ipynb?token={self._server.token}"
        )
        self.page.wait_for_function(
            f"window.jupyterapp && {NOTEBOOK}?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        self.page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def cell(self, which):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(self._index(which))

    def output(self, which):
        return self.cell(which).locator(".jp-OutputArea").first

    def start(self, which):
        """Run a cell without waiting for it to end."""
        self._select(which)
        self.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")

    def wait(self, which, *, timeout=120):
        """Wait for a started cell to end, and fail if it raised."""
        prompt = self.cell(which).locator(".jp-InputPrompt")
        expect(prompt).to_have_text(re.compile(r"\[\d+\]"), timeout=timeout * 1000)
        self._fail_on_traceback()

    def run(self, *cells):
        """Run cells in turn, and fail if one raises."""
        for which in cells:
            self._select(which)
            self.command("notebook:run-cell")
            self._fail_on_traceback()

    def run_all(self):
        self.command("notebook:run-all-cells")
        self._fail_on_traceback()

    def clear(self, which):
        self._select(which)
        self.command("notebook:clear-cell-output")

    def command(self, name, **args):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }",
            [name, args],
        )

    def set_theme(self, theme):
        """`light` or `dark`."""
        name = f"JupyterLab {theme.title()}"
        self.command("apputils:change-theme", theme=name)
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", name)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def resize(self, width=1366, height=768, *, file_browser=True):
        """By default a laptop's screen, as JupyterLab opens on it."""
        self.page.set_viewport_size({"width": width, "height": height})
        self.page.evaluate(f"jupyterapp.shell.{'expand' if file_browser else 'collapse'}Left()")
        self.page.wait_for_function(
            f"Math.abs({NOTEBOOK}.node.getBoundingClientRect().right - innerWidth) < 60"
        )

    def out_of_view(self, card, *parts):
        """Scroll `card` to the top of the notebook. Returns the `parts` that are then not whole."""
        card.evaluate("card => card.scrollIntoView()")
        view = self.page.locator(".jp-NotebookPanel-notebook").bounding_box()
        top, bottom = view["y"] - 1, view["y"] + view["height"] + 1
        boxes = {part: part.bounding_box() for part in parts or [card]}
        return [
            (part, box)
            for part, box in boxes.items()
            if not (box and top <= box["y"] and box["y"] + box["height"] <= bottom)
        ]

    def clipped(self, card):
        """The elements of a widget that are cut off sideways."""
        return card.evaluate(_CLIPPED)

    def restart_kernel(self):
        self.page.evaluate(f"async () => {{ await {NOTEBOOK}.sessionContext.restartKernel() }}")

    def shut_down_kernel(self):
        self.page.evaluate(f"async () => {{ await {NOTEBOOK}.sessionContext.shutdown() }}")

    def start_kernel(self):
        change = f"{NOTEBOOK}.sessionContext.changeKernel({{name: 'python3'}})"
        self.page.evaluate(f"async () => {{ await {change} }}")

    def screenshot(self, name, *, of=None):
        """Save the page or a locator as `name`.png, and return the path."""
        path = self._screenshots / f"{name}.png"
        (of or self.page).screenshot(path=path)
        return path

    def _index(self, which):
        if isinstance(which, int):
            return which
        matches = [index for index, source in enumerate(self._sources) if which in source]
        assert len(matches) == 1, f"{which!r} is in cells {matches}, not in exactly one"
        return matches[0]

    def _select(self, which):
        self.page.evaluate(f"{NOTEBOOK}.content.activeCellIndex = {self._index(which)}")

    def _fail_on_traceback(self):
        errors = self.page.evaluate(
            f"""{NOTEBOOK}.model.toJSON().cells.flatMap(cell => cell.outputs ?? [])
                .filter(output => output.output_type === 'error')
                .map(output => output.traceback.join('\\n'))"""
        )
        assert not errors, "\n".join(errors)

    def _note_console(self, message):
        if message.type == "error":
            self._note_error(f"{message.text} ({message.location.get('url', '')})")

    def _note_error(self, text):
        if "[anywidget] Failed to initialize model" not in text:  # see _SLOW_TO_LOAD
            self.console_errors.append(text)

    def _note_request(self, request):
        if request.url.startswith("http") and not request.url.startswith(self._server.url):
            self.outside_requests.append(request.url)
