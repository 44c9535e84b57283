// Paints the `slice_scene` of kuberay_nb/_views/slice_solid.py, projected as its SVG picture is.

const DEGREES_PER_PIXEL = 0.5;
const THEME_CHECK_MS = 300;
const KEY_TURNS = { ArrowLeft: [10, 0], ArrowRight: [-10, 0], ArrowUp: [0, -8], ArrowDown: [0, 8] };

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];

function element(name, className, parent) {
  return parent.appendChild(Object.assign(document.createElement(name), { className }));
}

function aim(scene, [yaw, pitch], width) {
  const [[cos, sin], [flat, steep]] = [yaw, pitch]
    .map((degrees) => (degrees * Math.PI) / 180)
    .map((angle) => [Math.cos(angle), Math.sin(angle)]);
  const right = [cos, sin, 0];
  const down = [sin * steep, -cos * steep, -flat];
  const eye = [sin * flat, -cos * flat, steep];
  const { pixels, margin, maxUnit } = scene.frame;
  const reach = (measure) => Math.max(...scene.rims.map(measure));
  const above = reach(([radius, z]) => radius * steep + z * flat);
  const below = reach(([radius, z]) => radius * steep - z * flat);
  const unit = Math.min(
    maxUnit,
    (pixels - 2 * margin[1]) / (above + below),
    Math.max(width / 2 - margin[0], width / 4) / reach(([radius]) => radius),
  );
  const horizon = (pixels + (above - below) * unit) / 2;
  return {
    project: (p) => [width / 2 + dot(p, right) * unit, horizon + dot(p, down) * unit],
    faces: (piece) => dot(piece.normal, eye) > 0,
    lightness: ({ normal }) => Math.round(46 + 16 * normal[2] - 10 * dot(normal, right)),
  };
}

/** What can be seen, in painting order, each with its points on the page. */
function flatten(scene, camera) {
  const behind = scene.pieces.filter((piece) => piece.kind === "wrap" && !camera.faces(piece));
  return [...behind, ...scene.pieces.filter(camera.faces)].map((piece) => ({
    piece,
    points: piece.points.map(camera.project),
  }));
}

function contains(points, x, y) {
  const sides = points.map(([ax, ay], index) => {
    const [bx, by] = points[(index + 1) % points.length];
    return Math.sign((bx - ax) * (y - ay) - (by - ay) * (x - ax));
  });
  return sides.every((side) => side >= 0) || sides.every((side) => side <= 0);
}

/** A canvas cannot use CSS variables, so empty elements resolve them. */
function themeReader(root) {
  const swatches = ["board", "ink", "muted", "strong-line", "orange", "red"].map((name) => {
    const swatch = element("span", "", root);
    swatch.style.color = `var(--krn-${name})`;
    return [name, getComputedStyle(swatch)];
  });
  return () => ({
    font: `11.5px ${getComputedStyle(root).fontFamily}`,
    ...Object.fromEntries(swatches.map(([name, style]) => [name, style.color])),
  });
}

function paintLabel(pen, { piece, points }, theme) {
  const isHeight = piece.kind === "height";
  const [x, y] = points.reduce((a, b) => ((isHeight ? b[0] < a[0] : b[1] > a[1]) ? b : a));
  Object.assign(pen, { font: theme.font, fillStyle: theme.muted });
  pen.textAlign = isHeight ? "right" : "center";
  pen.fillText(piece.text, isHeight ? x - 6 : x, isHeight ? y : y + 8);
}

function paint(pen, shapes, camera, theme, hovered) {
  const fill = (colour, alpha = 1) => {
    pen.fillStyle = colour;
    pen.globalAlpha = alpha;
    pen.fill();
    pen.globalAlpha = 1;
  };
  const stroke = (colour, width, dashes = []) => {
    Object.assign(pen, { strokeStyle: colour, lineWidth: width });
    pen.setLineDash(dashes);
    pen.stroke();
  };
  for (const shape of shapes) {
    const { piece, points } = shape;
    if (piece.kind === "length" || piece.kind === "height") {
      paintLabel(pen, shape, theme);
      continue;
    }
    pen.beginPath();
    for (const [x, y] of points) pen.lineTo(x, y);
    if (piece.kind === "link") stroke(theme["strong-line"], 1.25);
    else if (piece.kind === "busy") stroke(theme.red, 2);
    else if (piece.kind === "wrap") stroke(theme.orange, 1.75, [5, 3]);
    else if (piece.kind === "trace") stroke("#4a82d0", 1);
    else if (piece.kind === "core") fill("#0c2247");
    else if (piece.kind === "die") fill("#fff", 0.22);
    else {
      pen.closePath();
      const onHost = hovered?.host === piece.host;
      if (piece.kind === "board") {
        fill(theme.board, 0.9);
        stroke(onHost ? theme.ink : theme["strong-line"], onHost ? 1.5 : 1);
      } else if (hovered?.text === piece.text) {
        fill(theme.orange);
        stroke(theme.ink, 1.5);
      } else fill(`hsl(${piece.hue} 78% ${camera.lightness(piece) + (onHost ? 24 : 0)}%)`);
    }
  }
}

