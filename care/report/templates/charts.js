"use strict";

// Text enters the page only through `append`, which never reads it as markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const dataOf = (node) => JSON.parse(node.querySelector("script").textContent);

function number(value) {
  const size = Math.abs(value);
  const text =
    size >= 1e4 ? value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 4 })
    : size && size < 1e-3 ? Number(value.toPrecision(3)).toExponential()
    : String(Number(value.toPrecision(4)));
  return text.replace(/^-/, "−");
}
const percent = (share) => `${Number((100 * share).toFixed(1))}%`;

function ticks(low, high, count, least = 0) {
  const rough = Math.max((high - low) / count, least);
  const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough);
  const [first, last] = [Math.ceil(low / step - 1e-9), Math.floor(high / step + 1e-9)];
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

const view = { axis: "step", hidden: new Set(), focus: null };
const axisButtons = [...document.querySelectorAll("#axes button")];

function pen(curve) {
  const dashes = curve.style === "dashed" ? "4 4" : ["", "6 3", "2 3", "8 3 2 3"][Math.floor(curve.colour / 8) % 4];
  const width = curve.style === "dashed" ? 1.2 : 1.9;
  return { stroke: `var(--c${curve.colour % 8})`, "stroke-width": width, "stroke-dasharray": dashes, fill: "none" };
}
const swatch = (curve) => svg("svg", {}, svg("path", { d: "M0 4h16", ...pen(curve) }));

