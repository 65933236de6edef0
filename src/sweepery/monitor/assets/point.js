import { draw, plain, SERIES } from "./charts.js";
import {
  address, api, apiAddress, badge, batchPath, byId, changeOnClick, clock, count, duration, el, fill, grid, live, page,
  pointAddress, repeat, rich, size,
} from "./common.js";
import { related, wayToCause } from "./study.js";

const path = `${batchPath()}/points/${page.index}`;
const NO_RESULT = {
  pending: "It has not run yet.", running: "It is running.", failed: "It failed, so it has none.", cancelled: "It was cancelled.",
};

const rows = (pairs) => pairs.map(([name, text]) => el("div", { class: "detail-row" }, el("dt", {}, name), el("dd", {}, text)));

function show(point) {
  const failed = point.state === "failed";
  const unsettled = ["pending", "running"].includes(point.state);
  const [headline, ...rest] = (point.error ?? "").split("\n");
  const evidence = (failed && point.history.at(-1)?.traceback) || rest.join("\n");
  fill(byId("state"), badge(point.state), point.pruned != null && [" ", badge("ended", `pruned at step ${count(point.pruned)}`)]);
  byId("failure").hidden = !failed;
  fill(byId("error"), headline.slice(0, 500));
  fill(byId("traceback"), evidence);
  byId("traceback").hidden = !evidence;
  fill(byId("params"), rows(point.params));
  fill(byId("seed"), `Seed ${point.seed}`);
  fill(byId("value"), point.state === "done"
    ? el("dl", { class: "detail-list" }, rows(point.value))
    : el("p", { class: "empty" }, NO_RESULT[point.state]));
  fill(byId("debug"), point.debug);

  const before = point.attempts - (point.state === "running") - point.history.length;
  fill(byId("attempts-note"), point.state === "running" ? `Attempt ${point.attempts} is running.`
    : !point.history.length ? "None yet." : before > 0 && `The last ${point.history.length} of ${count(point.attempts)}.`);
  const isParallel = point.history.some((attempt) => attempt.ranks);
  fill(byId("attempts"), point.history.length > 0 && grid(
    ["Attempt", "Ending", "Ended", "Time", "Memory", ...(isParallel ? ["Ranks", "Nodes"] : ["Host"]), "Error"],
    point.history.map((attempt, at) => [
      String(Math.max(before, 0) + at + 1),
      badge({ done: "done", lost: "cancelled" }[attempt.ending] ?? "failed", attempt.ending),
      attempt.ended ? clock(attempt.ended) : "",
      attempt.seconds ? duration(attempt.seconds) : "",
      attempt.memory ? size(attempt.memory) : "",
      ...(isParallel ? [attempt.ranks, el("div", { class: "wrap" }, attempt.nodes?.join(", ") ?? attempt.host)] : [attempt.host]),
      el("div", { class: "wrap" }, attempt.error?.split("\n")[0].slice(0, 300)),
    ]).reverse()));

  byId("retry").hidden = Boolean(page.readOnly) || unsettled || point.state === "done";
  byId("cancel").hidden = Boolean(page.readOnly) || !unsettled;
  Object.assign(byId("previous"), { href: pointAddress(point.index - 1), hidden: point.index === 0 });
  Object.assign(byId("next"), { href: pointAddress(point.index + 1), hidden: point.index + 1 === point.total });
}

