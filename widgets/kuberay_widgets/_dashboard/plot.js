let loading;

async function load(library) {
  // plotly.js exports itself the CommonJS way if it finds these two names.
  const parts = ["const exports = {}, module = { exports };\n", library, ";\nexport default module.exports;"];
  const url = URL.createObjectURL(new Blob(parts, { type: "text/javascript" }));
  try {
    return (await import(url)).default;
  } finally {
    URL.revokeObjectURL(url);
  }
}

export default {
  async render({ model, el }) {
    const plotly = await (loading ??= load(model.get("_library")));
    const source = await model.widget_manager.get_model(model.get("data").replace("IPY_MODEL_", ""));
    const chart = el.appendChild(document.createElement("div"));
    const draw = () => {
      // A copy, since plotly writes into what it is given.
      const { data, layout } = structuredClone(source.get("figure"));
      const first = ({ legendgroup }) => legendgroup && data.find((each) => each.legendgroup === legendgroup);
      const traces = data.map((trace) => ({ ...structuredClone(first(trace)), ...trace }));
      plotly.react(chart, traces, layout, { displayModeBar: false });
    };
    const resizing = new ResizeObserver(() => chart.clientWidth && plotly.Plots.resize(chart));
    draw();
    resizing.observe(chart);
    source.on("change:figure", draw);
    return () => {
      source.off("change:figure", draw);
      resizing.disconnect();
      plotly.purge(chart);
    };
  },
};
