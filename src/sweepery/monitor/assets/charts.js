// Plotly, in the page's theme. Plotly reads labels as a little HTML, so users' text goes through `plain` first.

import { byId, fill, page, rich, rounded } from "./common.js";

export const SERIES = ["#2f6fed", "#e8790c", "#1b9e77", "#c2379a", "#7b52d3", "#0ea5c6", "#a6761d", "#e0483d", "#7c9a12", "#76818f"];

export const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
export const theme = () => document.documentElement.dataset.bsTheme;

// Plotly takes a date without a zone as it stands, so this shows the reader's time.
export function localTime(epoch) {
  const date = new Date(epoch * 1000);
  return new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, -1);
}

export const timeAxis = (nticks) => ({
  type: "date", showgrid: false, nticks, hoverformat: "%b %-d, %H:%M:%S",
  tickformatstops: [
    { dtickrange: [null, 999], value: "%H:%M:%S.%1f" },
    { dtickrange: [1000, 59999], value: "%H:%M:%S" },
    { dtickrange: [60000, 5 * 3600000], value: "%H:%M" },
    { dtickrange: [5 * 3600000, null], value: "%b %-d %H:%M" },
  ],
});

// An axis whose places 0, 1, 2, ... stand for labels.
export function labelled(labels, most) {
  const step = Math.ceil(labels.length / most);
  const places = labels.map((_, at) => at).filter((at) => at % step === 0);
  const cut = (label) => (label.length > 16 ? `${label.slice(0, 15)}…` : label);
  const starts = places.map((at) => labels[at].replace(/^([\d.e+-]+) to [\d.e+-]+$/, "$1"));
  const brief = starts.map((label) => (/^-?\d\.\d{4,}(e[-+]\d+)?$/.test(label) ? rounded(Number(label), 3) : label));
  const ticks = new Set(brief).size === brief.length ? brief : starts;
  return { type: "linear", tickvals: places, ticktext: ticks.map((label) => plain(cut(label))), showgrid: false };
}

// "log" for values such as 0.001, 0.01, 0.1 and 1, which would crowd at one end.
export function scaleFor(values) {
  const sorted = [...new Set(values.filter((value) => value != null))].sort((a, b) => a - b);
  const [least, middle, most] = [sorted[0], sorted[(sorted.length - 1) >> 1], sorted.at(-1)];
  return sorted.length > 2 && least > 0 && most / least >= 50 && middle < most / 6 ? "log" : "linear";
}

let loading;
function plotly() {
  loading ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: page.plotly });
    script.addEventListener("load", () => resolve(window.Plotly));
    script.addEventListener("error", () => {
      loading = null;
      script.remove();
      reject(new Error("The charts could not be loaded."));
    });
    document.head.append(script);
  });
  return loading;
}

// Puts words in a chart's place.
export function explain(id, text) {
  const cover = byId(id).nextElementSibling;
  cover.hidden = false;
  fill(cover, rich(text));
}

// The same, for a chart that has a note under it.
export function nothing(id, words) {
  explain(id, words);
  fill(byId(`${id}-note`));
}

// The whole numbers on both axes that are nearest to a click. Plotly reports the mark under its hover label, which lags
// the pointer by 50 ms: where cells adjoin, that can be another cell.
export function cellAt(id, { clientX, clientY }) {
  const { left, bottom, width, height } = byId(id).querySelector(".nsewdrag").getBoundingClientRect();
  const { xaxis, yaxis } = byId(id).layout;
  const place = ({ range: [low, high] }, share) => Math.round(low + Math.min(Math.max(share, 0), 0.9999) * (high - low));
  return [place(xaxis, (clientX - left) / width), place(yaxis, (bottom - clientY) / height)];
}

// Clicking a mark calls `onClick` with it and the click. The reader's zoom lasts while `uirevision` stays the same.
export async function draw(id, traces, { xaxis, yaxis, legend, ...layout }, onClick) {
  const Plotly = await plotly();
  const node = byId(id);
  const grid = colour("--bs-border-color");
  const axis = ({ title, ...rest } = {}) => ({
    automargin: true, gridcolor: grid, linecolor: grid, zeroline: false, ticklabelstandoff: 4,
    title: { text: plain(title ?? ""), standoff: 8 }, ...rest,
  });
  const first = !node.on;
  await Plotly.react(node, traces, {
    margin: { l: 56, r: 16, t: 14, b: 34 },
    font: { family: colour("--bs-body-font-family"), size: 12, color: colour("--flower-text-muted") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    hoverlabel: { bgcolor: colour("--flower-surface"), bordercolor: grid, font: { color: colour("--bs-body-color") }, align: "left" },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal", ...legend },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: axis(xaxis),
    yaxis: axis(yaxis),
    ...layout,
  }, { displayModeBar: false, doubleClick: "autosize" }); // the default returns to the ranges of the first drawing
  node.onMark = onClick;
  if (first) {
    node.on("plotly_click", ({ points, event }) => node.onMark?.(points[0], event));
    new ResizeObserver(() => node.offsetWidth && Plotly.Plots.resize(node)).observe(node);
  }
  node.nextElementSibling.hidden = true;
}
