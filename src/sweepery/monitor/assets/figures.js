// A batch's map of the parameter space, and its plot of a result against a parameter.

import { cellAt, colour, draw, labelled, nothing, plain, scaleFor, SERIES } from "./charts.js";
import { api, batchPath, byId, fill, openPoint, plural, rounded } from "./common.js";
import { choices, filter, known, menu, panel, ticked } from "./view.js";

const NONE = "";
const names = (wanted) => known.columns.filter(wanted).map((column) => column.name);
const axes = () => names((column) => (column.role === "parameter" && column.varies) || column.name === "_repeat");
const unpruned = (name) => names((column) => column.name === "_pruned" || (column.name === name && column.role === "result")).length > 1 && " Pruned points are left out.";
const results = (...types) => names((column) => column.role === "result" && types.includes(column.drawn_as));

// The values that are drawn, how they become colours, and the legend of categories.
function shading(map, query) {
  if (map.categories) {
    const colours = map.categories.map((name, at) => (query.colour === "_state" ? colour(`--state-${name}`) : SERIES[at % SERIES.length]));
    return {
      values: map.values, range: [-0.5, colours.length - 0.5], showscale: false,
      colorscale: colours.flatMap((each, at) => [[at / colours.length, each], [(at + 1) / colours.length, each]]),
      keys: colours.map((color, at) => ({
        x: [null], y: [null], mode: "markers", name: plain(map.categories[at]), marker: { color, symbol: "square", size: 11 },
      })),
    };
  }
  return {
    values: query.log ? map.values.map((value) => (value > 0 ? Math.log10(value) : null)) : map.values,
    range: [], showscale: true, colorscale: "Viridis", keys: [],
    colorbar: { thickness: 12, outlinewidth: 0, title: { text: plain(query.log ? `log₁₀ ${query.colour}` : query.colour), side: "right" } },
  };
}

function drawMap(map, query) {
  const { values, range, keys, ...scale } = shading(map, query);
  const said = (at) => (map.values[at] == null ? "none" : map.categories?.[map.values[at]] ?? rounded(map.values[at]));
  const hover = (at, x, y, last) =>
    [`${query.x}: ${x}`, query.y && `${query.y}: ${y}`, `${query.colour}: ${said(at)}`, last].filter(Boolean).map(plain).join("<br>");
  const layout = { showlegend: keys.length > 0, legend: { itemclick: false, itemdoubleclick: false }, uirevision: JSON.stringify(query) };
  if (map.kind === "dots") {
    fill(byId("map-note"), "Click a dot to open its point.", unpruned(query.colour));
    const dots = {
      x: map.x, y: map.y, mode: "markers", showlegend: false, hoverinfo: "text",
      hovertext: map.index.map((index, at) => hover(at, map.x[at], map.y[at], `point ${index}`)),
      marker: { size: map.x.length > 500 ? 5 : 9, color: values.map((value) => value ?? colour("--state-pending")), cmin: range[0], cmax: range[1], ...scale },
    };
    return draw("map", [dots, ...keys], {
      ...layout, xaxis: { title: query.x, type: scaleFor(map.x) }, yaxis: { title: query.y, type: scaleFor(map.y) },
    }, (mark) => openPoint(map.index[mark.pointIndex]));
  }
  const width = map.x.length;
  const lines = (cell) => map.y.map((_, down) => map.x.map((_, across) => cell(down * width + across, across, down)));
  const gap = Math.max(width, map.y.length) <= 40 ? 1 : 0;
  const summed = query.colour === "_state" ? "the state that most needs attention" : map.categories ? "their commonest value" : "their mean";
  fill(byId("map-note"), map.rows.some((rows) => rows > 1)
    ? `A cell holds several rows, and shows ${summed}. Click one to filter by it.`
    : "Click a cell to open its point.", unpruned(query.colour));
  const cells = {
    type: "heatmap", z: lines((at) => values[at]), zmin: range[0], zmax: range[1], xgap: gap, ygap: gap, ...scale,
    hoverinfo: "text", showlegend: false,
    text: lines((at, across, down) => (map.rows[at]
      ? hover(at, map.x[across], map.y[down], map.rows[at] > 1 ? plural(map.rows[at], "row") : `point ${map.index[at]}`)
      : "no point")),
  };
  return draw("map", [cells, ...keys], {
    ...layout, plot_bgcolor: colour("--flower-surface-subtle"),
    xaxis: { title: query.x, ...labelled(map.x, byId("map").offsetWidth / 90), range: [-0.5, width - 0.5] },
    yaxis: { title: query.y, ...labelled(map.y, 10), range: [-0.5, map.y.length - 0.5] },
  }, (_, click) => {
    const [x, y] = cellAt("map", click);
    if (x < 0 || x >= width) return;
    const at = y * width + x;
    const conditions = [map.x_where[x], ...(map.y_where ? [map.y_where[y]] : [])];
    if (map.rows[at] > 1 && conditions.every(Boolean)) filter([query.where && `(${query.where})`, ...conditions].filter(Boolean).join(" and "));
    else if (map.rows[at]) openPoint(map.index[at]);
  });
}

