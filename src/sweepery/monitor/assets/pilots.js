import { colour, draw, explain, localTime, timeAxis } from "./charts.js";
import { address, api, badge, byId, count, duration, el, figure, fill, grid, live, metric, plural, rich } from "./common.js";

const USUAL_ROWS = 50;
// In the order in which they are listed, each with the state of a point whose colour it takes.
const LOOKS = {
  unknown: "cancelled", held: "cancelled", suspended: "cancelled", running: "running", starting: "running",
  ending: "pending", pending: "pending", failed: "failed", ended: "ended",
};
let everything = false;

const isOver = (pilot) => ["ended", "failed"].includes(pilot.state);
const isAtWork = (pilot) => Boolean(pilot.started) && ["starting", "running", "ending"].includes(pilot.state);
const sum = (items, name) => items.reduce((total, item) => total + item[name], 0);
const rank = (pilot) => Object.keys(LOOKS).indexOf(isOver(pilot) ? "ended" : pilot.state);

const slots = ({ busy, slots: all }) => el("span", { class: "slots" },
  el("span", { class: "bar" }, busy > 0 && el("span", { class: "fill-running", style: `flex-basis: ${100 * busy / all}%` })),
  `${busy} of ${all}`);

function row(pilot, now) {
  const since = pilot.started ?? (isOver(pilot) ? null : pilot.submitted);
  const granted = pilot.used_core_seconds + pilot.idle_core_seconds;
  return [
    el("code", { title: pilot.log }, pilot.id),
    badge(LOOKS[pilot.state], pilot.state),
    el("div", { class: pilot.reason ? "wrap" : null }, pilot.reason),
    isAtWork(pilot) && pilot.deadline ? duration(Math.max(1, pilot.deadline - now)) : "",
    isAtWork(pilot) ? slots(pilot) : "",
    pilot.started ? count(pilot.points) : "",
    granted ? `${Math.round(100 * pilot.used_core_seconds / granted)}%` : "",
    since ? `${pilot.started ? "" : "queued "}${duration(Math.max(1, (pilot.ended ?? now) - since))}` : "",
    pilot.node ?? "",
    pilot.backend + (pilot.via ? ` via ${pilot.via}` : ""),
  ];
}

function drawTimeline({ time, ...hours }) {
  if (!time.length) return explain("timeline", "No pilot has started yet.");
  const span = (time[1] - time[0]) / 3600;
  const traces = [["used", "--state-running"], ["idle", "--state-idle"]].map(([name, variable]) => ({
    x: time.map(localTime), y: [...hours[name], hours[name].at(-1)].map((each) => each / span), name, stackgroup: "cores",
    mode: "lines", line: { width: 0, shape: "hv" }, fillcolor: colour(variable), hovertemplate: "%{y:,.1f} cores",
  }));
  return draw("timeline", traces, {
    hovermode: "x unified", showlegend: true, uirevision: "kept",
    xaxis: timeAxis(byId("timeline").offsetWidth > 600 ? 10 : 4), yaxis: { title: "cores", rangemode: "tozero", fixedrange: true, nticks: 5 },
  });
}

function remarks({ pilots, autos }) {
  const said = autos.map((auto) =>
    `\`hpc-spawn --auto\` on ${auto.title} ${auto.running ? `keeps up to ${plural(auto.most, "pilot")}` : "has ended"}${auto.note ? `: ${auto.note}` : "."}`);
  const warnings = new Set(pilots.filter((pilot) => !isOver(pilot)).flatMap((pilot) => pilot.warnings));
  return [...said, ...warnings].map((text) => el("p", { class: "note" }, rich(text)));
}

const hurry = live(async () => {
  const reply = await api("/pilots");
  const { pilots, workers, used_core_hours: used, idle_core_hours: idle } = reply;
  byId("none").hidden = pilots.length > 0;
  byId("some").hidden = pilots.length === 0;
  byId("others").hidden = workers.length === 0;
  fill(byId("notes"), remarks(reply));
  fill(byId("workers"), grid(["Worker", "Busy slots", "Points", "Host"], workers.map((worker) => [
    el("a", { href: address(`/worker/${encodeURIComponent(worker.name)}`) }, worker.name), slots(worker), count(worker.points), worker.host,
  ])));
  if (!pilots.length) return;

  const working = pilots.filter(isAtWork);
  const waiting = pilots.filter((pilot) => !isOver(pilot) && !isAtWork(pilot));
  const reasons = [...new Set(waiting.map((pilot) => pilot.reason).filter(Boolean))];
  fill(byId("figures"),
    metric("Running", count(working.length), `${count(sum(working, "busy"))} of ${plural(sum(working, "slots"), "slot")} busy`, "active"),
    metric("Waiting", count(waiting.length), reasons.slice(0, 2).join("; ").slice(0, 80), "idle"),
    metric("Core-hours used", figure(used), used + idle ? `${Math.round(100 * used / (used + idle))}% of those granted` : "", "success"),
    metric("Core-hours idle", figure(idle), "granted, with no point to run", "idle"));
  fill(byId("states"), Object.keys(LOOKS).map((state) => {
    const found = pilots.filter((pilot) => pilot.state === state).length;
    return found > 0 && el("span", {}, `${count(found)} ${state}`);
  }));
  const ordered = pilots.toSorted((a, b) => rank(a) - rank(b) || (isOver(a) ? (b.ended ?? 0) - (a.ended ?? 0) : 0));
  fill(byId("pilots"), grid(
    ["Job", "State", "Reason", "Time left", "Busy slots", "Points", "Used", "Time", "Node", "Scheduler"],
    ordered.slice(0, everything ? undefined : USUAL_ROWS).map((pilot) => row(pilot, reply.now))));
  byId("rest").hidden = everything || pilots.length <= USUAL_ROWS;
  fill(byId("all"), `Show all ${count(pilots.length)}`);
  Promise.resolve(drawTimeline(reply.timeline)).catch((error) => explain("timeline", error.message));
}, 2000);

byId("all").addEventListener("click", () => {
  everything = true;
  hurry();
});
