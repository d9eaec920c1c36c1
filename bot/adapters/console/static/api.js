// The HTTP API. A token is traded for a cookie that only reads, and is itself never stored.

let token = "";

export class Refused extends Error {}
export class Unavailable extends Error {}

export async function useToken(given) {
  token = given.trim();
  // If this fails, the next request says why. Without cookies, the token serves this tab.
  await request("POST", "session").catch(() => {});
}

export async function forgetToken() {
  token = "";
  await request("DELETE", "session");
}

export function queryOf(values) {
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value));
  return query.size ? `?${query}` : "";
}

export async function get(path, values = {}) {
  return (await request("GET", `${path}${queryOf(values)}`)).json();
}

async function request(method, path) {
  if (/[^ -~]/.test(token)) throw new Refused("That token was not accepted.");
  const response = await fetch(`api/${path}`, {
    method,
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    cache: "no-store",
    signal: AbortSignal.timeout(20000),
  }).catch(({ name }) => {
    throw new Unavailable(name === "TimeoutError" ? "Firstcause, or its store, is taking too long to answer." : "Firstcause does not answer.");
  });
  if (response.status === 401) throw new Refused(token ? "That token was not accepted." : "");
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  const Failure = response.status >= 500 || response.status === 429 ? Unavailable : Error;
  throw new Failure(typeof detail === "string" ? detail : `Firstcause answered ${response.status}.`);
}
