"use strict";
// Answers the pointer over charts, keeps a live page current, and carries a search on.

const REFRESH_MS = 2000;
const HITS_AT_ONCE = 40;
const tip = document.getElementById("tip");

async function fetched(url) {
  return new DOMParser().parseFromString(await (await fetch(url)).text(), "text/html");
}

// The line that is nearest to the pointer, at the step under it.
function pointed(event) {
  const plot = event.target.closest?.("[data-chart]");
  if (!plot) return null;
  const { unit, steps: [first, last], lines } = JSON.parse(plot.dataset.chart);
  const box = plot.getBoundingClientRect();
  const perStep = box.width / (last - first + 1);
  const at = Math.min(last, Math.max(first, first + Math.floor((event.clientX - box.left) / perStep)));
  const found = lines.map((line) => {
    const [step, y, value] = line.points.reduce((a, b) => (Math.abs(b[0] - at) < Math.abs(a[0] - at) ? b : a));
    const isLost = step !== at && line.lost.some(([from, to]) => from <= at && at <= to);
    const gap = Math.hypot(isLost ? 0 : (step - at) * perStep, box.top + (y * box.height) / 100 - event.clientY);
    return { line, gap, step: isLost ? at : step, value: isLost ? "lost" : value };
  }).reduce((a, b) => (b.gap < a.gap ? b : a));
  const url = "opens" in plot.dataset && `/console/step?run=${found.line.id}&step=${found.step}`;
  return { url, text: `${found.line.name}, ${unit} ${found.step}: ${found.value}` };
}

document.addEventListener("pointermove", (event) => {
  const point = pointed(event);
  tip.hidden = !point;
  if (!point) return;
  tip.textContent = point.text;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${event.clientY - tip.offsetHeight - 8}px`;
});

document.addEventListener("click", (event) => {
  const url = pointed(event)?.url;
  if (url) location.href = url;
  if (event.target.id === "copy") {
    const example = document.getElementById("example");
    getSelection().selectAllChildren(example);
    navigator.clipboard?.writeText(example.textContent);
  }
});

// Each part of a reward has a form of its own, and saving one loads the page again.
document.addEventListener("submit", (event) => {
  const others = [...document.querySelectorAll("#grades select")].filter((one) => one.form !== event.target);
  const isUnsaved = others.some((one) => one.selectedIndex !== Math.max(0, [...one].findIndex((o) => o.defaultSelected)));
  if (isUnsaved && !confirm("Your changes to another part are not saved, and will be lost. Go on?")) event.preventDefault();
});

// After Back, a browser would restore what was typed over the filters that the list was made with.
addEventListener("pageshow", () => document.querySelectorAll("form[autocomplete=off]").forEach((form) => form.reset()));

// Changes only what differs, so focus, typed text, ticks, open sections and scrolling stay as they are.
function morph(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const old = [...node.childNodes];
  const kept = [...fresh.childNodes].map((child) => {
    const at = old.findIndex((one) => one.nodeName === child.nodeName && one.id === child.id);
    if (at < 0) return child;
    const [same] = old.splice(at, 1);
    morph(same, child);
    return same;
  });
  old.forEach((one) => one.remove());
  kept.forEach((child, at) => {
    // What has the focus is never moved, so the others move round it.
    while (child.contains(document.activeElement) && node.childNodes[at] !== child) node.append(node.childNodes[at]);
    if (node.childNodes[at] !== child) node.insertBefore(child, node.childNodes[at] ?? null);
  });
}

async function refresh() {
  const main = document.querySelector("main");
  if (!("live" in main.dataset)) return;
  try {
    if (document.hidden) return;
    const fresh = (await fetched(location.href)).querySelector("main");
    if ("live" in fresh.dataset) morph(main, fresh);
    else location.reload();
    document.getElementById("offline").hidden = true;
  } catch {
    document.getElementById("offline").hidden = false;
  } finally {
    setTimeout(refresh, REFRESH_MS);
  }
}

// The server searches for a moment at a time.
async function searchOn() {
  const hits = document.getElementById("hits");
  let link;
  while (hits && hits.children.length < HITS_AT_ONCE && (link = document.querySelector("#rest a"))) {
    const page = await fetched(link.href);
    hits.append(...page.getElementById("hits").children);
    document.getElementById("rest").replaceWith(page.getElementById("rest"));
  }
  if (hits && !hits.children.length) hits.textContent = "Nothing was found.";
}

setTimeout(refresh, REFRESH_MS / 4);
searchOn();
