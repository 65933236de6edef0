// A batch that has objectives: the best so far, importances, parallel coordinates and the Pareto front.

import { colour, draw, nothing, plain, scaleFor, SERIES } from "./charts.js";
import { api, batchPath, byId, count, el, fill, openPoint, plural, pointAddress, rounded } from "./common.js";
import { choices, known, menu, panel, ticked } from "./view.js";

const CHARTS = ["history", "importances", "lines", "front"];
const openMark = (mark) => mark.customdata != null && openPoint(mark.customdata);
const cut = (text, most) => plain(text.length > most ? `${text.slice(0, most - 1)}…` : text);
const marks = (name, dots, x, y, color, size) => ({
  name, x, y, customdata: dots.index, mode: "markers", marker: { color, size }, hovertemplate: "point %{customdata}<br>%{x}, %{y}<extra></extra>",
});
const faint = () => `${SERIES[9]}80`;

function drawHistory({ dots, records, trials, scored, pruned, warning, loaded, points, best_params: params }, at, query) {
  const [index, value] = [records.index.at(-1), records.values[at].at(-1)];
  fill(byId("history-note"), el("span", {},
    el("a", { href: pointAddress(index) }, `Point ${index}`), ` is best, with ${value == null ? "an infinite value" : rounded(value)}`,
    params.map(([name, text], place) => `${place ? "," : ":"} ${name}=${/^-?\d+\.\d{7,}/.test(text) && Number.isFinite(Number(text)) ? rounded(Number(text)) : text}`),
    `. ${count(scored)} of ${plural(trials, "trial")} scored`, pruned > 0 && `, ${plural(pruned, "point")} pruned`,
    dots.index.length < scored && `; ${count(dots.index.length)} are drawn`, ".", loaded < points && ` Only ${count(loaded)} of ${plural(points, "point")} are read.`,
    warning && ` Warning: ${warning}`));
  return draw("history", [
    marks("trials", dots, dots.trial, dots.values[at], faint(), 5),
    { name: "best so far", x: [...records.trial, dots.trial.at(-1)], y: [...records.values[at], value], mode: "lines", hoverinfo: "skip", line: { color: SERIES[0], shape: "hv" } },
    marks("records", records, records.trial, records.values[at], SERIES[0], 7),
  ], {
    showlegend: false, hovermode: "closest", uirevision: JSON.stringify(query),
    xaxis: { title: "trial" }, yaxis: { title: query.objective, exponentformat: "e", type: query.log ? "log" : "linear" },
  }, openMark);
}

function drawImportances({ importances, pruned }, query) {
  if (!importances) return nothing("importances", "This needs 10 finished trials that differ in their parameters and scores.");
  const shown = importances.slice(0, 12).reverse();
  fill(byId("importances-note"), `The share of the trials' order by ${query.objective} that each explains. The rest is noise and joint effects.`, pruned > 0 && " Pruned trials rank last.");
  return draw("importances", [{
    type: "bar", orientation: "h", x: shown.map((each) => each.share), y: shown.map((_, at) => at), width: 0.6, marker: { color: SERIES[0] },
    hovertext: shown.map((each) => `${plain(each.name)}: ${Math.round(100 * each.share)}%`), hoverinfo: "text",
  }], {
    xaxis: { tickformat: ".0%", range: [0, 1], fixedrange: true },
    yaxis: { tickvals: shown.map((_, at) => at), ticktext: shown.map((each) => cut(each.name, 18)), showgrid: false, fixedrange: true },
  });
}

// An axis as heights from 0 to 1, with its ticks.
function scaled({ values, labels }) {
  const [forth, back] = !labels && scaleFor(values) === "log" ? [Math.log, Math.exp] : [Number, Number];
  const present = values.filter((value) => value != null);
  const [low, high] = [forth(Math.min(...present)), forth(Math.max(...present))];
  const height = (value) => (value == null ? null : high > low ? (forth(value) - low) / (high - low) : 0.5);
  const distinct = [...new Set(present)];
  const ticks = labels || distinct.length <= 6 ? distinct : [0, 0.5, 1].map((share) => back(low + share * (high - low)));
  return { heights: values.map(height), ticks: ticks.map((tick) => [height(tick), cut(labels ? labels[tick] : rounded(tick, 3), 10)]) };
}

