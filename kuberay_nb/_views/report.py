"""One HTML page that loads nothing, and a cluster's state as such a page."""

from __future__ import annotations

import time
from collections.abc import Mapping

from kuberay_nb._core.records import State
from kuberay_nb._views.markup import Content, caption, clock, join, scoped, section, stylesheet, tag
from kuberay_nb._views.panels import overview

GENERATOR = '<meta name="generator" content="kuberay-nb">'

# Outside Jupyter nothing defines its theme variables, so the page does, for dark.
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
{generator}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root {{ color-scheme: light dark; }}
@media (prefers-color-scheme: dark) {{
  :root {{ --jp-layout-color0: #111; --jp-ui-font-color0: #fff; }}
}}
body {{ max-width: 960px; margin: 32px auto; padding: 0 16px; }}
body {{ background: var(--jp-layout-color0, #fff); }}
body .krn-card {{ margin-top: 16px; }}
h1 {{ margin: 0; font-size: 24px; font-weight: 600; }}
pre {{ margin: 0; font-size: 12px; white-space: pre-wrap; overflow-wrap: anywhere; }}
</style>
{head}
</head>
<body>{body}</body>
</html>
"""


def report_html(state: State, *, title: str, logs: Mapping[str, str] | None = None) -> str:
    tails = [section(f"Log of {pod}", tag("pre", log)) for pod, log in (logs or {}).items()]
    card = tag("div.krn-card", tails) if tails else None
    return page_html(title, overview(state), card, as_of=state.time)


def page_html(title: str, *cards: Content, as_of: float | None = None) -> str:
    moment = clock(as_of or time.time(), "%Y-%m-%d %H:%M:%S %Z")
    return _PAGE.format(
        generator=GENERATOR,
        head=join(tag("title", title), stylesheet()),
        body=scoped(tag("h1", title), caption(f"Written by kuberay-nb, as of {moment}."), cards),
    )
