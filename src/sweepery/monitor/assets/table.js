// A batch's table and its filter. The monitor sorts, filters and pages it.

import {
  api, apiAddress, badge, batchPath, byId, changeOnClick, count, duration, el, fill, page, plural, pointAddress, rich,
  rounded, size,
} from "./common.js";
import { choices, choose, filter, known, panel, refresh } from "./view.js";

const ROWS = 25;
const FIRST = ["_index", "_state"];
const HIDDEN = ["_code", "_seed"];
const WRITTEN = { _seconds: duration, _memory: size };
let matched = 0;
let applied;
let shown; // the filter of the rows on the page, and the monitor's token for their points

const offset = () => Math.max(0, parseInt(choices.get("offset"), 10) || 0);
const numeric = (column) => ["int", "float"].includes(column.type) && column.name !== "_index";

function heading(column) {
  const name = `\`${column.name.replaceAll("`", "``")}\``;
  const order = { [name]: "ascending", [`-${name}`]: "descending" }[choices.get("sort")];
  return el("th", { scope: "col", class: `${column.role} ${numeric(column) ? "number" : ""}`, "aria-sort": order },
    el("button", { "data-sort": order === "ascending" ? `-${name}` : name, title: "Sort" }, column.name));
}

function cell(column, text) {
  if (text == null) return el("td");
  if (column.name === "_index") return el("td", {}, el("a", { href: pointAddress(text) }, text));
  if (column.name === "_state") return el("td", {}, badge(text));
  const long = column.type === "float" && text.length > 9 && Number.isFinite(Number(text));
  const written = Object.hasOwn(WRITTEN, column.name) ? WRITTEN[column.name](Number(text)) : long ? rounded(Number(text)) : text;
  return el("td", { class: numeric(column) ? "number" : null, title: long || text.length > 30 ? text : null }, written);
}

function show(table, query) {
  const telling = ({ name }) => !HIDDEN.includes(name) && (name !== "_error" || known.batch.failed || (known.batch.in_study && known.batch.cancelled));
  const columns = [
    ...FIRST.map((name) => table.columns.find((column) => column.name === name)).filter(Boolean),
    ...table.columns.filter((column) => !FIRST.includes(column.name) && telling(column)),
  ];
  fill(byId("table"),
    el("thead", {}, el("tr", {}, columns.map(heading))),
    el("tbody", {}, table.rows.map((row) => el("tr", {}, columns.map((column) => cell(column, row[column.name]))))));
  const partly = table.loaded < table.points && (table.current
    ? ` Only the first ${count(table.loaded)} of ${count(table.points)} points fit here; a download has all.`
    : ` Reading: ${count(table.loaded)} of ${count(table.points)} points so far.`);
  fill(byId("table-note"),
    matched ? `Rows ${count(query.offset + 1)} to ${count(query.offset + table.rows.length)} of ${count(matched)}` : "No rows",
    query.where ? " that match the filter." : ".", partly);
  byId("pager").hidden = matched <= ROWS;
  byId("first").disabled = byId("previous").disabled = query.offset === 0;
  byId("last").disabled = byId("next").disabled = query.offset + ROWS >= matched;
  shown = { ...table.shown, where: query.where };
  const changeable = !page.readOnly && table.shown && table.loaded === table.points;
  byId("retry-matching").hidden = !changeable;
  byId("cancel-matching").hidden = !changeable || Boolean(known.batch.settled);
}

panel(() => {
  const [where, sort] = [choices.get("where"), choices.get("sort")];
  if (where !== applied) {
    byId("where").value = (applied = where) ?? "";
    byId("clear").hidden = !where;
    byId("retry-matching").hidden = byId("cancel-matching").hidden = true;
  }
  for (const format of ["csv", "parquet", "xlsx"]) {
    byId(format).href = apiAddress(`${batchPath()}/table.${format}`, { where, sort });
  }
  return known.batch.has_table ? { where, sort, offset: offset() } : null;
}, async (query) => {
  const table = await api(`${batchPath()}/table`, { ...query, limit: ROWS, text: 1, wait: 300 });
  matched = table.matched;
  if (query.offset && query.offset >= matched && table.current) return choose({ offset: null });
  byId("filter-note").hidden = true;
  show(table, query);
  if (table.columns.length && JSON.stringify(table.columns) !== JSON.stringify(known.columns)) {
    known.columns = table.columns;
    refresh();
  }
  return table.current;
}, (words) => {
  byId("filter-note").hidden = false;
  fill(byId("filter-note"), rich(words));
  fill(byId("table"));
  fill(byId("table-note"), "No rows.");
  byId("pager").hidden = byId("retry-matching").hidden = byId("cancel-matching").hidden = true;
});

byId("filter").addEventListener("submit", (event) => {
  event.preventDefault();
  filter(byId("where").value.trim());
});
byId("clear").addEventListener("click", () => filter(null));
byId("table").addEventListener("click", ({ target }) => target.dataset.sort && choose({ sort: target.dataset.sort, offset: null }));

const steps = {
  first: () => 0,
  previous: () => Math.max(0, offset() - ROWS),
  next: () => offset() + ROWS,
  last: () => Math.floor((matched - 1) / ROWS) * ROWS,
};
for (const [id, step] of Object.entries(steps)) {
  byId(id).addEventListener("click", () => choose({ offset: step() || null }));
}

export function changeMatching(then) {
  const questions = {
    retry: () => `Run the ${plural(shown.points, "point")} where ${shown.where} again? Any results they have are replaced.`,
    cancel: () => `Cancel what is unfinished of the ${plural(shown.points, "point")} where ${shown.where}?`,
  };
  for (const [action, question] of Object.entries(questions)) {
    changeOnClick(byId(`${action}-matching`), `${batchPath()}/${action}`, { question, query: () => ({ shown: shown.token }), then });
  }
}
