// Requests to the server; routes.py is the other side. Addresses are relative, so each carries the page's token.

const UNREACHABLE = "The server does not answer. Is “intarsia label” still running?";

async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (response.ok) return response;
  if (response.status === 403) throw new Error("The server was started again. Open the new address that it printed.");
  const answer = await response.json().catch(() => ({}));
  throw new Error(answer.error ?? `The server answered: ${response.statusText}.`);
}

export const getJson = async (path) => (await request(path)).json();
export const getBlob = async (path) => (await request(path)).blob();
export const postJson = (path, value = {}) => postBytes(path, JSON.stringify(value));

export async function postBytes(path, body, options = {}) {
  return (await request(path, { method: "POST", body, ...options })).json();
}

/** A byte for each pixel, or null if there is no such mask, and its revision. */
export async function getMask(path) {
  const response = await request(path);
  const pixels = response.status === 204 ? null : new Uint8Array(await response.arrayBuffer());
  return { pixels, revision: response.headers.get("Revision") };
}
