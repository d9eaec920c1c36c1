// Who is on call for a team, what could not be read of that, and who would be paged.
import { h, muted, tag } from "./dom.js";

export function dutyLines(duty) {
  const unread = duty.unread_levels.length > 0;
  const paged = duty.paged_first.join(", ");
  return [
    h(
      "p",
      { class: "line" },
      unread && tag(`level ${duty.unread_levels.join(", ")} could not be read`, "warn"),
      duty.on_call.length ? `On call: ${duty.on_call.join(", ")}` : !unread && tag("nobody is on call", "warn"),
    ),
    duty.problems.map((problem) => muted(`Rota, ${problem}`)),
    duty.escalates_to && muted(`Escalates to team ${duty.escalates_to}: ${duty.escalation_on_call.join(", ") || "nobody is known to be on call"}`),
    h("p", {}, paged ? `Paged first: ${paged}` : "Nobody can be paged in chat."),
  ];
}
