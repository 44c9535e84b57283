// What the pointer does in a dashboard. An HTML widget reports no clicks, and figures are replaced
// whole, so the document listens. Charts are drawn by kuberay_nb/_views/chart_svg.py.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const LEAST_DRAG = 0.02;
const REACH_PIXELS = 4;

window.krnPointer?.abort();
const { signal } = (window.krnPointer = new AbortController());
const listen = (type, handle) => document.addEventListener(type, handle, { signal, capture: true });
const within = (event, selector) => event.target.closest?.(`.krn-dashboard :is(${selector})`);
const make = (name, options) => Object.assign(document.createElement(name), options);
let drag, tip;

// A hidden text box carries the click to the kernel. Names travel as data, never as script.
function report(hit) {
  const box = hit.closest(".krn-dashboard").querySelector(".krn-relay input");
  box.value = JSON.stringify({ ...hit.dataset, at: Date.now() });
  box.dispatchEvent(new Event("change", { bubbles: true }));
}

// The times that a figure's charts were drawn for, and those that are in view.
function spanOf(figure) {
  const { start, end, utcOffset } = figure.querySelector(".krn-series")?.dataset ?? {};
  const [from, to] = figure.krnZoom ?? [+start, +end];
  const [first, last] = to - from < 86400 ? [11, 19] : [5, 16];
  const at = (share) => from + share * (to - from);
  const clock = (share) =>
    new Date(Math.round(at(share) + +utcOffset) * 1000).toISOString().slice(first, last).replace("T", " ");
  return { start: +start, end: +end, from, to, at, clock };
}

// Zooming stretches the pictures behind their frames, so it needs no kernel.
function zoom(figure, times) {
  const stretch = () => {
    const { start, end, from, to, clock } = spanOf(figure);
    if (Number.isNaN(start)) return;
    figure.style.setProperty("--krn-left", (start - from) / (to - from));
    figure.style.setProperty("--krn-width", (end - start) / (to - from));
    figure.querySelectorAll(".krn-x span").forEach((label, n) => (label.textContent = clock((n % 3) / 2)));
  };
  figure.krnZoom = times;
  figure.toggleAttribute("data-zoomed", Boolean(times));
  figure.krnRedraws?.disconnect();
  stretch();
  figure.krnRedraws = new MutationObserver(stretch);
  if (times) figure.krnRedraws.observe(figure.querySelector(".widget-html-content"), { childList: true });
  else for (const name of ["--krn-left", "--krn-width"]) figure.style.removeProperty(name);
}

// A path's reading nearest to a column, or undefined in a gap.
function heightAt(path, column, reach) {
  const points = path.getAttribute("d").split("M").slice(1)
    .map((stroke) => stroke.split("h")[0].split(" ").map((point) => point.split(",").map(Number)))
    .filter((stroke) => stroke[0][0] - reach <= column && column <= stroke.at(-1)[0] + reach)
    .flat();
  return points.sort(([a], [b]) => Math.abs(a - column) - Math.abs(b - column))[0]?.[1];
}

function amount(height, { unit, suffix }) {
  if (height === undefined) return "no reading";
  if (!unit) return height + suffix;
  const power = Math.floor(Math.log2(Math.max(height * unit, 1)) / 10);
  return `${+((height * unit) / 1024 ** power).toPrecision(3)} ${UNITS[power]}${suffix}`;
}

// A line of the tip for each Pod, event or job at `x`.
function* readings(plot, x) {
  for (const title of plot.querySelectorAll("title")) {
    const shape = title.parentNode;
    if (shape.matches("path")) {
      const picture = shape.ownerSVGElement, { left, width } = picture.getBoundingClientRect();
      const perPixel = picture.viewBox.baseVal.width / width;
      const height = heightAt(shape, (x - left) * perPixel, Math.max(REACH_PIXELS * perPixel, 0.5));
      const line = make("div", { textContent: `${title.textContent}: ${amount(height, plot.dataset)}` });
      line.style.borderColor = shape.getAttribute("stroke");
      yield line;
    } else {
      const { left, right } = (shape.querySelector("rect") ?? shape).getBoundingClientRect();
      if (left - REACH_PIXELS <= x && x <= right + REACH_PIXELS) yield make("div", { textContent: title.textContent });
    }
  }
}

function shareOf({ left, width }, { clientX }) {
  return Math.min(Math.max((clientX - left) / width, 0), 1);
}

// Marks a time, or the times being dragged over, on all of a figure's charts.
function mark(figure, ...shares) {
  figure.style.setProperty("--krn-from", Math.min(...shares));
  figure.style.setProperty("--krn-to", Math.max(...shares));
}

// On the press, because a figure may be replaced before the button comes up again.
listen("mousedown", (event) => {
  const hit = within(event, "[data-inspect], [data-filter], [data-open-job], .krn-plot");
  if (!hit || event.button) return;
  event.preventDefault();
  if (!hit.matches(".krn-plot")) return report(hit);
  const [figure, box] = [hit.closest(".krn-figure"), hit.getBoundingClientRect()];
  if (event.detail === 2) zoom(figure);
  else drag = { figure, box, began: shareOf(box, event) };
});

listen("mousemove", (event) => {
  tip?.remove();
  if (drag) return mark(drag.figure, drag.began, shareOf(drag.box, event));
  const plot = within(event, ".krn-plot");
  if (!plot) return;
  const [figure, box] = [plot.closest(".krn-figure"), plot.getBoundingClientRect()];
  const [frame, share] = [figure.getBoundingClientRect(), shareOf(box, event)];
  mark(figure, share);
  tip = figure.appendChild(make("div", { className: "krn-readout" }));
  tip.append(make("b", { textContent: spanOf(figure).clock(share) }), ...readings(plot, event.clientX));
  const [x, y] = [event.clientX - frame.left, box.top - frame.top];
  tip.style.left = `${Math.max(x < frame.width / 2 ? x + 14 : x - 14 - tip.offsetWidth, 0)}px`;
  tip.style.top = `${Math.max(Math.min(y, frame.height - tip.offsetHeight), 0)}px`;
});

listen("mouseup", (event) => {
  if (!drag) return;
  const { figure, box, began } = drag, ended = shareOf(box, event);
  drag = undefined;
  mark(figure, ended);
  const [from, to] = [began, ended].sort((a, b) => a - b).map(spanOf(figure).at);
  if (Math.abs(ended - began) > LEAST_DRAG && to - from >= 1) zoom(figure, [from, to]);
});

// A question may open a screen away from its button. A reader who has scrolled elsewhere is left there.
listen("animationend", (event) => {
  const question = event.animationName === "krn-asked" && within(event, ".krn-studio-question");
  if (!question) return;
  const { top, bottom } = question.closest(".krn-dashboard").getBoundingClientRect();
  if (top < innerHeight && bottom > 0) question.scrollIntoView({ block: "nearest" });
});

listen("change", (event) => {
  within(event, ".krn-time-range")?.closest(".krn-dashboard").querySelectorAll("[data-zoomed]").forEach((figure) => zoom(figure));
});
