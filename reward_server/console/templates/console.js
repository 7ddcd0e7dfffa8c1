"use strict";
// Draws the charts, and keeps a live page current.

const REFRESH_MS = 2000;
const OTHER_LINES = ["#d9822b", "#2a9d8f", "#9b5de5", "#d6589a", "#7a8b2e", "#6b7c93", "#a0683c"];
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

function band(from, to, fillcolor) {
  return { type: "rect", yref: "paper", x0: from, x1: to, y0: 0, y1: 1, fillcolor, line: { width: 0 }, layer: "below" };
}

function draw(plot) {
  const chart = JSON.parse(plot.dataset.chart);
  const colours = [colour("--line"), ...OTHER_LINES];
  const several = chart.lines.length > 1;
  const lines = chart.lines.map((line, n) => ({
    x: line.x, y: line.y, name: line.name, mode: "lines+markers",
    line: { color: colours[n % colours.length], width: 2 }, marker: { size: line.x.length > 60 ? 2 : 4 },
    hovertemplate: `${chart.unit} %{x}: <b>%{y:${chart.share ? ".1%" : ",.4~r"}}</b>${several ? "" : "<extra></extra>"}`,
  }));
  const shapes = chart.lost.map((step) => band(step - 0.5, step + 0.5, "rgba(128,128,128,0.22)"));
  if (chart.drift) shapes.push(band(chart.drift[0] - 0.5, chart.drift[1] + 0.5, "rgba(220,60,45,0.1)"));
  for (const step of chart.marks) {
    shapes.push({ type: "line", yref: "paper", x0: step, x1: step, y0: 0, y1: 1, line: { color: colour("--quiet"), dash: "dot", width: 1 } });
  }
  const isFlat = chart.lines.every((line) => line.y.every((y) => !y));
  const axis = { gridcolor: colour("--rule"), zerolinecolor: colour("--rule"), fixedrange: true };
  const layout = {
    margin: { l: 44, r: 8, t: 8, b: 36 }, paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: colour("--quiet"), size: 11, family: "system-ui, sans-serif" },
    xaxis: { ...axis, showgrid: false, zeroline: false, range: [chart.range[0] - 0.5, chart.range[1] + 0.5], title: { text: chart.unit, standoff: 2 }, tickformat: "d", dtick: chart.range[1] - chart.range[0] < 8 ? 1 : undefined },
    yaxis: { ...axis, rangemode: "tozero", tickformat: chart.share ? ".1~%" : "", range: isFlat ? [-0.005, 0.1] : undefined },
    hovermode: "x", hoverdistance: -1, showlegend: several, legend: { orientation: "h", y: 1.02, yanchor: "bottom" }, shapes,
  };
  Plotly.newPlot(plot, lines, layout, { displayModeBar: false, responsive: true });
  if ("opens" in plot.dataset) {
    plot.on("plotly_click", ({ points: [point] }) => {
      location.href = `/console/step?run=${chart.lines[point.curveNumber].id}&step=${point.x}`;
    });
  }
}

// A chart is drawn when it comes into view, so that a page with thirty opens at once.
const coming = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    coming.unobserve(target);
    draw(target);
  }
}, { rootMargin: "100px" });
const drawAll = () => document.querySelectorAll(".plot").forEach((plot) => coming.observe(plot));

let shown = document.querySelector("main").innerHTML;

async function refresh() {
  const main = document.querySelector("main");
  if (!("live" in main.dataset)) return;
  try {
    if (document.hidden) return;
    const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
    const fresh = page.querySelector("main");
    const focused = document.activeElement;
    if (fresh.innerHTML !== shown && focused.type !== "number") {
      shown = fresh.innerHTML;
      const ticked = [...main.querySelectorAll(":checked")].map((box) => box.id);
      main.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
      main.replaceWith(fresh);
      for (const box of fresh.querySelectorAll("[type=checkbox]")) box.checked = ticked.includes(box.id);
      if (focused.id) document.getElementById(focused.id)?.focus({ preventScroll: true });
      drawAll();
    }
    document.getElementById("offline").hidden = true;
  } catch {
    document.getElementById("offline").hidden = false;
  } finally {
    setTimeout(refresh, REFRESH_MS);
  }
}

drawAll();
setTimeout(refresh, REFRESH_MS / 4);
