// Names and messages are users' text, so they enter the page only as text nodes.
"use strict";
const byId = (id) => document.getElementById(id);
const number = (value) => (value === null ? "missing" : String(Number(value.toPrecision(5))));
const clock = (seconds) => new Date(1000 * seconds).toLocaleTimeString();

function element(tag, attributes, ...children) {
  const drawn = ["svg", "path", "rect"].includes(tag);
  const made = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const row = (...cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));

function loopRow(loop) {
  const name = element("a", { href: "#" + encodeURIComponent(loop.name) }, loop.name);
  const signals = [loop.readings, loop.setpoints, loop.actions].map((each) => Object.values(each).map(number).join(", "));
  const health = loop.troubles.length ? element("span", { class: "alarm" }, loop.troubles.join("; ")) : "well";
  return row(name, loop.mode, ...signals, Math.round(100 * loop.saving) + "%", loop.steps, loop.late, health);
}

function figure(chart, times, driving) {
  const known = Object.values(chart.lines).flat().filter((value) => value !== null);
  const [low, high] = known.length ? [Math.min(...known), Math.max(...known)] : [0, 0];
  const x = (i) => ((1000 * (times[i] - times[0])) / (times.at(-1) - times[0] || 1)).toFixed(1);
  const y = (value) => (high > low ? 95 - (90 * (value - low)) / (high - low) : 50).toFixed(2);
  const svg = element("svg", { viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img", "aria-label": chart.name });
  for (let first = driving.indexOf(true), end; first >= 0; first = driving.indexOf(true, end)) {
    end = driving.includes(false, first) ? driving.indexOf(false, first) : times.length;
    svg.append(element("rect", { x: x(first), width: x(Math.min(end, times.length - 1)) - x(first), height: 100 }));
  }
  const caption = element("figcaption", {}, element("strong", {}, chart.name), ` from ${number(low)} to ${number(high)}: `);
  Object.entries(chart.lines).forEach(([label, values], k) => {
    const steps = values.map((value, i) => (value === null ? "" : `${i && values[i - 1] !== null ? "L" : "M"}${x(i)},${y(value)}`));
    svg.append(element("path", { class: "line" + k, d: steps.join("") }));
    caption.append(element("span", { class: "line" + k }, `\u2014 ${label} `));
  });
  return element("figure", {}, caption, svg);
}

async function refresh() {
  try {
    const reply = await fetch("status.json?loop=" + location.hash.slice(1), { signal: AbortSignal.timeout(5000) });
    const { loops, chosen } = await reply.json();
    const span = chosen.times.length ? `, ${clock(chosen.times[0])} to ${clock(chosen.times.at(-1))}` : "";
    byId("loops").replaceChildren(...loops.map(loopRow));
    byId("chosen").textContent = chosen.name + span;
    byId("charts").replaceChildren(...chosen.charts.map((chart) => figure(chart, chosen.times, chosen.driving)));
    byId("events").replaceChildren(...chosen.events.map((event) => row(...event)));
    byId("link").textContent = "Live, and read-only. Trends are shaded where the runner drove.";
    byId("link").className = "note";
  } catch {
    byId("link").textContent = "The runner does not answer. What is shown is old.";
    byId("link").className = "alarm";
  }
  setTimeout(refresh, 1000);
}

refresh();
