// The submitters' form. Text from the pool only ever becomes text nodes. The token lives in this tab alone.

const PAGE_POINTS = 25, POLL_MS = 1500;
const PERSONAL = "#who #task #about #parameters #files #uploads #room #batches #span #table #point";
const $ = (selector) => document.querySelector(selector);
let token = sessionStorage.getItem("sweepery-token");
let me, tasks = [], files = [], shown = null;
const cards = new Map();

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)}${"BKMGT"[power]}`;
}

function duration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

const count = (number) => number.toLocaleString("en");
const points = (number) => `${count(number)} point${number === 1 ? "" : "s"}`;

async function request(method, path, body, query = "") {
  const url = `api/sweepery/submit/${path.map(encodeURIComponent).join("/")}${query}`;
  let reply;
  try {
    reply = await fetch(url, {method, body, headers: {Authorization: `Bearer ${token}`}});
  } catch {
    throw new Error("The pool does not answer. Its monitor may have stopped.");
  }
  if (reply.ok) return reply;
  const {error} = await reply.json().catch(() => ({error: `The pool answered ${reply.status}.`}));
  if (reply.status === 401) signOut(error);
  throw new Error(error);
}

const json = async (...args) => (await request(...args)).json();

function tell(section, text, isError = false) {
  const message = $(`${section} > .message`);
  message.textContent = text;
  message.classList.toggle("error", isError);
}

// An event handler that reports in its section, and cannot be set off twice at once.
function acting(section, work) {
  let busy = false;
  return async (event) => {
    event?.preventDefault();
    if (busy) return;
    busy = true;
    tell(section, "");
    try {
      await work();
    } catch (error) {
      tell(section, error.message, true);
    } finally {
      busy = false;
    }
  };
}

const button = (label, section, work) => make("button", {onclick: acting(section, work)}, label);

async function download(name, path, query) {
  const href = URL.createObjectURL(await (await request("GET", path, undefined, query)).blob());
  make("a", {href, download: name}).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

function signOut(reason) {
  token = me = shown = null;
  sessionStorage.removeItem("sweepery-token");
  cards.clear();
  for (const part of PERSONAL.split(" ")) $(part).replaceChildren();
  for (const text of document.querySelectorAll("main .message, #trouble, #results h2")) text.textContent = "";
  $("#name").placeholder = "";
  $("#order").reset();
  $("main").hidden = $("#sign-out").hidden = $("#results").hidden = true;
  $("#door").hidden = false;
  tell("#door", reason, true);
}

async function signIn() {
  me = await json("GET", ["me"]);
  tasks = await json("GET", ["tasks"]);
  sessionStorage.setItem("sweepery-token", token);
  $("#who").textContent = me.owner;
  $("#task").replaceChildren(...tasks.map((task) => make("option", {}, task.name)));
  $("#order").hidden = !($("#no-tasks").hidden = tasks.length > 0);
  if (tasks.length) showTask();
  await Promise.all([showFiles(), showBatches()]);
  $("main").hidden = $("#sign-out").hidden = false;
  $("#door").hidden = true;
}

function showTask() {
  const task = tasks[$("#task").selectedIndex];
  $("#about").textContent = task.about;
  $("#name").placeholder = task.name;
  const fields = task.parameters.flatMap((parameter, at) => {
    const optional = parameter.default === null ? "optional" : `default: ${parameter.default}`;
    const placeholder = parameter.file ? "file(NAME) or files(PATTERN)" : parameter.required ? "" : optional;
    const input = make("input", {id: `parameter-${at}`, required: parameter.required, placeholder, autocomplete: "off"});
    if (parameter.file) input.setAttribute("list", "uploads");
    return [make("label", {htmlFor: input.id}, parameter.name), input];
  });
  if (task.any_name) {
    fields.push(make("label", {htmlFor: "others"}, "Others"), make("textarea", {id: "others", placeholder: "NAME=VALUES, one a line"}));
  }
  $("#parameters").replaceChildren(...fields);
}

async function submit() {
  const task = tasks[$("#task").selectedIndex];
  const number = (id) => ($(id).value === "" ? null : Number($(id).value));
  const values = task.parameters.flatMap((parameter, at) => {
    const text = $(`#parameter-${at}`).value.trim();
    return text ? [`${parameter.name}=${text}`] : [];
  });
  values.push(...($("#others")?.value ?? "").split("\n").map((line) => line.trim()).filter(Boolean));
  const options = {
    name: $("#name").value.trim() || null, repeat: number("#repeat"), seed: number("#seed"), if_changed: $("#if-changed").value,
  };
  const batch = await json("POST", ["batches"], JSON.stringify({task: task.name, values, sample: number("#sample"), options}));
  tell("#submitting", `Submitted ${points(batch.submitted)} to ${batch.name}, which has ${count(batch.total)}.`);
  await showBatches();
}

async function showFiles() {
  files = await json("GET", ["files"]);
  $("#files").replaceChildren(...files.map((file) => make("tr", {},
    make("td", {title: file.name}, file.name),
    make("td", {}, size(file.size)),
    make("td", {}, button("Remove", "#sandbox", async () => {
      await request("DELETE", ["files", file.name]);
      await showFiles();
    })),
  )));
  $("#uploads").replaceChildren(...files.map((file) => make("option", {value: `file(${file.name})`})));
  const used = files.reduce((sum, file) => sum + file.size, 0);
  $("#room").textContent = `${size(used)} of ${size(me.limits.sandbox_bytes)} used; up to ${size(me.limits.file_bytes)} a file. `
    + "A batch keeps a copy of each file as it was when submitted.";
}

async function upload() {
  const chosen = [...$("#upload").files];
  $("#upload").value = "";
  $("#upload").disabled = true;
  try {
    for (const file of chosen) {
      // The pool cuts a large body short, and the browser would then not show why.
      const room = me.limits.sandbox_bytes - files.reduce((sum, each) => sum + (each.name === file.name ? 0 : each.size), 0);
      const most = Math.max(0, Math.min(room, me.limits.file_bytes));
      if (file.size > most) throw new Error(`${file.name} is ${size(file.size)}, and there is room for ${size(most)}.`);
      tell("#sandbox", `Uploading ${file.name}...`);
      await request("PUT", ["files", file.name], file);
      await showFiles();
    }
    tell("#sandbox", "");
  } finally {
    $("#upload").disabled = false;
  }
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

async function showBatches() {
  const asker = token, batches = await json("GET", ["batches"]);
  if (token !== asker) return;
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
    || (column === "_error" && rows.some((row) => row._error));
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

async function poll() {
  if (me && !document.hidden) {
    await showBatches().then(() => "", (error) => (me ? error.message : "")).then((text) => { $("#trouble").textContent = text; });
  }
  setTimeout(poll, POLL_MS);
}

const turn = (step) => acting("#results", () => {
  shown.offset += step * PAGE_POINTS;
  return showResults();
});

$("#sign-in").onsubmit = acting("#door", () => {
  token = $("#token").value.replace(/[^!-~]/g, "");
  $("#token").value = "";
  return signIn();
});
$("#sign-out").onclick = () => signOut("");
$("#task").onchange = showTask;
$("#order").onsubmit = acting("#submitting", submit);
$("#upload").onchange = acting("#sandbox", upload);
$("#earlier").onclick = turn(-1);
$("#later").onclick = turn(1);

if (token) await acting("#door", signIn)();
$("#door").hidden = !$("main").hidden;
poll();