// Of plain lines, since Plotly's own parallel coordinates need WebGL, and scripts made from text.
function drawLines({ lines: { index, rank, axes }, scored }) {
  const scales = axes.map(scaled);
  const kindOf = (at) => (rank[at] === 0 ? 2 : Number(rank[at] < Math.min(50, scored / 5)));
  const traces = [["the rest", `${SERIES[9]}40`, 1], ["good", `${SERIES[0]}80`, 1], ["best", SERIES[1], 2.5]].map(([name, color, width], kind) => {
    const joined = (part) => index.flatMap((_, at) => (kindOf(at) === kind ? [...scales.map((scale, x) => part(at, scale, x)), null] : []));
    return {
      name, x: joined((at, scale, x) => x), y: joined((at, scale) => scale.heights[at]), customdata: joined((at) => index[at]),
      mode: axes.length > 1 ? "lines" : "markers", line: { color, width }, hovertemplate: "point %{customdata}<extra></extra>",
    };
  });
  byId("lines").style.minWidth = `${axes.length * 4.5}rem`;
  fill(byId("lines-note"), index.length < scored && `${count(index.length)} of ${plural(scored, "trial")}: the best and an even sample. `, "Click a line at an axis to open its point.");
  return draw("lines", traces, {
    showlegend: true, hovermode: "closest", margin: { l: 8, r: 8, t: 14, b: 34 },
    annotations: scales.flatMap(({ ticks }, x) => ticks.map(([y, text]) => ({ x, y, text, showarrow: false, bgcolor: colour("--flower-surface"), opacity: 0.9, font: { size: 11 } }))),
    xaxis: { tickvals: axes.map((_, x) => x), ticktext: axes.map(({ name }) => cut(name, 14)), range: [-0.4, axes.length - 0.6], gridcolor: colour("--flower-text-muted"), fixedrange: true },
    yaxis: { visible: false, range: [-0.06, 1.06], fixedrange: true },
  }, openMark);
}

function drawFront({ dots, best, objectives }, query) {
  const isFlat = objectives.length === 2;
  fill(byId("front-note"), `${plural(best.count, "trial")} that no other beats in every objective. `, !isFlat && `Two of ${objectives.length} are drawn. `, "Click one to open its point.");
  const [xaxis, yaxis] = objectives.map(({ name, direction }) => ({ title: `${name} (${direction})`, exponentformat: "e" }));
  return draw("front", [
    marks("trials", dots, dots.values[0], dots.values[1], faint(), 5),
    { ...marks("front", best, best.values[0], best.values[1], SERIES[1], 7), mode: isFlat ? "lines+markers" : "markers", line: { shape: "hv", width: 1 } },
  ], { showlegend: false, hovermode: "closest", uirevision: JSON.stringify(query), xaxis, yaxis }, openMark);
}

const refuse = (words) => CHARTS.forEach((id) => nothing(id, words));

panel(() => {
  const { objectives, has_table: hasTable } = known.batch;
  if (!objectives.length || !hasTable) return null;
  byId("front-card").hidden = objectives.length < 2;
  return { objective: menu("objective", objectives), log: ticked("history-log"), where: choices.get("where") };
}, async (query) => {
  const found = await api(`${batchPath()}/trials`, { ...query, log: null, wait: 300 });
  if (found.problem) refuse(found.problem);
  else {
    await drawHistory(found, found.objectives.findIndex(({ name }) => name === query.objective), query);
    await drawImportances(found, query);
    await drawLines(found);
    if (found.objectives.length > 1) await drawFront(found, query);
  }
  return found.current;
}, refuse);
