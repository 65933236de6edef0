// What the reader has chosen on a batch's page, and the panels that follow it. Choices are kept in the address,
// so that Back and a bookmark return to them.

import { theme } from "./charts.js";
import { byId, el, fill, repeat } from "./common.js";

export const choices = new URLSearchParams(location.search);
export const known = { batch: null, columns: [] };

const panels = [];
export const refresh = () => panels.forEach((hurry) => hurry());

// A new filter is a step in the history, since a click on the map makes one.
export function choose(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value == null) choices.delete(name);
    else choices.set(name, value);
  }
  history["where" in changes ? "pushState" : "replaceState"](null, "", `?${choices}`);
  refresh();
}

addEventListener("popstate", () => {
  for (const name of [...choices.keys()]) choices.delete(name);
  new URLSearchParams(location.search).forEach((value, name) => choices.set(name, value));
  refresh();
});
new MutationObserver(refresh).observe(document.documentElement, { attributeFilter: ["data-bs-theme"] });

export const filter = (where) => choose({ where: where || null, offset: null });

// Fills a menu, and returns what is chosen in it. `usual` holds until the reader chooses.
export function menu(id, options, usual) {
  const chosen = [choices.get(id), usual, options[0]].find((each) => options.includes(each));
  fill(byId(id), [...new Set(options)].map((name) => el("option", { value: name }, name || "none")));
  return (byId(id).value = chosen);
}

export const ticked = (id) => (byId(id).checked = choices.has(id));

for (const control of document.querySelectorAll(".controls select, .controls input")) {
  const value = () => (control.type === "checkbox" ? (control.checked ? "1" : null) : control.value);
  control.addEventListener("change", () => choose({ [control.id]: value() }));
}

// Calls `show` whenever the batch or what `asked` returns has changed; nothing is asked for while that is null.
// `show` returns false if the table was not all read. `refuse` is given the words of an error.
export function panel(asked, show, refuse) {
  let shown;
  const hurry = repeat(async () => {
    const { batch } = known;
    const query = batch && asked();
    if (!query) return;
    const version = JSON.stringify([query, theme(), batch.id, batch.total, batch.pending, batch.running, batch.done, batch.failed, batch.settled]);
    if (version === shown) return;
    try {
      shown = (await show(query)) === false ? null : version;
      if (!shown && batch.settled) hurry();
    } catch (error) {
      shown = error.status === 400 ? version : null;
      if (!error.away) refuse(error.message);
    }
  }, 1500);
  panels.push(hurry);
}
