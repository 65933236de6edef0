// What all pages share. Users' text reaches a page only through `el` and `rich`, which make text nodes.

export const page = document.getElementById("sweepery").dataset;
export const STATES = ["done", "failed", "cancelled", "running", "pending"];
export const byId = (id) => document.getElementById(id);

export function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

// Leaves the node alone if nothing differs, so that a selection or a click survives a refresh.
export function fill(node, ...children) {
  const fresh = [...el("div", {}, ...children).childNodes];
  if (fresh.length !== node.childNodes.length) return node.replaceChildren(...fresh);
  fresh.forEach((child, at) => {
    const old = node.childNodes[at];
    if (old.isEqualNode(child)) return;
    if (old.nodeType === Node.ELEMENT_NODE && old.cloneNode().isEqualNode(child.cloneNode())) {
      fill(old, ...child.childNodes);
    } else old.replaceWith(child);
  });
}

// A message, with what stands in backticks as code.
export const rich = (text) => text.split("`").map((part, at) => (at % 2 ? el("code", {}, part) : part));

export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return page.prefix + path + (given.length ? `?${new URLSearchParams(given)}` : "");
}

export const batchPath = (name = page.name) => `/batches/${encodeURIComponent(name)}`;
export const pointAddress = (index) => address(`${batchPath()}/points/${index}`, { owner: page.owner });
export const openPoint = (index) => location.assign(pointAddress(index));
export const apiAddress = (path, query = {}) => address(`/api/sweepery${path}`, { owner: page.owner, ...query });

export async function api(path, query = {}, method = "GET") {
  let response, content;
  try {
    // From the origin, because a browser refuses a relative address on a page that was opened as user:password@host.
    response = await fetch(location.origin + apiAddress(path, query), { method });
    content = response.status === 401 ? { error: "The login has changed. Reload this page." } : await response.json();
  } catch {
    const words = "The monitor does not answer. Check that `sweepery monitor` and your ssh tunnel are running.";
    throw Object.assign(new Error(words), { away: true });
  }
  if (!response.ok) throw Object.assign(new Error(content.error), { status: response.status, away: response.status === 503 });
  return content;
}

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Calls `step` now and then over and over, never twice at once. Returns a function that hurries the next call.
export function repeat(step, milliseconds) {
  let hurried = false;
  let wake = () => {};
  const hurry = () => {
    hurried = true;
    wake();
  };
  document.addEventListener("visibilitychange", hurry);
  queueMicrotask(async () => {
    for (let first = true; ; first = false) {
      const began = performance.now();
      hurried = false;
      if (first || !document.hidden) await step();
      // A slow answer is asked for less often, since the monitor may be on a login node.
      const rest = Math.max(milliseconds, 3 * (performance.now() - began));
      if (!hurried) await Promise.race([pause(rest), new Promise((resolve) => (wake = resolve))]);
    }
  });
  return hurry;
}

// `repeat` for a page's main request, with the states of loading and of trouble.
export function live(step, milliseconds = 1000) {
  return repeat(async () => {
    let trouble = null;
    try {
      await step();
    } catch (error) {
      trouble = error;
    }
    const gone = trouble?.status === 404;
    if (!trouble || gone) byId("content").hidden = gone;
    byId("loading").hidden = true;
    byId("trouble").hidden = !trouble;
    byId("sweepery").classList.toggle("stale", Boolean(trouble));
    byId("live-dot").className = `status-dot status-dot-${trouble ? "error" : "live"}`;
    fill(byId("live"), gone ? "Not found" : trouble ? "Offline" : "Live");
    if (trouble) fill(byId("trouble"), rich(trouble.message), !gone && " This page keeps trying.");
  }, milliseconds);
}

let messageTimer;
export function tell(text, kind = "info") {
  Object.assign(byId("message"), { className: `alert alert-${kind} ${kind === "info" ? "" : "alert-dismissible"}`, hidden: false });
  fill(byId("message"), rich(text));
  clearTimeout(messageTimer);
  const dismiss = () => (byId("message").hidden = true);
  if (kind === "info") messageTimer = setTimeout(dismiss, 8000);
  else byId("message").append(Object.assign(el("button", { class: "btn-close", "aria-label": "Close" }), { onclick: dismiss }));
}

