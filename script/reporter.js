// Sends page views and measurements to the public port.
import { saveSession, session } from "./session.js";

// A view is held this long, so that a replaceState redirect can replace it.
const REDIRECT_WINDOW_MS = 1000;
const REQUEST_TIMEOUT_MS = 10_000;
const SESSION_TIMEOUT_MS = 30 * 60_000;
const MAX_PATH_LENGTH = 5;
const MAX_PAGE_CHARS = 300;

export const { src, nonce, dataset } = document.currentScript;
// The figures that the next request reports.
export let measurement = {};
let pendingView, previousPath, flushTimer;

export const fetchRoute = (route, options) =>
  fetch(new URL(route, src), { credentials: "omit", signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS), ...options });

// A redirect replaces the pending view. Returns the pages of the session before `page`.
export function scheduleView(page, fields, isRedirect) {
  if (!pendingView) {
    previousPath = Date.now() - session.at < SESSION_TIMEOUT_MS ? session.path : [];
    pendingView = { sequence: ++session.sequence, ...fields };
  }
  const isRepeated = page === previousPath.at(-1);
  pendingView.page = page;
  if (isRedirect && isRepeated) pendingView = undefined;
  session.path = isRepeated || page.length > MAX_PAGE_CHARS ? previousPath : [...previousPath, page].slice(-MAX_PATH_LENGTH);
  session.at = Date.now();
  saveSession();
  clearTimeout(flushTimer);
  flushTimer = setTimeout(flushReport, REDIRECT_WINDOW_MS);
  return previousPath;
}

export function discardReport() {
  pendingView = undefined;
  measurement = {};
}

export function flushView() {
  if (pendingView) flushReport();
}

export function flushReport() {
  if (!pendingView && !Object.keys(measurement).length) return;
  const body = JSON.stringify({ visitor: session.id, ...pendingView, measurement });
  fetchRoute(pendingView ? "events" : "measurements", { method: "POST", keepalive: true, body }).catch(() => {});
  discardReport();
}
