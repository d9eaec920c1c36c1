// The list of incidents, and one of them as it stands or as a replay.
import { get } from "./api.js";
import { cardPanel, peoplePanel } from "./card.js";
import { h, muted, panel, rows, tag } from "./dom.js";
import { alertsPanel, alongPath, clearedPanel, fixState, fixesPanel, storyHead, suspectsPanel } from "./evidence.js";
import { drawGraph, narrowed } from "./graph.js";
import { PAGE, address, incidentLink, offsetIn, pager } from "./links.js";
import { drawReplay, linksNote } from "./replay.js";
import { between, when } from "./words.js";

const incidentsIn = (status, offset) => get("incidents", { status, limit: PAGE + 1, offset });

export function incidentRow(incident) {
  if (incident.merged_into) return h("p", {}, h("strong", {}, `${incident.id} · ${incident.title}`), " was merged into ", incidentLink(incident.merged_into));
  const open = incident.status === "open";
  const [first] = incident.suspects;
  const cause = [incident.cause, incident.cause_note].filter(Boolean).join(": ");
  const lasted = open ? `open for ${between(incident.opened_at, Date.now())}` : `lasted ${between(incident.opened_at, incident.resolved_at)}`;
  const fixes = incident.proposals.filter((fix) => fix.decided_by || fix.state === "proposed");
  return [
    h(
      "p",
      { class: "line" },
      h("strong", {}, incidentLink(incident.id, `${incident.id} · ${incident.title}`)),
      tag(incident.severity, open ? "bad" : ""),
      h("span", { class: "muted" }, `${when(incident.opened_at)} · ${lasted}`),
    ),
    open && first && h("p", {}, `First suspect: ${first.service}, on ${first.strength} evidence: ${first.headline}`),
    !open && (cause ? h("p", { class: "line" }, `Confirmed cause: ${cause}`, incident.mechanism && tag(incident.mechanism.replaceAll("_", " "))) : muted("Nobody has confirmed the cause.")),
    fixes.map((fix) => h("p", { class: "line" }, `Fix: ${fix.summary}`, fixState(fix.state))),
  ];
}

export const incidentsView = {
  every: 5,
  async load(values) {
    return Promise.all([incidentsIn("open", offsetIn(values, "from")), get("incidents", { status: "resolved", limit: 5 })]);
  },
  draw: ([open, resolved], values) => [
    h("h1", {}, "Incidents"),
    panel("Open", rows(open.slice(0, PAGE).map(incidentRow), "No incident is open."), pager("incidents", values, "from", open.length > PAGE)),
    resolved.length > 0 && panel("Lately resolved", rows(resolved.map(incidentRow)), h("a", { href: address("memory") }, "All past incidents")),
  ],
};

// The same file as `firstcause record --html` writes.
async function exportReplay(story) {
  const blank = await fetch("console/replay.txt").catch(() => null);
  if (!blank?.ok) return dispatchEvent(new CustomEvent("trouble", { detail: "Nothing was exported: Firstcause does not answer." }));
  const page = (await blank.text()).replace("<!--story-->", () => JSON.stringify(story).replaceAll("<", "\\u003c"));
  const href = URL.createObjectURL(new Blob([page], { type: "text/html" }));
  h("a", { href, download: `${story.id}.html` }).click();
  URL.revokeObjectURL(href);
}

function tabs(story, { whole }, replaying) {
  const tab = (text, path, current) => h("a", { href: address(`incidents/${story.id}${path}`, { whole }), "aria-current": current && "page" }, text);
  const save = replaying && h("button", { onclick: () => exportReplay(story) }, "Export");
  return h("span", { class: "tabs" }, tab("Overview", "", !replaying), tab("Replay", "/replay", replaying), save);
}

const wholeAt = (path, values) => !values.whole && address(path, { ...values, whole: 1 });

function overview(story, values) {
  const ranking = story.rankings.at(-1);
  const suspects = ranking?.suspects ?? [];
  const chosen = suspects.find((one) => one.service === values.suspect) ?? suspects[0];
  const live = story.status === "open";
  const readings = new Map(Object.entries(ranking?.health ?? {}));
  const nodes = story.map.nodes.map((node) => (live ? node : { ...node, state: readings.get(node.name) ?? "unknown" }));
  const look = {
    lit: new Set(chosen?.path),
    litEdge: alongPath(chosen?.path ?? []),
    chosen: chosen?.service,
    ranks: suspects.map((one) => one.service),
    href: (service) => address("map", { service }),
    note: chosen && `outlined: the path to ${chosen.service}`,
  };
  const href = (suspect) => address(`incidents/${story.id}`, { ...values, suspect });
  const drawn = narrowed({ ...story.map, nodes }, suspects.flatMap((one) => one.path));
  const map = panel(live ? "Map, with health now" : "Map, with health as last ranked", drawGraph(drawn, look), ranking && linksNote(story), story.map.gaps.map((gap) => muted(gap)));
  return [
    storyHead(story, tabs(story, values, false), wholeAt(`incidents/${story.id}`, values)),
    h(
      "div",
      { class: "split" },
      h("div", {}, cardPanel(story), suspectsPanel(ranking, chosen, href), clearedPanel(story, ranking)),
      h("div", {}, map, fixesPanel(story), peoplePanel(story), alertsPanel(story)),
    ),
  ];
}

export function storyView(id, replaying) {
  return {
    every: 3,
    local: ["step", "suspect"],
    load: ({ whole }) => get(`incidents/${id}/story`, { whole: Boolean(whole) }),
    draw(story, values) {
      if (story.merged_into) return [storyHead(story), h("p", {}, "It was merged into ", incidentLink(story.merged_into), ".")];
      if (!replaying) return overview(story, values);
      const go = (step) => location.replace(address(`incidents/${id}/replay`, { ...values, step }));
      return drawReplay(story, parseInt(values.step), go, tabs(story, values, true), wholeAt(`incidents/${id}/replay`, values));
    },
  };
}