// Makes a button retry or cancel. `question` gives what to ask first, if anything.
export function changeOnClick(button, path, { question = () => null, query = () => ({}), then }) {
  button.addEventListener("click", async () => {
    const asked = query(); // of what is on the page now
    if (question() && !confirm(question())) return;
    button.disabled = true;
    try {
      const { points, edited = [] } = await api(path, asked, "POST");
      const said = `${plural(points, "point")} ${path.endsWith("retry") ? "will run again" : "cancelled"}`;
      if (!edited.length) tell(`${said}.`);
      else tell(`${said}, with the stored code. To use ${edited.join(", ")} as edited since, submit the sweep again.`, "warning");
    } catch (error) {
      tell(error.message, "danger");
    }
    button.disabled = false;
    then();
  });
}

export const count = (number) => number.toLocaleString("en-US");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : noun.endsWith("ch") ? "es" : "s"}`;
export const figure = (number, digits = 3) => number.toLocaleString("en-US", { maximumSignificantDigits: digits });

export function rounded(number, digits = 6) {
  const near = Number(number.toPrecision(digits));
  return near && (Math.abs(near) < 1e-4 || Math.abs(near) >= 1e6) ? near.toExponential() : String(near);
}

export function duration(seconds) {
  if (seconds < 0.995) return `${figure(seconds * 1000, seconds < 0.1 ? 2 : 3)}ms`;
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 9.95 ? 1 : 0)}s`;
  const whole = Math.round(seconds);
  const two = (large, small) => `${Math.floor(whole / large[0])}${large[1]} ${String(Math.floor((whole % large[0]) / small[0])).padStart(2, "0")}${small[1]}`;
  const units = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"]];
  const at = units.findIndex(([size]) => whole >= size);
  return two(units[at], units[at + 1]);
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))}${"BKMGT"[power]}`;
}

export function clock(epoch) {
  const date = new Date(epoch * 1000);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString(undefined, { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}

export function rate(perSecond) {
  if (perSecond >= 1) return `${figure(perSecond)}/s`;
  return perSecond * 60 >= 1 ? `${figure(perSecond * 60)}/min` : `${figure(perSecond * 3600)}/h`;
}

export const badge = (state, text = state) => el("span", { class: `state state-${state}` }, text);

export const metric = (label, value, detail = "", kind = "") =>
  el("article", { class: `metric-card ${kind && `metric-card-${kind}`}` },
    el("p", { class: "metric-label" }, label),
    el("p", { class: "metric-value" }, value),
    el("p", { class: "hint" }, detail));

export const grid = (headings, rows) =>
  el("table", { class: "table grid" },
    el("thead", {}, el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)))),
    el("tbody", {}, rows.map((cells) => el("tr", {}, cells.map((cell) => el("td", {}, cell))))));

// What holds a batch up.
export const notes = (batch) => batch.notes.length > 0 && el("p", { class: "note" }, rich(batch.notes.join(" ")));

export function bar(batch) {
  const present = STATES.filter((state) => batch[state]);
  const label = present.map((state) => `${count(batch[state])} ${state}`).join(", ");
  return el("div", { class: "bar", role: "img", "aria-label": label },
    present.map((state) => el("span", { class: `fill-${state}`, style: `flex-grow: ${batch[state] / batch.total * 100}` })));
}

export const tally = (batch) =>
  STATES.filter((state) => batch[state]).map((state) =>
    el("span", { class: "tally", "data-state": state }, el("i", { class: `fill-${state}` }), `${count(batch[state])} ${state}`));

// The answer to "when will it finish": a headline, and a line under it.
export function outlook(batch) {
  if (batch.settled) {
    const word = batch.cancelled ? "Cancelled" : batch.failed ? `${count(batch.failed)} failed` : "Finished";
    return [word, `ended ${clock(batch.settled)}${batch.elapsed == null ? "" : `, after ${duration(batch.elapsed)}`}`];
  }
  if (batch.open && (batch.running || !batch.pending)) return [batch.running ? "Running" : "Open", "its program may add points"];
  if (batch.eta != null && batch.workers) return [`${batch.eta < 59 ? `${Math.ceil(batch.eta)}s` : duration(batch.eta)} left`, `ends about ${clock(Date.now() / 1000 + batch.eta)}`];
  return batch.running && batch.workers ? ["Running", "no estimate yet"] : ["Waiting", "nothing is running"];
}
