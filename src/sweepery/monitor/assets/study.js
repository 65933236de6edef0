// Stages: a study's graph, and lists of the points of other stages.

import { address, badge, bar, batchPath, byId, count, el, fill, page, plural, tally } from "./common.js";

const link = (name, owner, rest, ...text) => el("a", { href: address(batchPath(name) + rest, { owner: page.owner && owner }) }, text);
const pointLink = ({ batch, owner, index }, text) => link(batch, owner, `/points/${index}`, text);

// What one point draws on in a stage, or what draws on it there.
export const related = ({ argument, kind, batch, owner, count: all, points }) =>
  el("div", { class: "points" },
    el("p", {}, argument && [el("code", {}, argument), ` is the ${kind} of `], `${plural(all, "point")} of `, link(batch, owner, "", batch)),
    points.map((point) => el("p", {}, badge(point.state), " ", pointLink(point, `Point ${point.index}`), " ", el("span", { class: "hint" }, point.params))),
    points.length < all && el("p", { class: "hint" }, `And ${count(all - points.length)} more. Those that are not done come first.`));

export const wayToCause = (steps, ...before) => steps.length > 0 &&
  el("div", { class: "points" }, before,
    steps.map((step, at) => el("p", {},
      at > 0 && "draws on ", pointLink(step, `${at ? "point" : "Point"} ${step.index} of ${step.batch}`), " ", badge(step.state), " ",
      el("span", { class: "hint" }, step.params), step.error && [" ", el("strong", {}, step.error)])),
    el("p", { class: "hint" }, "Retry the last of these, and what draws on it runs once it is done."));

let stages = [];

export function showStudy(study, own) {
  stages = study.stages;
  const nameOf = (id) => stages.find((stage) => stage.id === id).name;
  const card = (stage) => el("div", { class: "stage", "data-stage": stage.id, "aria-current": stage.id === own && "page" },
    el("strong", {}, link(stage.name, stage.owner, "", stage.name)),
    stage.draws_on.map(({ argument, kind, id, by }) => el("p", { class: "hint" }, `${argument}: ${kind} of ${nameOf(id)}${by.length ? ` by ${by.join(", ")}` : ""}`)),
    bar(stage), el("div", { class: "tallies" }, tally(stage)),
    stage.blocked > 0 && el("p", { class: "hint" }, `${count(stage.blocked)} waiting for earlier stages`));
  const levels = [...new Set(stages.map((stage) => stage.level))].sort((a, b) => a - b);
  fill(byId("stages"), levels.map((level) => el("div", { class: "level" }, stages.filter((stage) => stage.level === level).map(card))));
  fill(byId("stranded"), wayToCause(study.cause, el("p", {}, el("strong", {}, `Cancelled for want of a source: ${plural(study.stranded, "point")}.`), study.stranded > 1 && " The first:")));
  drawArrows();
}

// Levels run across a wide page and down a narrow one. An arrow that skips a level goes round by the edge.
function drawArrows() {
  const down = getComputedStyle(byId("stages")).flexDirection === "column";
  const at = (along, aside) => (down ? `${aside} ${along}` : `${along} ${aside}`);
  const place = (id) => {
    const { offsetLeft: x, offsetTop: y, offsetWidth: width, offsetHeight: height } = byId("stages").querySelector(`[data-stage="${id}"]`);
    return down ? { start: y, end: y + height, middle: x + width / 2 } : { start: x, end: x + width, middle: y + height / 2 };
  };
  const bend = (from, side, to, other) => `C${at((from + to) / 2, side)} ${at((from + to) / 2, other)} ${at(to, other)}`;
  byId("arrows").replaceChildren(...stages.flatMap((stage) => stage.draws_on.map(({ id }) => {
    const [from, to] = [place(id), place(stage.id)];
    const breadth = byId("stages")[down ? "offsetWidth" : "offsetHeight"];
    const edge = from.middle > breadth / 2 + 1 ? breadth - 10 : 10;
    const way = stage.level - stages.find((each) => each.id === id).level > 1
      ? `${bend(from.end, from.middle, from.end + 28, edge)} L${at(to.start - 36, edge)} ${bend(to.start - 36, edge, to.start - 8, to.middle)}`
      : bend(from.end, from.middle, to.start - 8, to.middle);
    const arrow = document.createElementNS("http://www.w3.org/2000/svg", "path");
    arrow.setAttribute("d", `M${at(from.end, from.middle)} ${way} L${at(to.start, to.middle)} m${at(-6, -4)} l${at(6, 4)} l${at(-6, 4)}`);
    return arrow;
  })));
}

addEventListener("resize", () => stages.length && drawArrows());
