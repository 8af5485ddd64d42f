// Requests to the operator port. Every request has a timeout.

const DEFAULT_TIMEOUT_MS = 60_000;

export class ConnectionError extends Error {}

// Returns {body, totalCount, warning}. Throws an error with the HTTP `status`, or a ConnectionError.
export async function fetchListing(route, parameters, signal, timeoutMs = DEFAULT_TIMEOUT_MS) {
  // The base is built from location.origin, because fetch rejects a URL that contains credentials (the token).
  const url = new URL(`${route}?${new URLSearchParams(parameters)}`, location.origin + location.pathname);
  const timeoutSignal = AbortSignal.timeout(timeoutMs);
  let response, body;
  try {
    response = await fetch(url, { signal: signal ? AbortSignal.any([signal, timeoutSignal]) : timeoutSignal, cache: "no-store" });
    body = await response.json();
  } catch {
    throw new ConnectionError(timeoutSignal.aborted ? `nextpage did not respond within ${timeoutMs / 1000} seconds.` : "nextpage is not responding.");
  }
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
  return { body, totalCount: Number(response.headers.get("X-Total-Count")), warning: response.headers.get("X-Period-Warning") };
}

export const fetchJson = async (...args) => (await fetchListing(...args)).body;
