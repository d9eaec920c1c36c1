// A suspect's most telling metric, with the onset and its changes marked.
import { h, svg } from "./dom.js";
import { clock, measured } from "./words.js";

const PLOT = { left: 58, right: 372, top: 32, bottom: 104 };
const METRIC_NAMES = { error_rate: "errors", latency_client: "latency seen by callers", up: "answering", cpu: "CPU" };

export function drawChart({ service, metric, series, changes }, onset) {
  const known = series?.v.filter((value) => value !== null) ?? [];
  if (!metric || known.length < 2) return false;
  const [first, last, highest] = [series.t[0], series.t.at(-1), Math.max(...known) || 1];
  const x = (t) => PLOT.left + ((t - first) / (last - first || 1)) * (PLOT.right - PLOT.left);
  const y = (value) => PLOT.bottom - (value / highest) * (PLOT.bottom - PLOT.top);
  // The line breaks where there was no data.
  const line = series.v.map((value, index) => {
    const pen = series.v[index - 1] == null ? "M" : "L";
    return value === null ? "" : `${pen}${x(series.t[index])} ${y(value)}h0`;
  });
  const label = (text, left, top, anchor) => svg("text", { x: left, y: top, "text-anchor": anchor }, text);
  const mark = (at, text, top) => {
    const t = Date.parse(at) / 1000;
    if (t < first || t > last) return false;
    const late = x(t) > PLOT.right - 50;
    const rule = svg("path", { d: `M${x(t)} ${top - 9}V${PLOT.bottom}` });
    return svg("g", { class: `mark ${text}` }, rule, label(text, x(t) + (late ? -4 : 4), top, late ? "end" : "start"));
  };
  const name = `${service}: ${METRIC_NAMES[metric] ?? metric.replaceAll("_", " ")}`;
  const said = `${name}, ${measured(metric, known[0])} → ${measured(metric, known.at(-1))}`;
  return h(
    "figure",
    { class: "chart" },
    h("figcaption", {}, name),
    svg(
      "svg",
      { viewBox: "0 0 380 124", role: "img", "aria-label": `Chart of ${said}` },
      svg("path", { class: "axis", d: `M${PLOT.left} ${PLOT.top}H${PLOT.right}M${PLOT.left} ${PLOT.bottom}H${PLOT.right}` }),
      label(measured(metric, highest), PLOT.left - 6, PLOT.top + 4, "end"),
      label(metric === "up" ? "down" : "0", PLOT.left - 6, PLOT.bottom + 4, "end"),
      label(clock(first * 1000), PLOT.left, 120, "start"),
      label(clock(last * 1000), PLOT.right, 120, "end"),
      changes.map((change) => mark(change.at, "change", 11)),
      mark(onset, "onset", 25),
      svg("path", { class: "trace", d: line.join("") }),
    ),
  );
}
