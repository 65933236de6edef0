// What a batch's points have reported, step by step.

import { colour, draw, nothing, SERIES } from "./charts.js";
import { api, batchPath, byId, fill, openPoint, plural } from "./common.js";
import { choices, known, menu, panel, ticked } from "./view.js";

// Later ones are drawn on top.
const KINDS = ["done", "pruned", "cancelled", "pending", "failed", "running"];

function drawCurves({ curves, cut }, query) {
  const traces = KINDS.flatMap((kind) => {
    const own = curves.filter((curve) => curve.state === kind);
    const joined = (part) => own.flatMap((curve) => [...part(curve), null]);
    const color = kind === "pruned" ? SERIES[4] : colour(kind === "pending" ? "--flower-text-muted" : `--state-${kind}`);
    const common = { name: kind, legendgroup: kind, hovertemplate: `point %{customdata}, ${kind}<br>step %{x}: %{y}<extra></extra>` };
    return own.length ? [{
      ...common, x: joined((curve) => curve.steps), y: joined((curve) => curve.values), customdata: joined((curve) => curve.steps.map(() => curve.index)),
      mode: "lines", opacity: kind === "running" ? 1 : 0.6, line: { color, width: kind === "running" ? 2 : 1, dash: kind === "pruned" ? "dot" : "solid" },
    }, {
      ...common, x: own.map((curve) => curve.steps.at(-1)), y: own.map((curve) => curve.values.at(-1)), customdata: own.map((curve) => curve.index),
      mode: "markers", showlegend: false, marker: { color, size: 5, symbol: kind === "pruned" ? "x" : "circle" },
    }] : [];
  });
  fill(byId("curves-note"), cut && `${plural(curves.length, "curve")} of many: running ones, the best and an even sample. Filter to see others. `, "Click a curve to open its point.");
  return draw("curves", traces, {
    showlegend: true, hovermode: "closest", uirevision: query.y + query.log,
    xaxis: { title: "step" }, yaxis: { title: query.y, exponentformat: "e", type: query.log ? "log" : "linear" },
  }, (mark) => openPoint(mark.customdata));
}

panel(() => {
  const { reported, objectives, running, has_table: hasTable } = known.batch;
  if (!reported.length || !hasTable) return null;
  // A running point reports while no count changes.
  return { y: menu("curves-y", reported, objectives[0]), log: ticked("curves-log"), where: choices.get("where"), time: running && Date.now() };
}, async (query) => {
  const found = await api(`${batchPath()}/curves`, { y: query.y, where: query.where, wait: 300 });
  if (found.curves.length) await drawCurves(found, query);
  else nothing("curves", `No point here has reported ${query.y} yet.`);
  return found.current;
}, (words) => nothing("curves", words));
