// The timeline to scrub. Each step lights the services that it touched.
import { h, muted, panel } from "./dom.js";
import { alongPath, storyHead, suspectsPanel } from "./evidence.js";
import { drawGraph, narrowed } from "./graph.js";
import { clock, day, spoken } from "./words.js";

// What was known then: the alerts, and until a fix or their end, the ranking's readings.
function mapAt(story, moment, ranking) {
  const by = (at) => at && Date.parse(at) <= Date.parse(moment.at);
  const firing = story.alerts.filter((one) => by(one.started_at) && !by(one.ended_at));
  const mending = story.moments.some((one) => one.kind === "applied" && by(one.at) && Date.parse(one.at) > Date.parse(ranking?.at));
  const readings = new Map(firing.length && ranking && !mending ? Object.entries(ranking.health) : []);
  const nodes = story.map.nodes.map((node) => {
    const state = firing.some((one) => one.service === node.name) ? "sick" : readings.get(node.name);
    return { ...node, state: state ?? "unknown", detail: "", changes: [] };
  });
  return narrowed({ ...story.map, nodes }, story.moments.flatMap((one) => one.touched));
}

export function linksNote(story) {
  return !story.map_as_ranked && muted("The links are today's: the graph that it was ranked on is not kept.");
}

// `go` is called with the number of the step to show, counted from 1.
export function drawReplay(story, wanted, go, tabs, whole) {
  const { moments } = story;
  if (!moments.length) return [storyHead(story, tabs), muted("Nothing has happened yet.")];
  const step = Math.min(Math.max(wanted || 1, 1), moments.length);
  const moment = moments[step - 1];
  const ranking = story.rankings.findLast((one) => Date.parse(one.began_at) <= Date.parse(moment.at));
  const seconds = (Date.parse(moment.at) - Date.parse(story.opened_at)) / 1000;
  const offset = Math.abs(seconds) < 1 ? "as" : `${spoken(Math.abs(seconds))} ${seconds < 0 ? "before" : "after"}`;
  const overDays = day(moments[0].at) !== day(moments.at(-1).at);
  const time = (at) => (overDays ? `${day(at)} ${clock(at)}` : clock(at));
  const move = (text, to) => h("button", { "aria-disabled": !moments[to - 1] && "true", onclick: () => moments[to - 1] && go(to) }, text);
  const slider = { type: "range", min: 1, max: moments.length, value: step, "aria-label": "Step", "aria-valuetext": moment.text };
  const entry = (one, index) => {
    const button = { "aria-current": one === moment && "step", tabindex: -1, onclick: () => go(index + 1) };
    return h("li", {}, h("button", button, h("time", {}, time(one.at)), h("span", {}, one.text)));
  };
  const look = {
    lit: new Set(moment.touched),
    litEdge: moment.kind === "ranking" ? alongPath(moment.touched) : null,
    ranks: ranking?.suspects.map((one) => one.service),
    note: "outlined: touched by this step",
  };
  return [
    storyHead(story, tabs, whole),
    h(
      "section",
      { class: "panel scrubber", "aria-label": "Replay" },
      h("div", { class: "controls" }, move("Back", step - 1), h("input", { ...slider, oninput: ({ target }) => go(Number(target.value)) }), move("Next", step + 1)),
      muted(`Step ${step} of ${moments.length} · ${moment.kind.replaceAll("_", " ")} · ${time(moment.at)}, ${offset} it opened`),
      h("p", { class: "now", "aria-live": "polite" }, moment.text),
    ),
    h(
      "div",
      { class: "split map-first" },
      h("div", {}, panel("Timeline", h("ol", { class: "steps" }, moments.map(entry))), suspectsPanel(ranking, ranking?.suspects[0])),
      h("div", {}, panel("Map at this step", drawGraph(mapAt(story, moment, ranking), look), linksNote(story))),
    ),
  ];
}

export function revealStep() {
  const current = document.querySelector(".steps [aria-current]");
  const list = current?.closest("ol");
  if (list) list.scrollTop = current.offsetTop - (list.clientHeight - current.offsetHeight) / 2;
}
