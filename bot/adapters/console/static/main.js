// Chooses the view from the address, keeps it fresh, and says when it is not.
import { Refused, Unavailable, forgetToken, get, useToken } from "./api.js";
import { h, muted, panel, patch } from "./dom.js";
import { centreGraph } from "./graph.js";
import { incidentsView, storyView } from "./incident.js";
import { mapView } from "./map.js";
import { memoryView } from "./memory.js";
import { revealStep } from "./replay.js";
import { setupView } from "./setup.js";
import { clock } from "./words.js";

const VIEWS = new Map([["map", mapView], ["incidents", incidentsView], ["memory", memoryView], ["setup", setupView]]);
const TYPING_MS = 150;
const RETRY_SECONDS = 5;
const SLOW_MS = { asked: 300, routine: 3000 };
const [main, trouble, fresh, loading, forget] = ["main", "#trouble", "#fresh", "#loading", "#forget"].map((part) => document.querySelector(part));

let shown = {};
let timer;
let turn = 0;

function route() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  const values = Object.fromEntries(new URLSearchParams(query.join("?")));
  const story = path.match(/^incidents\/([\w-]+)(\/replay)?$/);
  const view = story ? storyView(story[1], Boolean(story[2])) : VIEWS.get(path || "map");
  // Values that only change the drawing need nothing new from the server.
  const asked = Object.entries(values).filter(([name]) => !view?.local?.includes(name));
  return { hash: location.hash, path: path || "map", values, view, key: JSON.stringify([path, asked]) };
}

function put(...children) {
  patch(main, [h("div", {}, children)]);
  document.title = `${main.querySelector("h1, h2")?.textContent ?? "Loading"} · Firstcause`;
}

function draw(place, data) {
  put(place.view.draw(data, place.values));
  if (shown.place?.hash !== place.hash || shown.width !== innerWidth) {
    revealStep();
    centreGraph();
  }
  shown = { ...shown, place, path: place.path, key: place.key, width: innerWidth, data };
}

function warn(text) {
  trouble.textContent = text;
  trouble.hidden = !text;
  main.classList.toggle("stale", Boolean(text));
}

function clear(...children) {
  shown = {};
  fresh.textContent = "";
  warn("");
  main.replaceChildren();
  put(children);
}

function askForToken(why) {
  const input = h("input", { type: "password", id: "token", autocomplete: "off", required: true });
  const onsubmit = async (event) => {
    event.preventDefault();
    await useToken(input.value);
    refresh();
    offerToForget();
  };
  const form = h("form", { class: "line", onsubmit }, h("label", { for: "token" }, "API token"), input, h("button", {}, "Open"));
  const help = muted("It is the bot's FIRSTCAUSE_READ_TOKEN, or its FIRSTCAUSE_API_TOKEN. This browser can then read for 30 days, or until you sign out.");
  clear(panel("The console needs the token", form, why && h("p", { role: "alert" }, why), help));
  input.focus();
  forget.hidden = true;
}

async function offerToForget() {
  forget.hidden = !(await get("session").catch(() => false));
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  const place = route();
  if (!place.view) loading.hidden = true;
  if (!place.view) return clear(panel("There is no such page", h("a", { href: "#/map" }, "Go to the map")));
  let wait = place.values.whole ? 10 * place.view.every : place.view.every;
  const slow = setTimeout(() => mine === turn && shown.path && (loading.hidden = false), SLOW_MS[shown.key === place.key ? "routine" : "asked"]);
  try {
    const data = await place.view.load(place.values).finally(() => {
      clearTimeout(slow);
      if (mine === turn) loading.hidden = true;
    });
    if (mine !== turn) return;
    if (!shown.path) main.replaceChildren();
    draw(route(), data);
    shown.at = Date.now();
    fresh.textContent = `Read-only · updated ${clock(shown.at)}`;
    warn("");
  } catch (error) {
    if (mine !== turn) return;
    if (error instanceof Refused) return askForToken(error.message);
    wait = RETRY_SECONDS;
    if (shown.key === place.key || (shown.path === place.path && error instanceof Unavailable)) warn(`${error.message.replace(/\.?$/, ".")} This is how things stood at ${clock(shown.at)}. Trying again.`);
    else clear(panel("This cannot be shown", h("p", { role: "alert" }, error.message), h("a", { href: "#/map" }, "Go to the map")));
  }
  timer = setTimeout(() => document.hidden || refresh(), wait * 1000);
}

function arrive() {
  const place = route();
  for (const link of document.querySelectorAll(".bar a")) {
    link.ariaCurrent = `#/${place.path}`.startsWith(link.hash) ? "page" : null;
  }
  if (shown.key === place.key && place.view.local) return draw(place, shown.data);
  turn++;
  clearTimeout(timer);
  if (shown.path !== place.path) {
    clear(muted("Loading…"));
    main.focus();
    scrollTo(0, 0);
  }
  timer = setTimeout(refresh, document.activeElement.type === "search" ? TYPING_MS : 0);
}

addEventListener("hashchange", arrive);
for (const event of ["resize", "redraw"]) addEventListener(event, () => shown.place && draw(shown.place, shown.data));
addEventListener("trouble", ({ detail }) => warn(detail));
forget.onclick = () => forgetToken().then(refresh, (error) => warn(error.message));
document.addEventListener("visibilitychange", () => document.hidden || main.querySelector("#token") || refresh());
arrive();
offerToForget();