async function render({ model: widget, el }) {
  const model = await widget.widget_manager.get_model(widget.get("data").replace("IPY_MODEL_", ""));
  const root = element("div", "krn krn-canvas", el);
  const surface = element("div", "krn-copies", root);
  element("div", "krn-hint krn-label", root).textContent = "Drag, or use the arrow keys";
  const tip = element("div", "krn-tip", root);
  surface.tabIndex = 0;
  surface.setAttribute("role", "application");
  // Otherwise JupyterLab takes the arrow keys, to move between cells.
  surface.dataset.lmSuppressShortcuts = "true";

  let view = model.get("view");
  let canvases = [];
  let shapes = [];
  let theme, hovered, dragFrom, frame;

  function draw() {
    frame = undefined;
    const scene = model.get("scene");
    const width = canvases[0]?.clientWidth;
    if (!width) return;
    theme = readTheme();
    const camera = aim(scene, view, width);
    shapes = flatten(scene, camera);
    const size = [width, scene.frame.pixels].map((side) => Math.round(side * devicePixelRatio));
    for (const [index, canvas] of canvases.entries()) {
      if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
      const pen = canvas.getContext("2d");
      pen.resetTransform();
      pen.clearRect(0, 0, ...size);
      if (index > 0 && !hovered) pen.drawImage(canvases[0], 0, 0);
      else {
        pen.scale(devicePixelRatio, devicePixelRatio);
        paint(pen, shapes, camera, theme, hovered?.index === index ? hovered : undefined);
      }
    }
    surface.dataset.view = view.map(Math.round).join(" ");
  }

  const redraw = () => (frame ??= requestAnimationFrame(draw));
  const readTheme = themeReader(root);

  function rebuild() {
    const { names, label, frame: sizes } = model.get("scene");
    surface.replaceChildren();
    surface.setAttribute("aria-label", `${label}. The arrow keys turn it.`);
    canvases = names.map((name) => {
      const copy = element("div", "krn-copy", surface);
      const canvas = element("canvas", "", copy);
      canvas.style.height = `${sizes.pixels}px`;
      element("div", "krn-label", copy).textContent = name;
      return canvas;
    });
    hover();
    redraw();
  }

  function turn(yaw, pitch) {
    const [lowest, highest] = model.get("scene").frame.pitches;
    view = [(view[0] + yaw + 360) % 360, Math.min(Math.max(view[1] + pitch, lowest), highest)];
    hover();
    redraw();
  }

  /** A turn is sent to the kernel once it is over, so turning never waits for a busy cell. */
  function syncView() {
    dragFrom = undefined;
    model.set("view", view);
    model.save_changes();
  }

  function hover(event) {
    const index = canvases.indexOf(event?.target);
    const under = ({ piece, points }) =>
      piece.kind === "chip" && contains(points, event.offsetX, event.offsetY);
    const chip = index < 0 ? undefined : shapes.findLast(under)?.piece;
    if (chip?.text !== hovered?.text) redraw();
    hovered = chip && { ...chip, index };
    tip.textContent = chip ? chip.text + (canvases.length > 1 ? ` of slice ${index}` : "") : "";
    if (chip) {
      const box = root.getBoundingClientRect();
      tip.style.left = `${event.clientX - box.left}px`;
      tip.style.top = `${event.clientY - box.top}px`;
    }
  }

  surface.onpointerdown = (event) => {
    if (event.button !== 0) return;
    dragFrom = event;
    surface.setPointerCapture(event.pointerId);
  };
  surface.onpointermove = (event) => {
    if (!dragFrom) return hover(event);
    const [dx, dy] = [event.clientX - dragFrom.clientX, event.clientY - dragFrom.clientY];
    dragFrom = event;
    turn(-dx * DEGREES_PER_PIXEL, dy * DEGREES_PER_PIXEL);
  };
  surface.onlostpointercapture = syncView;
  surface.onpointerleave = () => hover();
  surface.onkeydown = (event) => {
    if (!(event.key in KEY_TURNS)) return;
    event.preventDefault();
    event.stopPropagation();
    turn(...KEY_TURNS[event.key]);
  };
  surface.onkeyup = (event) => event.key in KEY_TURNS && syncView();

  const follow = () => {
    view = model.get("view");
    redraw();
  };
  model.on("change:scene", rebuild);
  model.on("change:view", follow);
  const sizes = new ResizeObserver(redraw);
  sizes.observe(surface);
  // No event tells reliably when a new theme's colours have taken effect.
  const themeWatch = setInterval(() => readTheme().ink !== theme?.ink && redraw(), THEME_CHECK_MS);
  rebuild();

  return () => {
    model.off("change:scene", rebuild);
    model.off("change:view", follow);
    sizes.disconnect();
    clearInterval(themeWatch);
    cancelAnimationFrame(frame);
  };
}

export default { render };
