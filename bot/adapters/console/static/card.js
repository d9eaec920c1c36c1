// The chat card itself, span by span, and what people do and say around it.
import { bullets, folded, h, listed, muted, outside, panel } from "./dom.js";
import { count, when } from "./words.js";

const LATEST_SAID = 8;

function cardSpan({ text, style, url, at }) {
  if (at) return h("time", { datetime: at }, when(at));
  const element = { bold: "strong", code: "code" }[style];
  return element ? h(element, {}, text) : outside(text, url);
}

function cardBody({ sections }) {
  const part = ({ lines, small }) => h("div", { class: small ? "section muted" : "section" }, lines.map((line) => h("p", {}, line.map(cardSpan))));
  return sections.map(part);
}

export function cardPanel({ card, why }) {
  return panel(
    "The card",
    h("div", { class: `card ${card.tone}` }, cardBody(card), card.buttons.length > 0 && muted(`Its buttons are in chat: ${card.buttons.join(" · ")}`)),
    folded("why", "What “Why?” answers", () => h("div", { class: "card" }, cardBody(why))),
  );
}

export function peoplePanel({ responders, hints, said }) {
  const remark = (one) => [
    h("p", { class: "muted" }, h("strong", {}, one.author), " · ", outside(when(one.at), one.url), one.edited && " · edited"),
    h("p", { class: "said" }, one.text),
  ];
  const remarks = (some) => h("ul", { class: "rows" }, some.map((one) => h("li", {}, remark(one))));
  const earlier = said.slice(0, -LATEST_SAID);
  return panel(
    "People",
    responders.length ? h("p", {}, responders.join(" · ")) : muted("Nobody has said that they are on it."),
    hints.length > 0 && [h("h3", {}, "Told to the ranking"), listed("hints", hints, bullets)],
    said.length > 0 && [
      h("h3", {}, "What was said"),
      earlier.length > 0 && folded("said", count(earlier.length, "earlier message"), () => remarks(earlier)),
      remarks(said.slice(-LATEST_SAID)),
    ],
  );
}