// A very wide band, as from two seeds, runs off the chart and does not flatten the lines.
function rangeOf(curves, isShare) {
  const extent = (values) => values.filter(Number.isFinite).reduce(
    ([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
  const [least, most] = extent(curves.flatMap((curve) => curve.y));
  const [lowest, highest] = extent(curves.flatMap((curve) => [...curve.y, ...(curve.low ?? []), ...(curve.high ?? [])]));
  const span = Math.max(most - least, isShare ? 0.1 : 0) || 6 * Math.abs(most) || 1;
  const [low, high] = [Math.max(lowest, least - span) - span / 12, Math.min(highest, most + span) + span / 12];
  return [least >= 0 ? Math.max(low, 0) : low, isShare ? Math.min(high, 1) : high];
}

function draw(figure, chart) {
  const axis = view.axis in chart.curves ? view.axis : Object.keys(chart.curves)[0];
  const all = chart.curves[axis].map((curve, index) => ({ ...curve, colour: curve.colour ?? index }));
  const hasLegend = all.length > 1 || chart.shares_legend;
  const curves = all.filter((curve) => !hasLegend || !view.hidden.has(curve.label));
  const legend = (chart.shares_legend ? figure.closest("section") : figure).querySelector(".legend");
  const listed = [...legend.children].map((button) => button.textContent);
  if (hasLegend) fill(legend, {}, all.filter((curve) => !listed.includes(curve.label)).map(legendButton));
  const hasFocus = curves.some((curve) => curve.label === view.focus);
  const isDim = (curve) => hasFocus && curve.label !== view.focus;

  const canvas = figure.querySelector(".canvas");
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  canvas.replaceChildren();
  canvas.onpointermove = null;
  if (!width || !curves.some((curve) => curve.y.some(Number.isFinite))) return;

  const format = chart.unit === "share" ? percent : number;
  const [start, end] = [axis in view.names ? 0 : Math.min(...all.map((c) => c.x[0])), Math.max(...all.map((c) => c.x.at(-1)))];
  const [low, high] = rangeOf(curves, chart.unit === "share");
  const yTicks = ticks(low, high, height / 30);
  const box = { left: 10 + 6.6 * Math.max(3, ...yTicks.map((y) => format(y).length)), right: width - 14, top: 8, bottom: height - 34 };
  const px = (x) => box.left + (box.right - box.left) * (end > start ? (x - start) / (end - start) : 0.5);
  const py = (y) => box.bottom - ((box.bottom - box.top) * (y - low)) / (high - low);
  const points = (xs, ys) => xs.flatMap((x, index) => (ys[index] === null ? [] : [[px(x), py(ys[index])]]));

  const [size, unit] = axis !== "seconds" ? [1, ""] : end >= 7200 ? [3600, " h"] : end >= 180 ? [60, " min"] : [1, " s"];
  const xText = (x) => number(x / size) + unit;
  const xTicks = end > start ? ticks(start / size, end / size, width / 75, unit ? 0 : 1).map((x) => x * size) : [end];
  const xName = view.names[axis] ?? axis;
  const cursor = svg("line", { class: "cursor", y1: box.top, y2: box.bottom, visibility: "hidden" });
  const tip = html("div", { class: "tip", hidden: "" });
  canvas.append(
    svg("svg", { width, height, role: "img", "aria-label": `${chart.title} against ${xName}` },
      yTicks.flatMap((y) => [
        svg("line", { x1: box.left, x2: box.right, y1: py(y), y2: py(y) }),
        svg("text", { x: box.left - 7, y: py(y) + 4, "text-anchor": "end" }, format(y)),
      ]),
      xTicks.map((x) => svg("text", { x: px(x), y: box.bottom + 16, "text-anchor": "middle" }, xText(x))),
      svg("text", { x: (box.left + box.right) / 2, y: height - 3, "text-anchor": "middle" }, xName),
      // An inner svg cuts off what lies beyond it.
      svg("svg", { y: box.top, height: box.bottom - box.top, viewBox: `0 ${box.top} ${width} ${box.bottom - box.top}` },
        curves.filter((curve) => curve.low && !isDim(curve)).map((curve) => svg("polygon", {
          points: [...points(curve.x, curve.low), ...points(curve.x, curve.high).reverse()].join(" "),
          fill: pen(curve).stroke, opacity: hasFocus ? 0.2 : Math.min(0.13, 0.36 / curves.length),
        }))),
      curves.toReversed().map((curve) => svg("g", { opacity: isDim(curve) ? 0.2 : 1 },
        svg("polyline", { points: points(curve.x, curve.y).join(" "), "stroke-linejoin": "round", ...pen(curve) }),
        (curve.x.length <= (curve.style === "dots" ? width / 12 : 1) ? points(curve.x, curve.y) : [])
          .map(([cx, cy]) => svg("circle", { cx, cy, r: 3, fill: pen(curve).stroke })))),
      cursor),
    tip);

  const nearest = (xs, pixel) => xs.reduce((best, x) => (Math.abs(px(x) - pixel) < Math.abs(px(best) - pixel) ? x : best));
  canvas.onpointerleave = () => [(tip.hidden = true), cursor.setAttribute("visibility", "hidden")];
  canvas.onpointermove = (event) => {
    const at = nearest(curves.flatMap((curve) => curve.x), event.clientX - canvas.getBoundingClientRect().left);
    const rows = curves.map((curve) => {
      const x = nearest(curve.x, px(at)), index = curve.x.indexOf(x);
      const ends = [curve.low?.[index], curve.high?.[index]].filter(Number.isFinite)
        .map((y) => format(chart.unit === "share" ? Math.min(Math.max(y, 0), 1) : y));
      const note = (ends.length ? ` ${ends.join(" to ")}` : "") + (x === at ? "" : ` at ${xText(x)}`);
      const value = html("b", {}, curve.y[index] === null ? "–" : format(curve.y[index]));
      return html("div", {}, swatch(curve), `${curve.label} `, value, html("span", { class: "note" }, note));
    });
    tip.replaceChildren(html("div", { class: "note" }, `${xName}: ${xText(at)}`), ...rows);
    tip.hidden = false;
    const left = px(at) > width / 2 ? px(at) - tip.offsetWidth - 10 : px(at) + 10;
    tip.style.left = `${Math.max(0, Math.min(left, width - tip.offsetWidth))}px`;
    fill(cursor, { x1: px(at), x2: px(at), visibility: "visible" }, []);
  };
}

function legendButton(curve) {
  const button = html("button", { "aria-pressed": true, title: "Show or hide" }, swatch(curve), curve.label);
  button.onclick = () => {
    view.hidden.delete(curve.label) || view.hidden.add(curve.label);
    redraw();
  };
  button.onmouseenter = () => [(view.focus = curve.label), redraw()];
  button.onmouseleave = () => [(view.focus = null), redraw()];
  return button;
}

const charts = new Map([...document.querySelectorAll(".chart")].map((figure) => [figure, dataOf(figure)]));

function redraw() {
  for (const button of axisButtons) button.setAttribute("aria-pressed", button.dataset.axis === view.axis);
  for (const button of document.querySelectorAll(".legend button"))
    button.setAttribute("aria-pressed", !view.hidden.has(button.textContent));
  charts.forEach((chart, figure) => draw(figure, chart));
}

view.names = Object.fromEntries(axisButtons.map((button) => [button.dataset.axis, button.textContent]));
for (const button of axisButtons) button.onclick = () => [(view.axis = button.dataset.axis), redraw()];
const resized = new ResizeObserver((entries) =>
  entries.forEach(({ target }) => draw(target.parentNode, charts.get(target.parentNode))));
for (const canvas of document.querySelectorAll(".canvas")) resized.observe(canvas);
redraw();
