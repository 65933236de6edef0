// The submitter's batches, and the results of one.

import {$, acting, button, count, download, json, make, points, request, session, size} from "./common.js";

const PAGE_POINTS = 25;
const cards = new Map();
let shown = null;

function duration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

// A card is made once and then updated, so that polling does not take the focus or close a menu.
function makeCard(name, task) {
  const path = ["batches", name];
  const change = (method, more, question) => async () => {
    if (question && !confirm(question)) return;
    await request(method, [...path, ...more]);
    await showBatches();
  };
  const kinds = {"": "Download", csv: "Table (CSV)", xlsx: "Table (Excel)", parquet: "Table (Parquet)", json: "Table (JSON)", log: "Logs", zip: "Output files"};
  const menu = make("select", {ariaLabel: "Download"}, ...Object.entries(kinds).map(([value, label]) => make("option", {value}, label)));
  menu.onchange = acting("#watching", async () => {
    const ending = menu.value, part = {log: "logs", zip: "outputs"}[ending];
    menu.value = "";
    await download(`${name}.${ending}`, [...path, part ?? "table"], part ? "" : `?format=${ending}`);
  });
  const card = {
    bar: make("progress", {ariaLabel: "Settled points"}), counts: make("div", {}), notes: make("div", {className: "hint"}),
    cancel: button("Cancel", "#watching", change("POST", ["cancel"])),
    retry: button("Retry", "#watching", change("POST", ["retry"])),
  };
  const results = button("Results", "#watching", async () => {
    shown = {name, offset: 0};
    $("#point").replaceChildren();
    await showResults();
    $("#results").scrollIntoView({block: "nearest"});
  });
  const retire = button("Retire", "#watching", change("DELETE", [], `Remove ${name} with its results, logs and files?`));
  card.element = make("div", {className: "batch"},
    make("div", {}, make("strong", {}, name), make("div", {className: "hint"}, task)),
    card.bar, make("div", {}, card.counts, card.notes),
    make("div", {className: "line"}, results, menu, card.cancel, card.retry, retire));
  $("#batches").prepend(card.element);
  return card;
}

export async function showBatches() {
  const asker = session.token, batches = await json("GET", ["batches"]);
  if (session.token !== asker) return;
  for (const [name, card] of cards) {
    if (batches.some((batch) => batch.name === name && batch.created === card.batch.created)) continue;
    card.element.remove();
    cards.delete(name);
    if (shown?.name === name) [shown, $("#results").hidden] = [null, true];
  }
  let isStale = false;
  for (const batch of batches) {
    if (!cards.has(batch.name)) cards.set(batch.name, makeCard(batch.name, batch.task));
    const card = cards.get(batch.name), open = batch.pending + batch.running;
    const counts = ["done", "failed", "cancelled", "running", "pending"].filter((state) => batch[state])
      .map((state) => `${count(batch[state])} ${state}`).join(", ");
    isStale ||= shown?.name === batch.name && counts !== card.counts.textContent;
    card.batch = batch;
    Object.assign(card.bar, {max: batch.total, value: batch.total - open});
    card.counts.textContent = counts;
    card.notes.textContent = [...(batch.eta ? [`About ${duration(batch.eta)} left.`] : []), ...batch.notes].join(" ");
    card.cancel.disabled = !open;
    card.retry.disabled = !(batch.failed + batch.cancelled);
  }
  $("#no-batches").hidden = batches.length > 0;
  if (isStale) await showResults();
}

async function showResults() {
  const {name, offset} = shown, {total} = cards.get(name).batch;
  const reply = await request("GET", ["batches", name, "table"], undefined, `?offset=${offset}&limit=${PAGE_POINTS}`);
  // An integer too long for a double is shown as it was written.
  const exact = (_, value, context) => (Number.isInteger(value) && !Number.isSafeInteger(value) && context ? context.source : value);
  const rows = JSON.parse(await reply.text(), exact);
  if (shown?.name !== name || shown.offset !== offset) return;
  const telling = (column) => !column.startsWith("_") || ["_repeat", "_state"].includes(column)
    || (["_error", "_pruned"].includes(column) && rows.some((row) => row[column]));
  const columns = Object.keys(rows[0] ?? {}).filter(telling);
  const text = (value) => (value === null ? "" : typeof value === "object" ? JSON.stringify(value) : String(value)).slice(0, 500);
  $("#table").replaceChildren(
    make("tr", {}, ...["Point", ...columns].map((column) => make("th", {}, column))),
    ...rows.slice(0, 1000).map((row) => make("tr", {className: row._state},
      make("td", {}, button(String(row._index), "#results", () => showPoint(name, row._index))),
      ...columns.map((column) => make("td", {title: text(row[column])}, text(row[column]))))),
  );
  $("#results h2").textContent = `Results of ${name}`;
  $("#span").textContent = `${count(offset)} to ${count(Math.min(offset + PAGE_POINTS, total) - 1)} of ${points(total)}`;
  $("#earlier").disabled = !offset;
  $("#later").disabled = offset + PAGE_POINTS >= total;
  $("#results").hidden = false;
}

async function showPoint(name, index) {
  const path = ["batches", name, "points", index], point = await json("GET", path);
  $("#point").replaceChildren(
    make("h3", {}, `Point ${index}: ${point.state}`),
    make("p", {className: "message error"}, point.error ?? ""),
    make("pre", {}, point.log || "It has printed nothing."),
    make("div", {className: "line"}, ...point.files.map((file) => button(`${file.name} (${size(file.size)})`, "#results",
      () => download(file.name.split("/").pop(), [...path, "files", file.name])))),
  );
  $("#point").scrollIntoView({block: "nearest"});
}

const turn = (step) => acting("#results", () => {
  shown.offset += step * PAGE_POINTS;
  return showResults();
});

export function forgetBatches() {
  shown = null;
  cards.clear();
}

$("#earlier").onclick = turn(-1);
$("#later").onclick = turn(1);
