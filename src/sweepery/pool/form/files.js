// The submitter's uploads.

import {$, acting, button, json, make, request, session, size, tell} from "./common.js";
import {reviewSoon} from "./order.js";

let files = [];

export async function showFiles() {
  const {limits} = session.me;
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
  $("#room").textContent = `${size(used)} of ${size(limits.sandbox_bytes)} used; up to ${size(limits.file_bytes)} a file. `
    + "A batch keeps a copy of each file as it was when submitted.";
  reviewSoon();
}

// Returns what became of the file, or throws why it was not uploaded.
async function uploadOne(file) {
  const {limits} = session.me, old = files.find((each) => each.name === file.name);
  // The pool cuts a large body short, and the browser would then not show why.
  const room = limits.sandbox_bytes - files.reduce((sum, each) => sum + (each === old ? 0 : each.size), 0);
  const most = Math.max(0, Math.min(room, limits.file_bytes));
  if (file.size > most) throw new Error(`It is ${size(file.size)}, and there is room for ${size(most)}.`);
  if (old && !confirm(`You have a file ${old.name} (${size(old.size)}). Replace it with this one (${size(file.size)})?`)) {
    throw new Error("The earlier file of that name is kept.");
  }
  tell("#sandbox", `Uploading ${file.name}...`);
  await request("PUT", ["files", file.name], file);
  return `${old ? "Replaced" : "Uploaded"} ${file.name}.`;
}

async function upload() {
  const chosen = [...$("#upload").files], lines = [];
  $("#upload").value = "";
  $("#upload").disabled = true;
  try {
    for (const file of chosen) {
      lines.push(await showFiles().then(() => uploadOne(file)).then(
        (text) => make("div", {}, text),
        (error) => make("div", {className: "error"}, `${file.name} was not uploaded. ${error.message}`),
      ));
      if (!session.me) return;
    }
    $("#sandbox > .message").replaceChildren(...lines);
    await showFiles().catch(() => {}); // the poll says so if the pool has gone, and the lines must stay
  } finally {
    $("#upload").disabled = false;
  }
}

$("#upload").onchange = acting("#sandbox", upload);