// A batch that had finished well when the page was opened starts with its result, and any other with its states.
let usualColour;

panel(() => {
  if (!known.columns.length) return null;
  usualColour ??= (known.batch.done === known.batch.total && results("int", "float")[0]) || "_state";
  const x = menu("map-x", [...axes(), "_index"]);
  const y = menu("map-y", [...axes().filter((name) => name !== x), NONE]);
  const shades = ["_state", ...results("int", "float", "bool", "text"), "_seconds", "_memory", "_attempts", "_host"];
  return { x, y, colour: menu("map-colour", shades, usualColour), log: ticked("map-log"), where: choices.get("where") };
}, async (query) => {
  const map = await api(`${batchPath()}/map`, { ...query, log: null, wait: 300 });
  byId("map-log").parentNode.hidden = Boolean(map.categories);
  if (map.values.some((value) => value != null)) await drawMap(map, query);
  else nothing("map", map.index.length ? `No point here has a value for ${query.colour} yet.` : "No point matches the filter.");
  return map.current;
}, (words) => nothing("map", words));

function drawPlot(plot, query) {
  const spread = plot.series.some((series) => series.rows.some((rows) => rows > 1));
  fill(byId("plot-note"), spread ? "Marks are means; the shade spans least to greatest." : "Click a mark to open its point.", unpruned(query.y));
  const traces = plot.series.flatMap((series, at) => {
    const color = SERIES[at % SERIES.length];
    const common = { x: series.x, legendgroup: String(at), mode: "lines", showlegend: false, hoverinfo: "skip", line: { width: 0 } };
    const hovertext = series.x.map((x, place) => [
      `${query.x}: ${plot.numeric ? (x == null ? "none" : rounded(x)) : plot.labels[x]}`,
      query.by && `${query.by}: ${series.name}`,
      `${query.y}: ${series.mean[place] == null ? "too large" : rounded(series.mean[place])}`,
      series.rows[place] > 1 ? `mean of ${plural(series.rows[place], "row")}` : `point ${series.index[place]}`,
    ].filter(Boolean).map(plain).join("<br>"));
    const marks = {
      ...common, y: series.mean, name: plain(series.name ?? query.y), showlegend: Boolean(query.by), hoverinfo: "text", hovertext,
      mode: !plot.numeric ? "markers" : series.x.length > 60 ? "lines" : "lines+markers", meta: at,
      line: { color, width: 1.5 }, marker: { color, size: plot.numeric ? 5 : 9 },
    };
    if (!spread) return [marks];
    if (plot.numeric) return [{ ...common, y: series.min }, { ...common, y: series.max, fill: "tonexty", fillcolor: `${color}1f` }, marks];
    const reach = (ends) => ends.map((end, place) => Math.abs(end - series.mean[place]));
    return [{ ...marks, error_y: { array: reach(series.max), arrayminus: reach(series.min), color: `${color}40`, thickness: 8, width: 0 } }];
  });
  const along = plot.numeric ? { type: scaleFor(plot.series.flatMap((series) => series.x)) } : labelled(plot.labels, byId("plot").offsetWidth / 90);
  return draw("plot", traces, {
    showlegend: Boolean(query.by), hovermode: "closest", uirevision: JSON.stringify(query),
    legend: { orientation: "v", x: 1.02, y: 1, yanchor: "top", tracegroupgap: 0, title: { text: plain(query.by) } },
    xaxis: { title: query.x, exponentformat: "e", ...along },
    yaxis: { title: query.y, exponentformat: "e", type: query.log ? "log" : "linear" },
  }, ({ data, pointIndex }) => {
    const series = plot.series[data.meta];
    if (series.rows[pointIndex] === 1) openPoint(series.index[pointIndex]);
  });
}

panel(() => {
  if (!known.columns.length) return null;
  const x = menu("plot-x", [...axes(), ...results("int", "float"), "_index"], axes()[0] ?? "_index");
  const y = menu("plot-y", [...results("int", "float", "bool"), "_seconds", "_memory"]);
  const by = menu("plot-by", [...axes().filter((name) => name !== x), NONE, ...results("bool", "text"), "_host"]);
  return { x, y, by, log: ticked("plot-log"), where: choices.get("where") };
}, async (query) => {
  const plot = await api(`${batchPath()}/plot`, { ...query, log: null, wait: 300 });
  if (plot.series.length) await drawPlot(plot, query);
  else nothing("plot", query.where ? `No matching point has a value for ${query.y}.` : "There is no result to plot yet.");
  return plot.current;
}, (words) => nothing("plot", words));
