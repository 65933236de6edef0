// The submitters' form. Text from the pool only ever becomes text nodes. The token lives in this tab alone.

import {forgetBatches, showBatches} from "./batches.js";
import {$, acting, json, session, tell} from "./common.js";
import {showFiles} from "./files.js";
import {forgetOrder, showTasks} from "./order.js";

const POLL_MS = 1500;
const PERSONAL = "#who #task #about #parameters #files #uploads #room #batches #span #table #point";

function signOut(reason) {
  session.token = session.me = null;
  sessionStorage.removeItem("sweepery-token");
  forgetBatches();
  forgetOrder();
  for (const part of PERSONAL.split(" ")) $(part).replaceChildren();
  for (const text of document.querySelectorAll("main .message, #trouble, #results h2")) text.textContent = "";
  $("main").hidden = $("#sign-out").hidden = $("#results").hidden = true;
  $("#door").hidden = false;
  tell("#door", reason, true);
}

async function signIn() {
  session.me = await json("GET", ["me"]);
  sessionStorage.setItem("sweepery-token", session.token);
  $("#who").textContent = session.me.owner;
  await Promise.all([showTasks(), showFiles(), showBatches()]);
  $("main").hidden = $("#sign-out").hidden = false;
  $("#door").hidden = true;
}

async function poll() {
  if (session.me && !document.hidden) {
    $("#trouble").textContent = await showBatches().then(() => "", (error) => (session.me ? error.message : ""));
  }
  setTimeout(poll, POLL_MS);
}

$("#sign-in").onsubmit = acting("#door", () => {
  session.token = $("#token").value.replace(/[^!-~]/g, "");
  $("#token").value = "";
  return signIn();
});
$("#sign-out").onclick = () => signOut("");

session.onRefused = signOut;
session.token = sessionStorage.getItem("sweepery-token");
if (session.token) await acting("#door", signIn)();
$("#door").hidden = !$("main").hidden;
poll();
