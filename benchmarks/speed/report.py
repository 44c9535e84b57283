"""What a fit writes: the shipped efficiencies, the manual's tables and its plot."""

import math
from pathlib import Path

import numpy as np

from benchmarks.speed.runs import LEFT_OUT, rows

ROOT = Path(__file__).parents[2]
MEDIAN_TARGET, WORST_TARGET = 0.08, 0.30

_MEANINGS = {
    "matmul": "peak FLOP/s that the matrix units sustain",
    "fp8": "the time that fp8's doubled peak could save",
    "int8": "the same for int8",
    "hbm": "HBM's rate, for activations written and read between matmuls",
    "routing": "HBM's rate, for sorting tokens to their experts and back",
}
_COLOURS = {
    "v4": "#7f7f7f",
    "v5e": "#009e73",
    "v5p": "#0072b2",
    "v6e": "#d55e00",
    "tpu7x": "#cc79a7",
}
_SIDE, _LEFT, _TOP, _GAP = 340, 56, 34, 30
_TICKS = (1, 3, 10, 30, 100)
_LEAST, _MOST = 0.7, 200


def files(study):
    manual = ROOT / "docs" / "speed.md"
    text = manual.read_text(encoding="utf-8")
    for part in (efficiencies, accuracy, left_out):
        mark = f"<!-- {part.__name__} -->"
        before, _, after = text.split(mark)
        text = f"{before}{mark}\n{part(study)}\n{mark}{after}"
    return {
        ROOT / "kuberay_nb" / "_sizing" / "speed_fitted.py": _module(study),
        manual: text,
        ROOT / "docs" / "images" / "speed.svg": _plot(study),
    }


def efficiencies(study):
    folds = [study.fit(frozenset({family})) for family in set(study.families)]
    lines = [
        (f"`{name}`", _MEANINGS[name], f"{value:.2f}", f"{min(others):.2f} to {max(others):.2f}")
        for (name, value), *others in zip(study.fit()._asdict().items(), *folds, strict=True)
    ]
    return _table(("Efficiency", "The share of", "Fitted", "With a family left out"), lines)


def accuracy(study):
    held_out, inside = study.held_out() / study.published - 1, study.in_range()
    fitted = study.predict(study.fit()) / study.published - 1
    flat = np.array([run.flat_seconds for run in study.runs]) / study.published - 1

    def line(name, own):
        errors = [abs(error[own]) for error in (held_out, flat)]
        figures = (f"{measure(error):.1%}" for error in errors for measure in (np.median, max))
        return name, own.sum(), *figures, inside[own].sum()

    every = np.full(len(study.runs), True)
    lines = [
        *(line(family, study.families == family) for family in sorted(set(study.families))),
        line("**All**", every),
        line("All but MaxText dense", study.families != "MaxText dense"),
        line("All with no assumed input", np.array([not run.assumed for run in study.runs])),
    ]
    titles = ("Family", "Runs", "Median error", "Worst", "Flat 45%: median", "Worst", "In range")
    low, high = study.range()
    misses = [
        f"`{run.name}` ({error:+.0%})"
        for run, error in zip(study.runs, held_out, strict=True)
        if abs(error) > WORST_TARGET
    ]
    met = "met" if np.median(abs(held_out)) <= MEDIAN_TARGET else "**missed**"
    return (
        f"{_table(titles, lines)}\n\n"
        f"- The target of {MEDIAN_TARGET:.0%} at the median is {met}.\n"
        f"- The target of no error above {WORST_TARGET:.0%} is "
        + (f"**missed** by {len(misses)} runs: {', '.join(misses)}.\n" if misses else "met.\n")
        + f"- The range holds {inside.mean():.0%} of the published times, against a target of 80%. "
        f"The shipped range is {low} to {high} times the estimate.\n"
        f"- The shipped efficiencies have seen every family. Their median error on these same runs "
        f"is {np.median(abs(fitted)):.1%}."
    )


def left_out(study):
    serving = sum(row["task"] == "serve" for row in rows())
    lines = [
        (f"{serving} serving runs", "too few, and too unlike each other, to support a claim"),
        *((f"`{name}`", reason) for name, reason in LEFT_OUT.items()),
    ]
    return (
        f"Of {len(rows())} rows, {len(study.runs)} are fitted and scored. These are not:\n\n"
        + _table(("Left out", "Why"), lines)
    )


def _table(titles, lines):
    lines = [f"| {' | '.join(map(str, line))} |" for line in (titles, *lines)]
    return "\n".join([lines[0], "|---" * len(titles) + "|", *lines[1:]])


def _module(study):
    values = "".join(f"    {name}={value},\n" for name, value in study.fit()._asdict().items())
    return (
        '"""Written by `python -m benchmarks.speed`, from the published runs. Do not edit it."""\n'
        "\nfrom kuberay_nb._sizing.speed_plans import Efficiencies\n\n"
        f"FITTED = Efficiencies(\n{values})\n"
        "LOW, HIGH = {}, {}\n".format(*study.range())
    )


def _plot(study):
    """Predicted against published step times, beside the flat baseline's."""
    panels = {
        "kn.estimate, each family left out of its fit": study.held_out(),
        "A flat 45% of peak": [run.flat_seconds for run in study.runs],
    }
    width, height = _LEFT + 2 * (_SIDE + _GAP), _TOP + _SIDE + 72
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="sans-serif" font-size="12" text-anchor="middle">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="-{_TOP + _SIDE // 2}" y="16" transform="rotate(-90)">Predicted step (s)</text>',
    ]
    for number, (title, predicted) in enumerate(panels.items()):
        parts.append(f'<g transform="translate({_LEFT + number * (_SIDE + _GAP)} {_TOP})">')
        parts += [*_panel(study, title, predicted), "</g>"]
    keys = [*((f"● {name}", colour) for name, colour in _COLOURS.items()), ("Band: ±30%", "#555")]
    parts += [
        f'<text x="{240 + 70 * n}" y="{height - 10}" fill="{colour}">{key}</text>'
        for n, (key, colour) in enumerate(keys)
    ]
    return "\n".join([*parts, "</svg>\n"])


def _panel(study, title, predicted):
    def x(seconds):
        return round(_SIDE * math.log(seconds / _LEAST) / math.log(_MOST / _LEAST))

    def y(seconds):
        return _SIDE - x(seconds)

    above, below = x(_LEAST * (1 + WORST_TARGET)), x(_LEAST / (1 - WORST_TARGET))
    band = f"M0 {_SIDE}v-{above}L{_SIDE - above} 0H{_SIDE}v{below}L{below} {_SIDE}z"
    yield f'<text x="{_SIDE // 2}" y="-12" font-weight="bold">{title}</text>'
    yield f'<text x="{_SIDE // 2}" y="{_SIDE + 36}">Published step (s)</text>'
    yield f'<path d="{band}" fill="#eee"/>'
    yield f'<path d="M0 {_SIDE}L{_SIDE} 0V{_SIDE}H0V0H{_SIDE}" fill="none" stroke="#999"/>'
    for tick in _TICKS:
        yield f'<text x="{x(tick)}" y="{_SIDE + 16}">{tick}</text>'
        yield f'<text x="-4" y="{y(tick) + 4}" text-anchor="end">{tick}</text>'
    for run, seconds in zip(study.runs, predicted, strict=True):
        yield (
            f'<circle cx="{x(run.seconds)}" cy="{y(seconds)}" r="3.5" fill-opacity="0.7" '
            f'fill="{_COLOURS[run.tpu.generation]}"><title>{run.name}</title></circle>'
        )
