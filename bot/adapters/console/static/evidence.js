// What the incident's view and its replay both show.
import { drawChart } from "./chart.js";
import { bullets, h, listed, muted, outside, panel, rows, tag, withCode } from "./dom.js";
import { between, dated, when } from "./words.js";

const MOST_SUSPECTS = 5;
const FIX_STATES = {
  proposed: ["waiting for a decision", "warn"],
  applied: ["applied, checking recovery", "warn"],
  unknown: ["outcome unknown", "warn"],
  cannot_verify: ["applied, not verified", "warn"],
  not_recovered: ["did not help", "bad"],
  failed: ["failed", "bad"],
  recovered: ["recovered", "good"],
};

export const fixState = (state) => tag(...(FIX_STATES[state] ?? [state]));

export function changeLine(change) {
  return [outside(change.text, change.url), ` at ${when(change.at)}`];
}

// `whole` is the address at which nothing is left out.
export function storyHead(story, tabs, whole) {
  const calm = story.status !== "open" || story.phase === "recovered";
  const facts = [`opened ${dated(story.opened_at)}`];
  if (story.resolved_at) facts.push(`ended after ${between(story.opened_at, story.resolved_at)}`);
  const cause = [story.cause, story.cause_note].filter(Boolean).join(": ");
  return h(
    "header",
    { class: "head" },
    h("h1", {}, `${story.id} · ${story.title}`),
    h(
      "p",
      { class: "line" },
      tag(`SEV${story.severity}`, !calm && story.severity <= 2 ? "bad" : ""),
      tag(story.phase, calm ? "good" : "warn"),
      h("span", { class: "muted" }, facts.join(" · ")),
      tabs,
    ),
    story.status === "resolved" && h("p", {}, cause ? ["Confirmed cause: ", h("strong", {}, cause)] : "Nobody has confirmed the cause."),
    story.omitted.length > 0 && muted(`Left out for size: ${story.omitted.join(", ")}. `, whole && h("a", { href: whole }, "Show everything")),
  );
}

function suspectItem(suspect, chosen, href) {
  const name = href ? h("a", { href: href(suspect.service) }, suspect.service) : suspect.service;
  const tags = [
    suspect.place && tag(suspect.place),
    suspect.mechanism_label && tag(suspect.mechanism_label, "bad"),
    tag(`${suspect.strength} evidence`, suspect.strength),
  ];
  return h(
    "li",
    { class: chosen ? "suspect chosen" : "suspect" },
    h("h3", { class: "line" }, h("span", { class: "number" }, suspect.rank), name, tags),
    h("p", {}, suspect.headline, suspect.excuse && `; ${suspect.excuse}`),
    (chosen || suspect.cause) && [
      muted(suspect.route && `${suspect.route} · `, suspect.team ? `team ${suspect.team}` : "no known owner"),
      drawChart(suspect),
      bullets([
        ...suspect.evidence,
        ...suspect.against.map((text) => [h("strong", {}, "Against: "), text]),
        ...suspect.changes.map(changeLine),
        ...suspect.differences.map((text) => `New pods: ${text}`),
        ...(suspect.trace ? [outside(`Example trace ${suspect.trace}`, suspect.trace_url)] : []),
      ]),
    ],
  );
}

export function suspectsPanel(ranking, chosen, href) {
  if (!ranking) return panel("Suspects", muted("Nothing has been ranked yet."));
  const unsure = ranking.verdict !== "cause_found";
  const items = (some) => h("ol", { class: "rows" }, some.map((one) => suspectItem(one, one === chosen, href)));
  const most = Math.max(MOST_SUSPECTS, ...ranking.suspects.filter((one) => one.cause || one === chosen).map((one) => one.rank));
  const causes = ranking.suspects.filter((one) => one.cause).map((one) => one.service);
  return panel(
    "Suspects",
    causes.length > 1 && h("div", { class: "notice" }, h("strong", {}, `${causes.length} separate faults: `), causes.join(", ")),
    unsure && h("div", { class: "notice" }, h("strong", {}, "Not enough evidence to name a cause."), bullets(ranking.next_checks)),
    listed("suspects", ranking.suspects, items, most),
    ranking.gaps.map((gap) => muted(h("strong", {}, "Missing: "), gap)),
    muted(`Evidence as of ${when(ranking.at)}`),
  );
}

function fixItem(fix) {
  const waiting = fix.state === "proposed";
  return [
    h("p", { class: "line" }, h("strong", {}, fix.summary), fix.barred ? tag("cannot be approved now", "bad") : fixState(fix.state)),
    waiting && muted(fix.barred || "The card says what it would do, and who decides."),
    fix.approved_by.length > 0 && h("p", {}, `Approvals: ${fix.approved_by.join(", ")}`),
    fix.decided_by && h("p", {}, `Decided by ${fix.decided_by}`, fix.decided_at && ` at ${when(fix.decided_at)}`),
    fix.authority && muted(`Authority: ${fix.authority}`),
    fix.outcome && h("p", {}, `Outcome: ${fix.outcome}`),
  ];
}

export function fixesPanel({ fixes, advice, further_advice }) {
  const byHand = ([summary, why, ...steps]) => [h("p", { class: "line" }, h("strong", {}, summary), tag("by hand")), muted(why), bullets(steps.map(withCode))];
  const advised = [advice, ...further_advice].filter((one) => one.length);
  return panel("Fixes", rows([...advised.map(byHand), ...fixes.map(fixItem)], "No fix has been proposed."));
}

export function clearedPanel(story, ranking) {
  const named = (name, why) => [h("strong", {}, name), `: ${why}`];
  // A service that still holds a rank is not shown as ruled out too: the reason stands by its rank.
  const elsewhere = [...story.ruled_out, ...(ranking?.suspects ?? []).map((one) => one.service)];
  const cleared = (ranking?.cleared ?? []).filter((one) => !elsewhere.includes(one.service));
  const apart = [
    ...(ranking?.off_path ?? []).map(changeLine),
    ...(ranking?.unconnected ?? []).map((name) => named(name, "also sick")),
  ];
  const out = [
    ...story.ruled_out.map((name) => named(name, "by a responder")),
    ...(ranking?.cleared_changes ?? []).map((one) => [changeLine(one), `: ${one.why}`]),
    ...cleared.map((one) => named(one.service, one.why)),
  ];
  return panel(
    "Ruled out",
    bullets(out) || muted("Nothing has been ruled out."),
    apart.length > 0 && [h("h3", {}, "Not on any known path"), bullets(apart)],
  );
}

export function alertsPanel({ alerts }) {
  const item = (alert) => [
    h(
      "p",
      { class: "line" },
      h("strong", {}, outside(alert.name, alert.url)),
      tag(alert.status, alert.status === "firing" ? "bad" : ""),
      h("span", { class: "muted" }, `${alert.service ?? "no known service"} · from ${when(alert.started_at)}`),
    ),
    alert.summary && h("p", {}, alert.summary),
  ];
  return panel("Alerts", listed("alerts", alerts, (some) => rows(some.map(item))) || muted("It has no alerts."));
}

export function alongPath(path) {
  return (edge) => path.some((name, index) => name === edge.caller && path[index + 1] === edge.callee);
}
