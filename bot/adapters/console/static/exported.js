// The replay in a file of its own. Its modules are joined into one, so their names must differ.
import { cardPanel, peoplePanel } from "./card.js";
import { h, patch } from "./dom.js";
import { alertsPanel, clearedPanel, fixesPanel } from "./evidence.js";
import { centreGraph } from "./graph.js";
import { drawReplay, revealStep } from "./replay.js";

const recorded = JSON.parse(document.getElementById("story").textContent);

let shownStep = 1;

function showStep(step) {
  shownStep = step;
  const ending = h(
    "div",
    { class: "split" },
    h("div", {}, cardPanel(recorded), clearedPanel(recorded, recorded.rankings.at(-1))),
    h("div", {}, peoplePanel(recorded), fixesPanel(recorded), alertsPanel(recorded)),
  );
  const view = h("div", {}, drawReplay(recorded, step, showStep), h("h2", { class: "part" }, "When this was recorded"), ending);
  patch(document.querySelector("main"), [view]);
  revealStep();
  centreGraph();
}

document.title = `${recorded.id} · ${recorded.title}`;
addEventListener("redraw", () => showStep(shownStep));
showStep(shownStep);
