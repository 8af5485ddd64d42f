// Loads the pages of the server's plan that the document links to.
import { canUseHttpCache, canUseRules, isReusable } from "./browser-cache.js";
import { addListener, getNavigationEntry } from "./platform.js";
import { fetchRoute, measurement, nonce } from "./reporter.js";
import { saveSession, session, setUrlState } from "./session.js";

export const POINTER_TRIGGER = 2;
const IMMEDIATE_TRIGGER = 1;
const HOVER_DELAY_MS = 150;
const DEBOUNCE_MS = 100;
// After a submit, prefetching resumes when its request completes, or after this long if none is observed.
const SUBMIT_TIMEOUT_MS = 2000;

// `requestedUrls` is replaced whenever the prefetches are dropped, which invalidates the tasks that hold it.
let requestedUrls, plan, currentPath, scanTimer, hoverTimer, resumeTimer, submitTime;
const elements = [];

const toUrl = (target) => new URL(location.origin + target).href;
const countLoad = () => (measurement.loads = (measurement.loads || 0) + 1);
const addElement = (tag, properties) =>
  elements.push(document.head.appendChild(Object.assign(document.createElement(tag), properties)));

export function dropPrefetches() {
  for (const element of elements.splice(0)) element.remove();
  clearTimeout(resumeTimer);
  requestedUrls = new Set();
  plan = undefined;
}

// `path` is the session's pages, the current one last. Without it, prefetching stops.
export function setPath(path) {
  currentPath = path;
  dropPrefetches();
  if (path) startPrefetching(true);
}

async function startPrefetching(isNewView) {
  const taskUrls = requestedUrls;
  let newPlan, status;
  try {
    if (session.stale) await reloadStalePages();
    if (navigator.connection?.saveData) status = "save_data";
    // The headers of the current page stand for those of the pages that it links to.
    else if (!canUseRules && !(await isReusable(getNavigationEntry().name, true))) {
      status = !canUseHttpCache ? "unsupported" : isSecureContext ? "uncacheable" : "insecure";
    } else {
      const query = currentPath.map((page) => "&page=" + encodeURIComponent(page)).join("");
      newPlan = await (await fetchRoute("prefetch-plan?visitor=" + session.id + query)).json();
      for (const tier of ["immediate", "hover", "press"]) newPlan[tier] = newPlan[tier].map(toUrl);
    }
  } catch {
    status = "unavailable";
  }
  if (taskUrls !== requestedUrls) return;
  if (!status) {
    plan = newPlan;
    status = plan.status ?? (scanLinks() ? "prefetched" : "no_link");
  }
  if (isNewView) measurement.status = status;
}

// A script cannot delete a response from the HTTP cache, but it can replace it.
async function reloadStalePages() {
  session.stale = false;
  saveSession();
  await Promise.all(
    Object.entries(session.urls).map(async ([url, state]) => {
      if (state && (await isReusable(url, true))) {
        countLoad();
        await (await fetch(url, { cache: "reload", headers: { Accept: "text/html,*/*", Purpose: "prefetch" } })).blob();
      }
    }),
  );
}

// Returns the URL of `link` if it is in `urls` and does not opt out.
function matchLink(link, urls) {
  const url = link?.href?.split?.("#")[0];
  return urls.includes(url) && url !== location.href.split("#")[0] && !link.matches(plan.exclude) && link.getClientRects().length && url;
}

// Returns the number of links to immediate pages.
function scanLinks() {
  scanTimer = undefined;
  const urls = plan ? [...document.links].map((link) => matchLink(link, plan.immediate)).filter(Boolean) : [];
  if (!document.hidden) for (const url of urls) prefetchPage(url, IMMEDIATE_TRIGGER);
  return urls.length;
}

function scheduleScan() {
  if (plan?.immediate.some((url) => !requestedUrls.has(url))) scanTimer ??= setTimeout(scanLinks, DEBOUNCE_MS);
}

async function prefetchPage(url, trigger) {
  const taskUrls = requestedUrls;
  if (taskUrls.has(url)) return;
  taskUrls.add(url);
  if ((url in session.urls && (await isReusable(url))) || taskUrls !== requestedUrls) return;
  if (canUseRules) addElement("script", { type: "speculationrules", nonce, text: JSON.stringify({ prefetch: [{ source: "list", urls: [url] }] }) });
  else addElement("link", { rel: "prefetch", href: url });
  countLoad();
  if (trigger === POINTER_TRIGGER) session.pointerWaste++;
  setUrlState(url, trigger);
}

function prefetchPointerTarget(target, tier, extraAllowance) {
  const url = plan && matchLink(target.closest?.("a"), [...plan.immediate, ...plan.hover, ...plan[tier]]);
  if (url && session.pointerWaste < plan.pointer_budget * session.sequence + extraAllowance) prefetchPage(url, POINTER_TRIGGER);
}

// Drops every prefetch, because the pages may have changed, and makes them again after `delayMs`.
export function refreshPrefetches(delayMs) {
  if (!currentPath) return;
  dropPrefetches();
  session.stale = true;
  saveSession();
  resumeTimer = setTimeout(startPrefetching, delayMs);
}

export function addPrefetchListeners() {
  addListener("visibilitychange", scheduleScan);
  new MutationObserver(scheduleScan).observe(document, { subtree: true, childList: true, attributes: true });
  addListener("pointerover", ({ target }) => {
    clearTimeout(hoverTimer);
    hoverTimer = setTimeout(prefetchPointerTarget, HOVER_DELAY_MS, target, "hover", 0);
  });
  // A mouse press is nearly always a click, while a touch may start a scroll.
  addListener("pointerdown", ({ target, button, pointerType }) => button || prefetchPointerTarget(target, "press", +(pointerType === "mouse")));
  addListener("submit", ({ timeStamp }) => {
    submitTime = timeStamp;
    refreshPrefetches(SUBMIT_TIMEOUT_MS);
  });
  // A submit that unloads the document may complete after SUBMIT_TIMEOUT_MS, so the next document reloads too.
  addListener("pagehide", () => {
    if (submitTime) refreshPrefetches();
    submitTime = undefined;
    setPath();
  });
  new PerformanceObserver((entries) => {
    for (const { initiatorType, startTime } of entries.getEntries()) {
      const isSubmitRequest = /fetch|xml/.test(initiatorType) && startTime >= submitTime && startTime < submitTime + DEBOUNCE_MS;
      if (isSubmitRequest) refreshPrefetches(DEBOUNCE_MS);
    }
  }).observe({ type: "resource" });
}
