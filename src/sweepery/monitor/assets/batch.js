import { colour, draw, explain, localTime, timeAxis } from "./charts.js";
import {
  api, bar, batchPath, byId, changeOnClick, count, duration, el, fill, live, metric, notes, outlook, page, plural,
  pointAddress, rate, repeat, rich, size, tally,
} from "./common.js";
import "./curves.js";
import "./figures.js";
import { showStudy } from "./study.js";
import { changeMatching } from "./table.js";
import "./trials.js";
import { filter, known, panel, refresh } from "./view.js";

function summarise(batch) {
  const [headline, detail] = outlook(batch);
  const left = batch.pending + batch.running;
  const again = [batch.failed && `${count(batch.failed)} failed`, batch.cancelled && `${count(batch.cancelled)} cancelled`];
  fill(byId("about"), `${plural(batch.total, "point")} of `, el("code", { title: batch.origin }, batch.task));
  fill(byId("notes"), notes(batch));
  fill(byId("figures"),
    metric(batch.settled ? "Outcome" : "Finish", headline, detail, batch.settled ? (batch.failed ? "danger" : "success") : "active"),
    metric("Settled", `${Math.floor(1000 * (batch.total - left) / (batch.total || 1)) / 10}%`,
      batch.rate == null ? `${count(left)} to go` : `${batch.settled ? "" : `${count(left)} to go, `}at ${rate(batch.rate)}`, "idle"),
    batch.settled
      ? metric("Peak memory", batch.peak_memory ? size(batch.peak_memory) : "–", "of one point", "idle")
      : metric("Slots", count(batch.slots), `on ${plural(batch.workers, "worker")}`, "idle"),
    metric("Compute time", batch.compute_seconds ? duration(batch.compute_seconds) : "–", "of all attempts", "idle"));
  fill(byId("bar"), bar(batch), el("div", { class: "tallies" }, tally(batch)));
  fill(byId("retry"), `Retry ${again.filter(Boolean).join(" and ")}`);
  byId("retry").hidden = Boolean(page.readOnly) || !again.some(Boolean) || !batch.has_table;
  byId("cancel").hidden = Boolean(page.readOnly) || !left;
  byId("failures").hidden = !batch.failed || !batch.has_table;
  byId("results").hidden = !batch.has_table;
  byId("study").hidden = !batch.in_study;
  byId("trials").hidden = !batch.objectives.length;
  byId("curves-card").hidden = !batch.reported.length;
  byId("no-table").hidden = batch.has_table;
}

const hurry = live(async () => {
  const before = known.batch;
  known.batch = await api(batchPath());
  summarise(known.batch);
  if (before?.settled !== known.batch.settled || !before) {
    setTimeout(refresh);
    doubt();
  }
  if (known.batch.in_study) {
    const study = await api(`${batchPath()}/study`);
    byId("content").hidden = false; // or its arrows would have nothing to measure
    showStudy(study, known.batch.id);
  }
});

// Files can change while the batch does not.
const doubt = repeat(async () => {
  const found = known.batch?.has_table && await api(`${batchPath()}/doubts`).catch((error) => !error.away && { doubts: [error.message] });
  if (found) fill(byId("doubts"), found.doubts.map((line) => el("p", { class: "note" }, el("strong", {}, "Warning: "), rich(line))));
}, 10000);

changeOnClick(byId("retry"), `${batchPath()}/retry`, { then: hurry });
changeOnClick(byId("cancel"), `${batchPath()}/cancel`, {
  question: () => `Cancel the ${plural(known.batch.pending + known.batch.running, "unfinished point")} of ${page.name}? Results are kept, and Retry takes the rest up again.`,
  then: hurry,
});
changeMatching(hurry);

panel(() => ({}), async () => {
  const { batch } = known;
  const progress = await api(`${batchPath()}/progress`);
  if (!batch.done && !batch.failed) return explain("progress", "No point has finished yet.");
  if (progress.time.length < 2) return explain("progress", "No history was recorded.");
  const x = progress.time.map(localTime);
  const traces = ["done", "failed"].filter((state) => progress[state].some(Boolean)).map((state) => ({
    x, y: progress[state], name: state, stackgroup: "settled", mode: "lines", hovertemplate: "%{y:,}",
    line: { width: 0 }, fillcolor: colour(`--state-${state}`),
  }));
  if (batch.eta != null) {
    traces.push({
      x: [x.at(-1), localTime(progress.time.at(-1) + batch.eta)],
      y: [progress.done.at(-1) + progress.failed.at(-1), batch.total - batch.cancelled],
      mode: "lines", hoverinfo: "skip", line: { color: colour("--flower-text-muted"), width: 1.5, dash: "dot" },
    });
  }
  await draw("progress", traces, {
    showlegend: false, hovermode: "x unified",
    xaxis: { ...timeAxis(6), fixedrange: true },
    yaxis: { title: "points", range: [0, batch.total * 1.03], fixedrange: true, nticks: 5, dtick: batch.total < 5 ? 1 : null },
  });
}, (words) => explain("progress", words));

function cause({ count: points, message, place, region, indices, example }) {
  const links = indices.slice(0, 5).map((index) => el("a", { href: pointAddress(index) }, String(index)));
  return el("div", { class: "cause" },
    el("span", { class: "state state-failed" }, count(points)),
    el("div", {},
      el("a", { class: "cause-message", href: pointAddress(example.index) }, message),
      place && el("p", { class: "hint", title: place }, `at ${place.replace(/^.*\/(?=[^/]*:\d+, in )/, "")}`),
      el("p", { class: "hint" },
        region && ["Where ", el("button", { class: "region", "data-where": region, title: "Filter by this" }, region), ". "],
        points === 1 ? "Point" : "Points", links.flatMap((link, at) => [at ? ", " : " ", link]), points > 5 && ", …")));
}

panel(() => (known.batch.failed ? {} : null), async () => {
  const found = await api(`${batchPath()}/failures`);
  fill(byId("causes"), found.causes.map(cause));
  const partly = found.read < found.failed && found.failed > 1000 && `Of the first ${count(found.read)} failures. `;
  fill(byId("causes-note"), partly || found.more_causes
    ? [partly, el("code", {}, `sweepery errors ${known.batch.shell_name}`), " has all."]
    : el("button", { class: "region", "data-where": "_state == 'failed'" }, "List them"));
}, (words) => fill(byId("causes"), el("p", { class: "empty" }, words)));

byId("failures").addEventListener("click", ({ target }) => {
  if (!target.dataset.where) return;
  filter(target.dataset.where);
  byId("table").scrollIntoView({ behavior: "smooth", block: "center" });
});
