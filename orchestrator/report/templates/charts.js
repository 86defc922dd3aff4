// Draws the charts of report/charts.py with plotly.js. Each function in `KINDS` returns traces and a layout.
"use strict";

// Okabe and Ito's palette, made for people without full colour vision. Shapes and dashes repeat what it says.
const PALETTE = ["#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#8c6d31", "#777777"];
const SHAPES = ["circle", "square", "diamond", "triangle-up", "triangle-down", "star"];
const INK = "#1a2230", MUTED = "#566074", GRID = "#e8ebf0", RED = "#b3261e";

// plotly.js reads tags in any text, and names come from users.
const plain = text => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const short = value => value.toLocaleString("en-US", { maximumSignificantDigits: Math.abs(value) < 1000 ? 3 : 4 });
const axis = (title, more) => ({
  title: { text: plain(title), standoff: 6 }, gridcolor: GRID, zeroline: false, automargin: true, fixedrange: true, ...more,
});
const named = points => ({
  hovertext: points.map(point => plain(point.label)), hoverinfo: "text", customdata: points.map(point => point.node),
});
const upright = (x, line) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line, layer: "below" });

function strip({ points, limits, peak, better }) {
  const marks = [...points.map(point => point.value), ...limits, ...(peak ? [peak] : [])];
  const lowest = Math.min(...marks), highest = Math.max(...marks);
  const pad = (highest - lowest) * 0.07 || Math.abs(highest) * 0.1 || 1;
  const traces = [false, true].map(misses => {
    const own = points.filter(point => point.misses === misses);
    return {
      x: own.map(point => point.value),
      // Multiples of the golden ratio spread the points evenly over the height, so that each can be reached.
      y: own.map((_, index) => (0.5 + index * 0.618) % 1),
      mode: "markers",
      marker: misses ? { symbol: "x", color: RED, size: 9 } : { color: PALETTE[0], size: 6, opacity: own.length > 30 ? 0.5 : 1 },
      ...named(own),
    };
  });
  const label = (x, text, xanchor) => ({ x, text, xanchor, yref: "paper", y: 1, yanchor: "bottom", showarrow: false, borderpad: 0 });
  const shapes = limits.map(limit => upright(limit, { color: RED, width: 1.5, dash: "dash" }));
  // The limit's label points away from the peak's.
  const annotations = limits.length ? [label(limits[0], "limit", better === "higher" ? "right" : "left")] : [];
  if (peak) {
    shapes.push(upright(peak, { color: INK, width: 2 }));
    annotations.push(label(peak, "peak", "center"));
  }
  return [traces, {
    xaxis: axis("", { range: [lowest - pad, highest + pad], nticks: 7, automargin: false }),
    yaxis: { range: [-0.2, 1.2], visible: false, fixedrange: true },
    margin: { l: 14, r: 14, t: 15, b: 18 }, showlegend: false, shapes, annotations,
  }];
}

function lines({ lines, x_title, y_title, ticks, log_y }) {
  const tickNames = new Map(ticks), listed = new Set();
  let drawn = 0;
  const traces = lines.map(({ name, x, y, style, node }) => {
    const isRepeated = listed.has(name);
    listed.add(name);
    const trace = {
      x, y, name: plain(name), showlegend: style === "band" ? isRepeated : !isRepeated, customdata: x.map(() => node),
      hovertext: x.map((at, index) => plain(`${name}: ${short(y[index])} ${y_title}; ${x_title} ${tickNames.get(at) ?? short(at)}`)),
      hoverinfo: "text",
    };
    if (style === "band") {
      return { ...trace, mode: "lines", line: { width: 0 }, fill: isRepeated ? "tonexty" : "none", fillcolor: "#dde2ea", hoverinfo: "skip" };
    }
    if (style === "guide") return { ...trace, mode: "lines", line: { color: MUTED, dash: "dash", width: 1.5 } };
    const color = style === "bold" ? RED : PALETTE[drawn % PALETTE.length], symbol = SHAPES[drawn++ % SHAPES.length];
    return { ...trace, mode: "lines+markers", line: { color, width: 1.5 }, marker: { symbol, size: x.length > 30 ? 4 : 7 } };
  });
  const scale = ticks.length ? { type: "log", tickvals: ticks.map(tick => tick[0]), ticktext: ticks.map(tick => tick[1]) } : {};
  return [traces, {
    xaxis: axis(x_title, scale), yaxis: axis(y_title, log_y ? { type: "log", dtick: Math.log10(2), tickformat: ".4~r" } : {}),
    showlegend: true, legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom" }, height: 300 + 10 * listed.size,
  }];
}

