// A view's state is in the address, after the `#`, so that any of it can be shared.
import { queryOf } from "./api.js";
import { h } from "./dom.js";

export const PAGE = 20;

export const address = (path, values = {}) => `#/${path}${queryOf(values)}`;
export const serviceLink = (service) => h("a", { href: address("map", { service }), class: service.length <= 30 && "unbroken" }, service);
export const incidentLink = (id, text = id) => h("a", { href: address(`incidents/${id}`) }, text);
export const joined = (parts) => parts.map((part, index) => [index > 0 && ", ", part]);
export const offsetIn = (values, name) => Math.max(0, parseInt(values[name]) || 0);

export function searchBox(label, path, values, onEnter) {
  const oninput = ({ target }) => location.replace(address(path, { ...values, q: target.value, from: 0 }));
  // The search that typing began reports any failure.
  const onkeydown = ({ key, target }) => void (key === "Enter" && onEnter?.(target.value).catch(() => {}));
  const box = { type: "search", "aria-label": label, placeholder: label, maxlength: 300 };
  return h("input", { ...box, value: values.q ?? "", oninput, onkeydown });
}

export function choice(label, path, values, name, options) {
  const value = values[name] ?? "";
  const onchange = ({ target }) => (location.hash = address(path, { ...values, [name]: target.value }));
  const listed = options.map(([key, text]) => h("option", { value: key, selected: key === value }, text));
  return h("select", { "aria-label": label, value, onchange }, listed);
}

// `total` is the length of the whole list, or where that is unknown, whether more follow.
export function pager(path, values, name, total) {
  const offset = offsetIn(values, name);
  const counted = typeof total === "number";
  const onclick = ({ target }) => target.closest(".panel").scrollIntoView();
  const to = (text, start) => h("a", { href: address(path, { ...values, [name]: start }), onclick }, text);
  const links = [offset > 0 && to("← Previous", Math.max(0, offset - PAGE)), (counted ? offset + PAGE < total : total) && to("Next →", offset + PAGE)];
  const where = counted && offset < total && h("span", { class: "muted" }, `${offset + 1} to ${Math.min(offset + PAGE, total)} of ${total.toLocaleString()}`);
  return links.some(Boolean) && h("p", { class: "line pager" }, where, links);
}
