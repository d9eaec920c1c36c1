// The services by dependency depth, and one of them in detail.
import { get } from "./api.js";
import { bullets, folded, h, listed, muted, panel, rows } from "./dom.js";
import { dutyLines } from "./duty.js";
import { changeLine } from "./evidence.js";
import { drawGraph, health, narrowed } from "./graph.js";
import { PAGE, address, choice, incidentLink, joined, offsetIn, pager, searchBox, serviceLink } from "./links.js";
import { count } from "./words.js";

const teamLink = (team) => h("a", { href: address("map", { team }) }, team);
const named = (key, names, link = serviceLink) => listed(key, names, (some) => h("p", {}, joined(some.map(link))));

async function everyTeam() {
  const teams = [];
  for (let page; !page || (page.items.length && teams.length < page.total); teams.push(...page.items)) {
    page = await get("teams", { limit: 1000, offset: teams.length });
  }
  return teams;
}

// With no match in the chosen team, those of the other teams.
async function matches({ q, team, from }) {
  const page = { q, limit: PAGE, offset: offsetIn({ from }, "from") };
  const found = await get("services", { ...page, team });
  return found.total || !team ? found : { ...(await get("services", page)), elsewhere: true };
}

async function openOnlyMatch(q, team) {
  const { total, items, elsewhere } = await matches({ q, team });
  if (total === 1 || items[0]?.name.toLowerCase() === q.trim().toLowerCase()) {
    location.hash = address("map", { team: !elsewhere && team, service: items[0].name });
  }
}

function matchesPanel({ total, items, elsewhere }, values) {
  if (!total) return panel("Matches", muted("No service has such a name."));
  const link = ({ name, team }) => [serviceLink(name), elsewhere && (team ? ` (team ${team})` : " (no owner)")];
  return panel(
    values.q ? "Matches" : "All services",
    h("p", {}, elsewhere && h("strong", {}, "Not in this team: "), joined(items.map(link))),
    pager("map", values, "from", total),
  );
}

function servicePanel(node, links, values) {
  const { blast_radius, user_facing, teams, on_call } = links;
  const part = (title, names, none, link) => [h("h3", {}, title), names.length ? named(title.split(":")[0], names, link) : muted(none)];
  return panel(
    node.name,
    h("p", { class: "line" }, health(node.state), node.incident && incidentLink(node.incident), h("span", { class: "muted" }, node.kind)),
    muted(node.detail),
    on_call ? [h("h3", {}, "Owner: team ", teamLink(on_call.team)), dutyLines(on_call)] : [h("h3", {}, "Owner"), h("p", {}, links.unowned)],
    h("h3", {}, "Changes in the last 6 h"),
    listed("changes", node.changes, (some) => bullets(some.map(changeLine)), 5) || muted("None was reported."),
    part("Depends on", links.depends_on.items, "Nothing."),
    part("Needed by", links.needed_by.items, "Nothing."),
    part(`Blast radius: ${count(blast_radius.length, "service")}`, blast_radius, "Nothing depends on it."),
    user_facing.length > 0 && part(`User-facing among them: ${user_facing.length.toLocaleString()}`, user_facing),
    teams.length > 0 && part(`Teams hit: ${teams.length.toLocaleString()}`, teams, "", teamLink),
    h("p", { class: "last" }, h("a", { href: address("map", { team: values.team }) }, "Clear the selection")),
  );
}

function sickPanel(map, team) {
  const item = (node) => [h("p", { class: "line" }, serviceLink(node.name), node.incident && incidentLink(node.incident)), muted(node.detail)];
  const judged = [...map.nodes, ...map.others];
  const unknown = judged.filter((node) => node.state === "unknown").length;
  const unjudged = team ? 0 : map.total - judged.length;
  const sick = judged.filter((node) => node.state === "sick");
  return panel(
    "Sick",
    listed("sick", sick, (some) => rows(some.map(item))) || muted(unjudged ? `None of these ${judged.length} is known to be sick.` : "None is known to be sick."),
    unknown > 0 && muted(`The health of ${count(unknown, "service")} is unknown.`),
    unjudged > 0 && muted(`The other ${unjudged.toLocaleString()} were not measured. None of them is alerting.`),
    muted("Select a service for its links and blast radius."),
  );
}

function scope(map, team, size) {
  const shown = map.nodes.length < size ? `${map.nodes.length} of ${count(size, "service")}` : count(size, "service");
  if (team) return `Team ${team}: ${shown}`;
  return map.around.length ? `Around ${map.around.length > 1 ? "the latest alerts" : map.around[0]}: ${shown}` : shown;
}

export const mapView = {
  every: 5,
  async load(values) {
    const { service, team, q, all } = values;
    const [map, teams, found] = await Promise.all([get("map", { service, team }), everyTeam(), (q || all) && matches(values)]);
    return { map, teams, found };
  },
  draw({ map, teams, found }, values) {
    if (!map.total) return [h("h1", {}, "Map"), panel("The graph is empty", h("p", {}, "Fill it with ", h("code", {}, "firstcause import PATH"), "."))];
    const { team } = values;
    const chosen = map.nodes.find((node) => node.name === map.links?.service);
    const lit = new Set(chosen ? [chosen.name, ...map.links.blast_radius] : []);
    const href = (service) => address("map", { team, service });
    const look = { across: true, lit, chosen: chosen?.name, around: map.around[0], href, note: chosen && "outlined: blast radius" };
    const drawn = narrowed(map, chosen ? [...lit, ...map.links.depends_on.items] : []);
    const rest = [...map.nodes, ...map.others].filter((node) => !drawn.nodes.includes(node)).map((node) => node.name);
    const size = team ? drawn.nodes.length + rest.length : map.total;
    const undrawn = team
      ? folded("undrawn", `${rest.length.toLocaleString()} more, not drawn`, () => h("p", {}, joined(rest.map(serviceLink))))
      : h("p", {}, h("a", { href: address("map", { all: 1 }) }, `List all ${size.toLocaleString()}`));
    const options = [["", "All teams"], ...teams.map((name) => [name, name])];
    const search = searchBox("Find a service", "map", values, (q) => openOnlyMatch(q, team));
    return [
      h("div", { class: "line toolbar" }, h("h1", {}, "Map"), search, choice("Team", "map", { q: values.q, team }, "team", options)),
      h("div", { role: "status" }, found && matchesPanel(found, values)),
      h(
        "div",
        { class: chosen ? "split wide map-first" : "split wide sick-first" },
        h("div", {}, panel(scope(drawn, team, size), drawGraph(drawn, look), drawn.nodes.length < size && undrawn, map.gaps.map((gap) => muted(gap)))),
        h("div", {}, chosen ? servicePanel(chosen, map.links, values) : sickPanel(map, team)),
      ),
    ];
  },
};