function matrix({ names, cells, unit, better, is_symmetric, sections }) {
  const all = is_symmetric ? cells.flatMap(cell => [cell, { ...cell, row: cell.column, column: cell.row }]) : cells;
  const side = Math.max(3, Math.min(48, 400 / names.length));
  const at = own => ({ x: own.map(cell => cell.column), y: own.map(cell => cell.row), mode: "markers", cliponaxis: false, ...named(own.map(cell => cell.point)) });
  const values = all.map(cell => cell.point.value);
  const squares = {
    symbol: "square", size: side, color: values, cmin: Math.min(0, ...values), cmax: Math.max(...values),
    colorscale: "Cividis", reversescale: better === "higher", colorbar: { title: { text: plain(unit) }, thickness: 10, outlinewidth: 0 },
  };
  const crosses = { symbol: "x", size: Math.max(7, side * 0.6), color: RED, line: { color: "#fff", width: 0.5 } };
  const middles = sections.map(([start, name], index) => [(start + (sections[index + 1]?.[0] ?? names.length) - 1) / 2, name]);
  const labels = names.length > 24 && sections.length > 1 ? middles : names.map((name, index) => [index, name]);
  const shown = labels.filter((_, index) => index % Math.ceil(labels.length / 24) === 0);
  const along = { tickvals: shown.map(label => label[0]), ticktext: shown.map(label => plain(label[1])), showgrid: false, constrain: "domain" };
  const shapes = sections.slice(1).flatMap(([start]) => {
    const line = { color: GRID, width: 1 }, edge = start - 0.5;
    return [upright(edge, line), { type: "line", y0: edge, y1: edge, xref: "paper", x0: 0, x1: 1, line, layer: "below" }];
  });
  const traces = [{ ...at(all), marker: squares }, { ...at(all.filter(cell => cell.point.misses)), marker: crosses }];
  if (side >= 40) {
    const good = all.filter(cell => !cell.point.misses);
    const isDark = cell => (cell.point.value > squares.cmax / 2) === (better === "higher");
    const textfont = { size: 10, color: good.map(cell => (isDark(cell) ? "#fff" : INK)) };
    traces.push({ ...at(good), mode: "text", text: good.map(cell => short(cell.point.value)), textfont, hoverinfo: "skip" });
  }
  return [traces, {
    xaxis: axis("", { ...along, range: [-0.5, names.length - 0.5] }),
    yaxis: axis("", { ...along, range: [names.length - 0.5, -0.5], scaleanchor: "x" }),
    showlegend: false, shapes,
  }];
}

function bars({ bars, unit }) {
  const rows = bars.map((_, index) => index);
  return [[{
    type: "bar", orientation: "h", y: rows, x: bars.map(bar => bar.value), marker: { color: PALETTE[4] },
    error_x: { array: bars.map(bar => bar.highest - bar.value), arrayminus: bars.map(bar => bar.value - bar.lowest), color: INK, thickness: 1 },
    hovertext: bars.map(bar => plain(`${bar.name}: ${short(bar.value)} ${unit}`)), hoverinfo: "text",
  }], {
    xaxis: axis(unit), yaxis: axis("", { tickvals: rows, ticktext: bars.map(bar => plain(bar.name)), autorange: "reversed" }),
    height: 70 + 26 * bars.length,
  }];
}