function showLog(log, running) {
  const node = byId("log");
  const following = node.scrollHeight - node.scrollTop - node.clientHeight < 8;
  node.hidden = !log.text;
  // As a terminal shows it: without colour codes, and with only the last state of a line that redraws itself.
  const lines = log.text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").split("\n");
  fill(node, lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n"));
  if (following) node.scrollTop = node.scrollHeight;
  fill(byId("log-note"), !log.text ? `Nothing was printed${running ? " yet" : ""}.`
    : running ? "Following its output." : log.cut && "Only the end is shown. sweepery logs has all.");
}

function showFiles({ files, pictures, cut }) {
  const link = ({ name, modified }) => apiAddress(`${path}/files/${name.toWellFormed().split("/").map(encodeURIComponent).join("/")}`, { version: modified });
  byId("pictures-card").hidden = !pictures.length;
  fill(byId("pictures"), pictures.map((file) =>
    el("a", { href: link(file), download: "" }, el("img", { src: link(file), alt: "" }), el("span", { class: "hint" }, file.name))));
  fill(byId("files"), files.length
    ? files.map((file) => el("div", { class: "file" }, el("a", { href: link(file), download: "" }, file.name), el("span", { class: "hint" }, size(file.bytes))))
    : el("p", { class: "hint card-body-pad" }, "None. What a point writes in ", el("code", {}, "sweepery.current().dir"), " is kept."));
  fill(byId("files-note"), cut && `The first ${count(files.length)}.`);
}

function showLinks({ draws_on: sources, drawn_on_by: users, cause }) {
  const none = el("p", { class: "hint card-body-pad" }, "Nothing.");
  fill(byId("sources"), sources.length ? sources.map(related) : none);
  fill(byId("users"), users.length ? users.map(related) : none.cloneNode(true));
  byId("cause-card").hidden = !cause.length;
  fill(byId("cause"), wayToCause(cause));
}

let curves = [];
function showCurve() {
  byId("curve-card").hidden = !curves.length;
  const { name, steps, values, reports } = curves.find((each) => each.name === byId("curve-y").value) ?? curves[0] ?? {};
  if (!steps) return;
  fill(byId("curve-y"), curves.map((each) => el("option", { value: each.name }, each.name)));
  fill(byId("curve-note"), steps.length < reports && `Thinned from ${count(reports)} reports, keeping peaks and troughs.`);
  const type = byId("curve-log").checked ? "log" : "linear";
  return draw("curve", [{ x: steps, y: values, name: plain(name), mode: steps.length > 60 ? "lines" : "lines+markers", line: { color: SERIES[0], width: 1.5 } }], {
    showlegend: false, uirevision: name + type, xaxis: { title: "step" }, yaxis: { title: name, type, exponentformat: "e" },
  });
}
for (const id of ["curve-y", "curve-log"]) byId(id).addEventListener("change", showCurve);
new MutationObserver(showCurve).observe(document.documentElement, { attributeFilter: ["data-bs-theme"] });

// Files can change while the point does not.
const doubt = repeat(async () => {
  const found = shown && await api(`${path}/doubts`).catch((error) => !error.away && { changed: [], findings: [error.message] });
  if (!found) return;
  const changed = found.changed.length > 0 && `Changed since this point ran: ${found.changed.join(", ")}.`;
  fill(byId("doubts"), [changed, ...found.findings.map(rich)].filter(Boolean).map((line) => el("p", { class: "note" }, line)));
}, 10000);

let shown;
const hurry = live(async () => {
  const point = await api(path, { text: 1 });
  show(point);
  byId("links").hidden = !point.in_study;
  if (point.in_study) showLinks(await api(`${path}/links`));
  const version = JSON.stringify([point.id, point.state, point.history.at(-1)?.ended]);
  if (version === shown && point.state !== "running") return;
  const [log, files, reported] = await Promise.all(["log", "files", "curves"].map((topic) => api(`${path}/${topic}`)));
  byId("content").hidden = false; // or the log could not be scrolled to its end
  showLog(log, point.state === "running");
  showFiles(files);
  shown = version;
  doubt();
  curves = reported.curves;
  await showCurve();
});

byId("batch").href = address(batchPath(), { owner: page.owner });
changeOnClick(byId("retry"), `${path}/retry`, { then: hurry });
changeOnClick(byId("cancel"), `${path}/cancel`, { question: () => `Cancel point ${page.index}?`, then: hurry });
byId("copy").addEventListener("click", () => {
  // The newer clipboard API is withheld from pages served by plain HTTP under a host's name.
  getSelection().selectAllChildren(byId("debug"));
  if (!document.execCommand("copy")) return;
  fill(byId("copy"), "Copied");
  setTimeout(() => fill(byId("copy"), "Copy"), 2000);
});
