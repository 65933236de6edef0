// The fields of a submission. The pool reads what is typed; this keeps it, and shows what the pool makes of it.

import {showBatches} from "./batches.js";
import {$, acting, json, make, session, tell} from "./common.js";

const PAUSE_MS = 250, REFUSED = "Nothing was submitted. See why above.";
let tasks = [], timer, edits = 0;

const fields = () => [...document.querySelectorAll("#order [data-field]")];
const chosen = () => tasks[$("#task").selectedIndex];
const draft = () => ({task: chosen().name, fields: Object.fromEntries(fields().map((each) => [each.dataset.field, each.value]))});

// What was typed stays in this tab, for each owner and task.
const key = (...more) => JSON.stringify(["sweepery-draft", session.me.owner, ...more]);
const keep = () => sessionStorage.setItem(key(chosen().name), JSON.stringify(draft().fields));

export async function showTasks() {
  tasks = await json("GET", ["tasks"]);
  const last = sessionStorage.getItem(key());
  $("#task").replaceChildren(...tasks.map(({name}) => make("option", {selected: name === last}, name)));
  $("#order").hidden = !($("#no-tasks").hidden = tasks.length > 0);
  if (tasks.length) showTask();
}

export function forgetOrder() {
  tasks = [];
  edits++;
  $("#name").placeholder = "";
  $("#order").reset();
  showRemarks([]);
}

function showTask() {
  const task = chosen(), kept = JSON.parse(sessionStorage.getItem(key(task.name))) ?? {};
  edits++;
  sessionStorage.setItem(key(), task.name);
  $("#about").textContent = task.about;
  $("#name").placeholder = task.name;
  const labelled = (label, field, tag, properties) => {
    const input = make(tag, {autocapitalize: "none", spellcheck: false, ...properties});
    input.dataset.field = field;
    return [make("label", {htmlFor: input.id}, label), input];
  };
  const rows = task.parameters.map((parameter, at) => {
    const optional = parameter.default === null ? "optional" : `default: ${parameter.default}`;
    const placeholder = parameter.file ? "file(NAME) or files(PATTERN)" : parameter.required ? "" : optional;
    const row = labelled(parameter.name, `${parameter.name}=`, "input", {id: `parameter-${at}`, ariaRequired: parameter.required, placeholder});
    if (parameter.file) row[1].setAttribute("list", "uploads");
    return row;
  });
  if (task.any_name) rows.push(labelled("Others", "others", "textarea", {id: "others", placeholder: "NAME=VALUES, one a line"}));
  $("#parameters").replaceChildren(...rows.flat());
  for (const field of fields()) {
    field.value = kept[field.dataset.field] ?? field.options?.[0].value ?? "";
    field.setAttribute("aria-describedby", `${field.id}-remarks`);
    if (!$(`#${field.id}-remarks`)) field.after(make("div", {id: `${field.id}-remarks`, className: "remarks"}));
  }
  $("#order details").open ||= ["repeat", "seed", "sample"].some((name) => kept[name]) || $("#if-changed").selectedIndex > 0;
  $("#order").classList.remove("tried");
  tell("#submitting", "");
  showRemarks([]);
  reviewSoon();
}

function showRemarks(remarks) {
  const line = ({kind, text}) => make("div", {className: kind}, text);
  const wrong = $("#order").classList.contains("tried") ? ["mistake", "missing"] : ["mistake"];
  for (const field of fields()) {
    const own = remarks.filter((remark) => remark.field === field.dataset.field);
    const isWrong = own.some((remark) => wrong.includes(remark.kind));
    $(`#${field.id}-remarks`)?.replaceChildren(...own.map(line));
    field.ariaInvalid = isWrong;
    if (isWrong && field.closest("details")) $("#order details").open = true;
  }
  $("#summary").replaceChildren(...remarks.filter((remark) => !remark.field).map(line));
}

// Returns the pool's review, or nothing if the fields have changed meanwhile.
async function review() {
  clearTimeout(timer);
  if (!chosen()) return null;
  const before = edits;
  const found = await json("POST", ["draft"], JSON.stringify(draft()))
    .catch((error) => ({remarks: [{kind: "mistake", text: error.message}]}));
  if (edits !== before) return null;
  showRemarks(found.remarks);
  return found;
}

export function reviewSoon() {
  clearTimeout(timer);
  timer = setTimeout(review, PAUSE_MS);
}

async function submit() {
  $("#order").classList.add("tried");
  const found = await review();
  if (!session.me) return;
  if (!found) throw new Error("Nothing was submitted, since the fields changed meanwhile. Submit again.");
  if (!found.order) {
    $("#order [aria-invalid=true]")?.focus();
    throw new Error(REFUSED);
  }
  if (found.question && !confirm(found.question)) throw new Error("Nothing was submitted. For a batch of its own, give it another name.");
  await send(found);
}

async function send({order, outcome}) {
  try {
    await json("POST", ["batches"], order);
  } catch (error) {
    // If the task or the batch has just changed, a new review says so beside the field.
    const again = await review();
    throw again?.remarks.some((remark) => remark.field && remark.kind === "mistake") ? new Error(REFUSED) : error;
  }
  showRemarks([]);
  tell("#submitting", outcome);
  await showBatches();
}

$("#task").onchange = showTask;
$("#clear").onclick = () => {
  sessionStorage.removeItem(key(chosen().name));
  showTask();
};
$("#order").oninput = ({target}) => {
  if (!target.dataset.field) return;
  edits++;
  keep();
  tell("#submitting", "");
  reviewSoon();
};
$("#order").onsubmit = acting("#submitting", submit);
