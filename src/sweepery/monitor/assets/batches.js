import {
  address, api, bar, batchPath, byId, count, el, fill, live, metric, notes, outlook, plural, rate, tally,
} from "./common.js";

const MOST_SHOWN = 200;

function row(batch) {
  const [headline, detail] = outlook(batch);
  const owner = batch.full_name === batch.name ? null : batch.owner;
  return el("div", { class: "batch-row", "data-batch": batch.full_name },
    el("div", { class: "batch-name" },
      el("a", { href: address(batchPath(batch.name), { owner }) }, batch.full_name),
      el("p", { class: "hint" }, plural(batch.total, "point"), batch.rate != null && ` at ${rate(batch.rate)}`)),
    el("div", { class: "batch-progress" }, bar(batch), el("div", { class: "tallies" }, tally(batch))),
    el("div", { class: "batch-outlook" }, el("strong", {}, headline), el("p", { class: "hint" }, detail)),
    notes(batch));
}

const hurry = live(async () => {
  const batches = await api("/batches");
  const sum = (state) => count(batches.reduce((total, batch) => total + batch[state], 0));
  byId("none").hidden = batches.length > 0;
  byId("some").hidden = batches.length === 0;
  byId("search").hidden = batches.length < 8 && !byId("search").value;
  fill(byId("figures"),
    metric("Points running", sum("running"), "", "active"),
    metric("Pending", sum("pending"), "", "idle"),
    metric("Done", sum("done"), "", "success"),
    metric("Failed", sum("failed"), "", "danger"));
  const wanted = byId("search").value.toLowerCase();
  const found = batches.filter((batch) => batch.full_name.toLowerCase().includes(wanted));
  fill(byId("batches"), found.length ? found.slice(0, MOST_SHOWN).map(row) : el("p", { class: "empty" }, "No batch has such a name."));
  fill(byId("more"), found.length > MOST_SHOWN && `${count(found.length - MOST_SHOWN)} older ones are not shown. Find them by name.`);
});
byId("search").addEventListener("input", hurry);