function burn({ gpus }) {
  const panels = [["temperature", "°C"], ["power", "W"], ["clock", "MHz"]];
  // A GPU at fault is drawn last, so that no other line hides it.
  const inOrder = [...gpus.entries()].sort((one, other) => one[1].is_at_fault - other[1].is_at_fault);
  const traces = panels.flatMap(([key, unit], panel) => inOrder.map(([index, gpu]) => {
    const color = gpu.is_at_fault ? RED : PALETTE[index % PALETTE.length];
    const throttling = sample =>
      (gpu.throttled[sample] ? `, throttled: ${gpu.throttled[sample]}` : "") + (gpu.capped.includes(sample) ? ", at its power cap" : "");
    return {
      x: gpu.minutes, y: gpu[key], yaxis: `y${panel + 1}`, name: gpu.name, legendgroup: gpu.name, legendrank: index, showlegend: panel === 0,
      mode: "lines+markers", line: { color, width: gpu.is_at_fault ? 3 : 1 },
      marker: { symbol: "triangle-down", color, opacity: 1, line: { width: 0 }, size: gpu.minutes.map((_, sample) => (gpu.throttled[sample] ? 11 : 0)) },
      hovertext: gpu[key].map((value, sample) => plain(`${gpu.name}: ${value} ${unit} in minute ${gpu.minutes[sample]}${throttling(sample)}`)),
      hoverinfo: "text",
    };
  }));
  const layout = { xaxis: axis("minutes", { anchor: "y3" }), showlegend: true, legend: { orientation: "h", y: 1, yanchor: "bottom" } };
  panels.forEach(([key, unit], panel) => {
    layout[`yaxis${panel ? panel + 1 : ""}`] = axis(`${key}, ${unit}`, { domain: [0.7 - 0.35 * panel, 1 - 0.35 * panel] });
  });
  return [traces, layout];
}

const KINDS = { strip, lines, matrix, bars, burn };

function draw(plot) {
  plot.chart ??= JSON.parse(plot.querySelector("script").textContent);
  const [traces, layout] = KINDS[plot.chart.kind](plot.chart);
  if (layout.height) plot.style.height = `${layout.height}px`;
  plot.drawnAt = plot.clientWidth;
  Plotly.newPlot(plot, traces, {
    width: plot.clientWidth, height: plot.clientHeight, margin: { l: 50, r: 10, t: 10, b: 40 },
    font: { family: "system-ui, sans-serif", size: 11, color: MUTED }, hovermode: "closest", dragmode: false,
    hoverlabel: { bgcolor: INK, bordercolor: INK, font: { color: "#fff", size: 12 } }, ...layout,
  }, { displayModeBar: false });
  plot.on("plotly_hover", ({ points }) => plot.classList.toggle("on-a-point", Boolean(points[0].customdata)));
  plot.on("plotly_unhover", () => plot.classList.remove("on-a-point"));
  plot.on("plotly_click", ({ points }) => plot.dispatchEvent(new CustomEvent("nodeclick", { bubbles: true, detail: points[0].customdata })));
}

// A chart is drawn when it is first shown, and again when its width changes.
function drawWhatIsShown() {
  for (const plot of document.querySelectorAll(".chart")) {
    if (!plot.closest("details:not([open])") && plot.clientWidth && plot.clientWidth !== plot.drawnAt) draw(plot);
  }
}

function layOutForPaper(isPrinting) {
  document.documentElement.classList.toggle("printing", isPrinting);
  document.dispatchEvent(new CustomEvent("paper", { detail: isPrinting }));
  drawWhatIsShown();
}

// The first screen needs no chart, so the browser paints it first.
requestAnimationFrame(() => setTimeout(drawWhatIsShown));
document.addEventListener("toggle", drawWhatIsShown, true);
addEventListener("resize", drawWhatIsShown);
addEventListener("beforeprint", () => layOutForPaper(true));
addEventListener("afterprint", () => layOutForPaper(false));
