"use strict";
// Trend charts, each run's changes, and one case's history. Runs after page.js.

const data = JSON.parse(byId("data").textContent);
const dates = data.ticks;
const COLOURS = ["#3b74d9", "#e07b1a", "#1f9d6b", "#b052c0", "#d1495b", "#12a3b4", "#8c6d3f", "#7a8594"];
const CHARTS = {
  pass_rate: { title: "Pass rate", unit: "%" },
  speedup: { title: "Speedup", unit: "x" },
  compile_cpu_s: { title: "Compile time, CPU", unit: " s" },
  memory_ratio: { title: "Memory, eager / compiled", unit: "x" },
};

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

// Plotly reads tags and entities in labels.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function trace(values, field, colour, describe) {
  const label = (value, night) => {
    const { label, torch } = data.nights[night];
    const lines = [`${value}${CHARTS[field].unit}`, ...describe(night), `${label}, torch ${torch}`];
    return lines.filter(Boolean).map(literal).join("<br>");
  };
  const lone = (night) => values[night - 1] == null && values[night + 1] == null;
  return {
    x: dates,
    y: values,
    hovertext: values.map((value, night) => (value === null ? "" : label(value, night))),
    hoverinfo: "text",
    mode: "lines+markers",
    line: { color: colour, width: 1.6 },
    marker: { color: colour, line: { width: 0 }, size: values.map((_, night) => (dates.length < 60 || lone(night) ? 6 : 0)) },
  };
}

function titled(field, conditions) {
  const kinds = [...new Set(conditions.filter(Boolean))];
  const note = kinds.length > 1 ? "conditions vary: point at a run" : kinds[0];
  return CHARTS[field].title + (field === "compile_cpu_s" ? ` (${note})` : "");
}

function addChart(parent, title) {
  const plot = make("div", "plot");
  // Plotly would take a swipe for a zoom. A tap still reaches it, as the mouse events that follow.
  plot.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
  parent.append(make("figure", "card", make("figcaption", "", title), plot));
  return plot;
}

function draw(plot, field, traces, marks = []) {
  const gridcolor = "rgba(128, 138, 150, 0.2)";
  const line = { color: "rgba(128, 138, 150, 0.7)", width: 1, dash: "dot" };
  const padding = Math.max(0.5, dates.length / 50);
  const nticks = Math.max(2, Math.floor(plot.clientWidth / (10 * dates[0].length)));
  const values = traces.flatMap((trace) => trace.y.filter((value) => value !== null));
  const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
  // With room to spare, so that noise does not fill the chart.
  const range = [low - 0.05 * high, field === "pass_rate" ? 100 + (105 - low) / 20 : 1.05 * high];
  const layout = {
    margin: { l: 48, r: 28, t: 6, b: 28 },
    paper_bgcolor: "rgba(0, 0, 0, 0)",
    plot_bgcolor: "rgba(0, 0, 0, 0)",
    font: { family: "system-ui, sans-serif", size: 11, color: "#7a8594" },
    showlegend: false,
    hovermode: "closest",
    // Each run is a category, so a label stands right under its own point, at whatever hour the run began.
    xaxis: { type: "category", categoryarray: dates, gridcolor, nticks, tickangle: 0, range: [-padding, dates.length - 1 + padding] },
    yaxis: { gridcolor, zeroline: false, ticksuffix: CHARTS[field].unit, range },
    shapes: marks.map((x) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line })),
  };
  Plotly.newPlot(plot, traces, layout, { displayModeBar: false, responsive: true });
}

