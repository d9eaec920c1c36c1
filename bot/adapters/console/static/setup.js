// The sources and their age, who is on call, and what is missing.
import { get } from "./api.js";
import { bullets, h, listed, muted, panel, rows, tag, withCode } from "./dom.js";
import { dutyLines } from "./duty.js";
import { PAGE, offsetIn, pager } from "./links.js";
import { ago, between, dayAndTime } from "./words.js";

const MOST_NAMES = 50;

function sourceRow(source) {
  const age = source.read_at ? `read ${ago(source.read_at)}` : "never read";
  return [
    h("p", { class: "line" }, h("strong", {}, source.name), tag(source.kind), source.error && tag("failing", "bad")),
    muted(age, !source.refreshed && " · imported by hand, and not refreshed"),
    source.error && h("p", {}, source.error),
    listed(`warnings of ${source.name}`, source.warnings, bullets, 5),
  ];
}

const dutyRow = (duty) => [h("p", {}, h("strong", {}, duty.team)), dutyLines(duty)];

// A gap's own text names only the first few, and gives times in UTC.
function gapRow({ kind, text, fix, names, holes, team }) {
  const hole = ({ start, end }) => `from ${dayAndTime(start)} ${end ? `for ${between(start, end)}` : "onwards"}`;
  let what = h("p", {}, withCode(text));
  if (holes.length) what = [h("p", {}, `Team ${team} has nobody on call:`), listed(`holes of ${team}`, holes.map(hole), bullets)];
  else if (kind !== "rota" && names.length > 1) {
    const lead = text.slice(0, text.indexOf(`: ${names[0]}`));
    what = [h("p", {}, h("strong", {}, withCode(lead), ` (${names.length.toLocaleString()})`)), listed(lead, names, (some) => h("p", {}, some.join(", ")), MOST_NAMES)];
  }
  return [what, muted(withCode(fix))];
}

export const setupView = {
  every: 30,
  load(values) {
    return Promise.all(["gaps", "sources", "on-call"].map((list) => get(list, { limit: PAGE, offset: offsetIn(values, list) })));
  },
  draw([gaps, sources, duties], values) {
    const list = (title, name, page, row, none) =>
      panel(title, rows(page.items.map(row), none), pager("setup", values, name, page.total));
    const noGaps = sources.total || duties.total ? "No gap was found in rotas, accounts, owners or alerts." : "The graph is empty, so there is nothing to check.";
    return [
      h("h1", {}, "Set-up"),
      h(
        "div",
        { class: "split even" },
        h(
          "div",
          {},
          list("Gaps", "gaps", gaps, gapRow, noGaps),
          list("Sources", "sources", sources, sourceRow, withCode("Nothing has been imported. Run `firstcause import PATH`.")),
        ),
        h("div", {}, list("On call now", "on-call", duties, dutyRow, "The graph has no teams.")),
      ),
    ];
  },
};
