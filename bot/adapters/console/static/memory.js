// Past incidents, repeat causes, trends, and the documents.
import { get } from "./api.js";
import { h, listed, muted, outside, panel, rows, tag, withCode } from "./dom.js";
import { incidentRow } from "./incident.js";
import { PAGE, choice, incidentLink, joined, offsetIn, pager, searchBox, serviceLink } from "./links.js";
import { count, day, spoken, zone } from "./words.js";

const MARKDOWN_LINK = /\[([^\]]*)\]\([^)]*\)/g;
const INCIDENT_ID = /^(inc-|#)\d+$/i;
const MOST_DOCUMENTS = 20;
const PERIODS = [["1", "By day"], ["", "By week"], ["30", "By 30 days"]];

const incidentList = (key, ids) => listed(key, ids, (some) => h("p", {}, joined(some.map((id) => incidentLink(id)))));

function trends({ times }) {
  const most = Math.max(...times.map((period) => period.incidents));
  if (!most) return muted("No incident was opened in the last eight periods.");
  const middle = (seconds) => h("td", {}, seconds === null ? "–" : spoken(seconds));
  const bar = (n) => h("td", {}, h("meter", { max: most, value: n, "aria-hidden": true }), ` ${n}`);
  const line = (one) => h("tr", {}, h("td", {}, day(one.start)), bar(one.incidents), [one.acknowledge, one.fix, one.resolve].map(middle));
  const head = h("tr", {}, ["From", "Incidents", "To ack", "To fix", "To resolve"].map((text) => h("th", {}, text)));
  return [h("table", {}, head, times.toReversed().map(line)), muted(`Times are medians, from opening. Days begin at midnight in ${zone()}.`)];
}

function documentRow(one) {
  return [
    h("p", { class: "line" }, h("strong", {}, outside(one.title, one.source)), tag(one.kind), one.status && tag(one.status.replace(MARKDOWN_LINK, "$1"))),
    one.excerpt && h("p", {}, withCode(one.excerpt)),
    muted(one.source),
  ];
}

export const memoryView = {
  every: 60,
  async load(values) {
    const q = values.q?.trim();
    return Promise.all([
      get("memory", { q, limit: PAGE, offset: offsetIn(values, "from") }),
      get("digest", { days: values.days, zone: zone() }),
      q && !INCIDENT_ID.test(q) && get("tools/search_documents", { query: q, limit: MOST_DOCUMENTS }),
    ]);
  },
  draw([past, digest, found], values) {
    const pastRow = ({ incident, lesson }) => [incidentRow(incident), lesson && h("p", {}, h("strong", {}, "Lesson: "), lesson)];
    const searching = Boolean(values.q?.trim());
    const none = searching ? "No incident has these words in its id, title, cause or lesson." : "No incident has been resolved yet.";
    const documents = found && (listed("documents", found.documents, (some) => rows(some.map(documentRow)), 3) || muted(found.summary));
    const repeat = (one) => [
      h("p", {}, h("strong", {}, serviceLink(one.cause)), ` caused ${count(one.incidents.length, "incident")} in 90 days`),
      incidentList(`caused by ${one.cause}`, one.incidents),
    ];
    const mechanism = (one) => [
      h("p", {}, h("strong", {}, one.mechanism.replaceAll("_", " ")), ` came back, in ${one.causes.join(", ")}`),
      incidentList(one.mechanism, one.incidents),
    ];
    const followUp = (one) => [
      h("p", { class: "line" }, `${one.id} · ${one.text}`, one.overdue && tag("overdue", "bad")),
      muted(one.owner ?? "no owner", one.due && ` · due ${one.due}`),
    ];
    const repeats = [...digest.repeats.map(repeat), ...digest.mechanisms.map(mechanism)];
    return [
      h("div", { class: "line toolbar" }, h("h1", {}, "Memory"), searchBox("Search incidents and documents", "memory", values), choice("Period", "memory", values, "days", PERIODS)),
      h(
        "div",
        { class: "split even" },
        h(
          "div",
          { role: searching && "status" },
          panel(searching ? "Matching incidents" : "Past incidents", rows(past.items.map(pastRow), none), pager("memory", values, "from", past.total)),
          found && (found.documents.length > 0 || !past.total) && panel("Documents", documents, found.documents.length === MOST_DOCUMENTS && muted(`These are the best ${MOST_DOCUMENTS}. More words will narrow them.`)),
        ),
        h(
          "div",
          {},
          panel("Repeat causes", rows(repeats, "No confirmed cause came back in the latest period.")),
          panel("Trends", trends(digest)),
          digest.follow_ups.length > 0 && panel("Open follow-ups", listed("follow-ups", digest.follow_ups, (some) => rows(some.map(followUp)), 5)),
        ),
      ),
    ];
  },
};
