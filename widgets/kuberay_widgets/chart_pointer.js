// Lets the pointer pick from the chart beside this widget, which kuberay_nb/_views/trade_offs.py draws.

const REACH = 24;
const UNMARKED_HANDICAP = 3;

function nearest(chart, { clientX, clientY }) {
  let [found, least] = [undefined, REACH];
  for (const dot of chart.querySelectorAll("[data-choice]")) {
    const { x, y, width, height } = dot.getBoundingClientRect();
    // In a crowd, a click is meant for the point that stands out.
    const marked = dot.parentNode.querySelector(".krn-best, .krn-has-nodes");
    const distance =
      Math.hypot(x + width / 2 - clientX, y + height / 2 - clientY) + (marked ? 0 : UNMARKED_HANDICAP);
    // Of two in one place, the later is drawn on top.
    if (distance <= least) [found, least] = [dot, distance];
  }
  return found;
}

function render({ model, el }) {
  const tip = el.appendChild(Object.assign(document.createElement("div"), { className: "krn-tip" }));
  let near;

  function point(event) {
    const chart = el.closest(".krn-trade-chart");
    near?.classList.remove("krn-near");
    near = chart?.contains(event.target) ? nearest(chart, event) : undefined;
    tip.textContent = near?.textContent ?? "";
    if (!near) return;
    near.classList.add("krn-near");
    const [box, dot] = [el, near].map((each) => each.getBoundingClientRect());
    tip.style.left = `${Math.max(dot.x - box.x, tip.offsetWidth / 2)}px`;
    tip.style.top = `${dot.y - box.y}px`;
  }

  function choose(event) {
    point(event);
    if (near) model.send(near.dataset.choice);
  }

  // The chart is redrawn whole, and this view has no parent yet, so the document listens.
  const listening = new AbortController();
  document.addEventListener("pointermove", point, { signal: listening.signal });
  document.addEventListener("change", point, { signal: listening.signal });
  document.addEventListener("click", choose, { signal: listening.signal });
  el.dataset.pointer = "ready";
  return () => listening.abort();
}

export default { render };