function drawTrends() {
  const groups = data.trends.pass_rate.map((line) => line.group);
  const colour = (group) => COLOURS[groups.indexOf(group) % COLOURS.length];
  const fields = Object.keys(CHARTS).filter((field) => data.trends[field].some((line) => measured(line.values)));
  const plots = fields.map((field) => {
    const lines = data.trends[field];
    const key = lines.some((line) => line.cached) ? "; dashed lines kept their caches" : "";
    return addChart(byId("trend-charts"), titled(field, lines.map((line) => line.conditions)) + key);
  });
  fields.forEach((field, index) => {
    const traces = data.trends[field].flatMap(({ group, cached, values, plain, notes }) => {
      const main = trace(values, field, colour(group), (night) => [group, notes[night]]);
      if (cached) main.line.dash = "dash";
      const crosses = trace(plain, field, colour(group), (night) => [group, "only those measured", notes[night]]);
      const marker = { symbol: "x-thin", size: 5, line: { color: colour(group), width: 1 } };
      return [{ ...crosses, mode: "markers", marker, opacity: 0.45 }, main].map((one) => ({ ...one, meta: group }));
    });
    draw(plots[index], field, traces);
    plots[index].on("plotly_click", ({ points }) => openNight(points[0].pointIndex));
  });
  for (const group of groups) {
    const box = Object.assign(make("input", ""), { type: "checkbox", checked: true });
    box.style.accentColor = colour(group);
    box.addEventListener("change", () => {
      for (const plot of plots) {
        const own = plot.data.flatMap((trace, index) => (trace.meta === group ? [index] : []));
        if (own.length) Plotly.restyle(plot, { visible: box.checked }, own);
      }
    });
    byId("groups").append(make("label", "", box, group));
  }
}

function measured(values) {
  return values.some((value) => value !== null);
}

function openNight(night) {
  const details = byId(`night-${night}`);
  if (!details) return;
  details.open = true;
  details.scrollIntoView({ block: "center" });
}

function changeItems(changes, subject) {
  return changes.map((change) => {
    const [, , kind, text] = change;
    return make("li", "", make("span", `badge ${kind}`, kind), make("span", "", subject(change), " ", text));
  });
}

// In the form of data.changes.
function codeChanges(number, isWanted = () => true) {
  return data.code[number].filter(([night]) => isWanted(night)).map(([night, text]) => [night, number, "code", data.code_texts[text]]);
}

// A run's changes are listed when it is first opened, since a year may hold a great many.
function listNight(details) {
  const list = details.querySelector(":scope > ul");
  if (!details.open || list.firstChild) return;
  const isWanted = (night) => night === Number(details.dataset.night);
  const changes =
    details.dataset.list === "code"
      ? data.cases.flatMap((_, number) => codeChanges(number, isWanted))
      : data.changes.filter(([night]) => isWanted(night));
  const link = ([, number]) => {
    const { id } = data.cases[number];
    return Object.assign(make("a", "link", id), { href: `#${new URLSearchParams({ case: id })}` });
  };
  list.append(...changeItems(changes, link));
}

function showHistory(id) {
  byId("case-history").querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
  const number = data.cases.findIndex((series) => series.id === id);
  if (number < 0) return byId("case-history").replaceChildren();
  const series = data.cases[number];
  const changes = data.changes.filter((change) => change[1] === number);
  const strip = make("div", "stack strip");
  series.status.forEach((index, night) => {
    const [status, tone] = data.statuses[index] ?? ["not in the run", "absent"];
    strip.append(Object.assign(make("i", tone), { title: `${data.nights[night].label}: ${status}` }));
  });
  const charts = make("div", "charts");
  const caption = make("small", "", `Status in each run, from ${data.nights[0].label} to ${data.nights.at(-1).label}`);
  const listed = [...changes, ...codeChanges(number)].sort(([a], [b]) => b - a);
  const list = make("ul", "changes", ...changeItems(listed, ([night]) => make("b", "", data.nights[night].label)));
  byId("case-history").replaceChildren(caption, strip, charts, list);

  const conditions = series.conditions.map((index) => data.conditions[index]);
  const fields = Object.keys(CHARTS).filter((field) => series[field] && measured(series[field]));
  const plots = fields.map((field) => addChart(charts, titled(field, conditions)));
  fields.forEach((field, index) => {
    const describe = (night) => (field === "compile_cpu_s" ? [conditions[night]] : []);
    const marks = changes.slice(0, 20).map(([night]) => dates[night]);
    draw(plots[index], field, [trace(series[field], field, COLOURS[0], describe)], marks);
  });
}

for (const details of document.querySelectorAll("[data-night]")) {
  details.addEventListener("toggle", () => listNight(details));
  listNight(details);
}
dialog.addEventListener("shown", ({ detail }) => showHistory(detail));
drawTrends();
