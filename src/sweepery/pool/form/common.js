// What the parts of the form share: requests to the pool, and messages.

export const $ = (selector) => document.querySelector(selector);
// `me` is what the pool says of the token's holder, once it has accepted the token.
export const session = {token: null, me: null, onRefused: null};

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)}${"BKMGT"[power]}`;
}

export const count = (number) => number.toLocaleString("en");
export const points = (number) => `${count(number)} point${number === 1 ? "" : "s"}`;

export async function request(method, path, body, query = "") {
  const url = `api/sweepery/submit/${path.map(encodeURIComponent).join("/")}${query}`;
  let reply;
  try {
    reply = await fetch(url, {method, body, headers: {Authorization: `Bearer ${session.token}`}});
  } catch {
    throw new Error("The pool does not answer. Its monitor may have stopped.");
  }
  if (reply.ok) return reply;
  const {error} = await reply.json().catch(() => ({error: `The pool answered ${reply.status}.`}));
  if (reply.status === 401) session.onRefused(error);
  throw new Error(error);
}

export const json = async (...args) => (await request(...args)).json();

export function tell(section, text, isError = false) {
  const message = $(`${section} > .message`);
  message.textContent = text;
  message.classList.toggle("error", isError);
}

// An event handler that reports in its section, and cannot be set off twice at once.
export function acting(section, work) {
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

export const button = (label, section, work) => make("button", {onclick: acting(section, work)}, label);

export async function download(name, path, query) {
  const href = URL.createObjectURL(await (await request("GET", path, undefined, query)).blob());
  make("a", {href, download: name}).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
