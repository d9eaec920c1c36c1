// Times and numbers as people read them. Times are in the browser's zone.

const TIME = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const DAY = { day: "numeric", month: "short" };

export const clock = (at) => new Date(at).toLocaleTimeString([], TIME);
export const day = (at) => new Date(at).toLocaleDateString([], DAY);
export const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;
export const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
export const between = (start, end) => spoken((new Date(end) - new Date(start)) / 1000);
export const ago = (at) => `${between(at, Date.now())} ago`;

export const zone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

export function dayAndTime(at) {
  return new Date(at).toLocaleString([], { weekday: "short", ...DAY, ...TIME, second: undefined, timeZoneName: "short" });
}

export function dated(at) {
  return new Date(at).toLocaleString([], { ...DAY, ...TIME, year: "numeric", timeZoneName: "short" });
}

export function when(at) {
  const today = new Date(at).toDateString() === new Date().toDateString();
  return today ? clock(at) : `${day(at)} ${clock(at)}`;
}

export function spoken(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}
