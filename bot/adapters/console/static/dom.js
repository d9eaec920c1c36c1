// Building elements. Strings only ever become text nodes and attribute values.

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown"];
const MOST_LISTED = 12;

const unfolded = new Set();

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export function h(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Changes only what differs, so that an update keeps focus, scrolling and selected text.
export function patch(parent, wanted) {
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old.nodeType === Node.TEXT_NODE) {
      if (old.data !== fresh.data) old.data = fresh.data;
    } else {
      const moved = old.getAttribute("value") !== fresh.getAttribute("value");
      for (const name of old.getAttributeNames()) {
        if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      }
      for (const { name, value } of fresh.attributes) {
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      }
      for (const name of HANDLERS) old[name] = fresh[name];
      patch(old, [...fresh.childNodes]);
      const typing = old === document.activeElement && old.type === "search";
      if (moved && !typing) old.value = fresh.getAttribute("value");
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

export function panel(title, ...children) {
  return h("section", { class: "panel", "aria-label": title }, h("h2", {}, title), children);
}

export function muted(...children) {
  return h("p", { class: "muted" }, children);
}

// Text in which backticks mark code, as the bot's advice and Markdown documents have it.
export function withCode(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

export function bullets(items) {
  return items.length > 0 && h("ul", {}, items.map((item) => h("li", {}, item)));
}

export function rows(items, none) {
  if (!items.length) return muted(none);
  return h("ul", { class: "rows" }, items.map((item) => h("li", {}, item)));
}

// What `content` returns is built only while it is open, as it can be thousands of links.
export function folded(key, summary, content) {
  const open = unfolded.has(key);
  const onclick = (event) => {
    event.preventDefault();
    if (!unfolded.delete(key)) unfolded.add(key);
    dispatchEvent(new Event("redraw"));
  };
  return h("details", { open: open && "" }, h("summary", { onclick }, summary), open && content());
}

// The one way to cut a list: it says how much is left, and opens to show it.
export function listed(key, items, draw, most = MOST_LISTED) {
  const rest = items.slice(most);
  return items.length > 0 && [draw(items.slice(0, most)), rest.length > 0 && folded(key, `${rest.length.toLocaleString()} more`, () => draw(rest))];
}

export function tag(text, tone = "") {
  return h("span", { class: `tag ${tone}` }, text);
}

// An address from outside is a link only if it is a web address.
export function outside(text, url) {
  if (!/^https?:\/\//i.test(url ?? "")) return text;
  return h("a", { href: url, target: "_blank", rel: "noreferrer" }, text);
}
