// The browser script: detects page views, measures them, and starts prefetching.
import { addListener, getNavigationEntry } from "./platform.js";
import { addPrefetchListeners, POINTER_TRIGGER, refreshPrefetches, setPath } from "./prefetcher.js";
import { dataset, discardReport, flushReport, flushView, measurement, scheduleView } from "./reporter.js";
import { acquireSession, clearSession, loadSession, releaseSession, saveSession, session, setUrlState } from "./session.js";

const INSTALLED_KEY = Symbol.for("nextpage");

const needsConsent = dataset.consent === "wait";
// `currentPage` is undefined while this document does not hold the session.
let currentPage, hasReportedLoad, paintObserver, paintTime;

const getHashRoute = () => (/^#[/!]/.test(location.hash) ? location.hash : "");

function handleNavigation(isRedirect) {
  const page = location.pathname + location.search + getHashRoute();
  if (!currentPage) loadSession();
  if (!(session.consent ?? !needsConsent) || page === currentPage) return;
  if (top !== window || document.prerendering || document.readyState === "loading") return;
  if (!isRedirect) flushView();
  const isNewSession = !currentPage && acquireSession(hasReportedLoad);
  currentPage = page;
  const fields = hasReportedLoad ? {} : measureLoad(isNewSession);
  hasReportedLoad = true;
  setPath(fields && [...scheduleView(page, fields, isRedirect), location.origin + page]);
}

// Records the timings of the document's navigation, and returns the fields of its view, or undefined for an error page.
function measureLoad(isNewSession) {
  const { name, type, responseStatus, responseStart, activationStart = 0, deliveryType, transferSize } = getNavigationEntry();
  if (responseStatus >= 400) return;
  const url = name?.split("#")[0];
  const trigger = session.urls[url];
  const isClick = type === "navigate" && document.referrer.startsWith(location.origin + "/");
  if (deliveryType === "navigational-prefetch" || (trigger && !transferSize)) {
    measurement.served = true;
    if (trigger === POINTER_TRIGGER) session.pointerWaste--;
  }
  setUrlState(url, 0);
  if (!isClick) return {};
  measurement.click = true;
  // A referrer has no fragment, so it does not identify a hash route.
  if (isNewSession) return getHashRoute() ? {} : { new_tab: true, referrer: document.referrer };
  if (!document.hidden) {
    const toDuration = (time) => Math.max(0, Math.round(time - activationStart));
    measurement.ttfb = toDuration(responseStart);
    paintObserver = new PerformanceObserver((entries) => (paintTime = toDuration(entries.getEntries().at(-1).startTime)));
    paintObserver.observe({ type: "largest-contentful-paint", buffered: true });
  }
  return {};
}

function handleHide() {
  if (!currentPage) return;
  // The largest contentful paint is final only now.
  paintObserver?.disconnect();
  if (paintTime) measurement.lcp = paintTime;
  paintTime = undefined;
  flushReport();
}

function setConsent(isGranted) {
  if (top !== window) return;
  if (!currentPage) loadSession();
  if (isGranted === false) {
    setPath();
    discardReport();
    clearSession();
    currentPage = undefined;
    if (needsConsent) return;
  }
  session.consent = isGranted !== false;
  saveSession();
  handleNavigation();
}

function install() {
  window[INSTALLED_KEY] = true;
  for (const name of ["pushState", "replaceState"]) {
    const original = history[name];
    history[name] = function (...args) {
      const { pathname, hash } = location;
      original.apply(this, args);
      // Pages replace the query string while the visitor types or filters.
      if (name === "pushState" || pathname !== location.pathname || hash !== location.hash) handleNavigation(name === "replaceState");
    };
  }
  addListener("pagehide", () => {
    handleHide();
    // The next document may have written the session already.
    loadSession();
    if (currentPage) releaseSession();
    currentPage = undefined;
  });
  addPrefetchListeners();
  for (const type of ["popstate", "hashchange", "pageshow", "DOMContentLoaded", "prerenderingchange"]) addListener(type, () => handleNavigation());
  // After input, a replaceState is the visitor's navigation and not a redirect.
  for (const type of ["pointerdown", "keydown"]) addListener(type, flushView);
  addListener("visibilitychange", () => document.hidden && handleHide());

  // An element with id="nextpage" is a property of the window's prototype. A variable of the site is left alone.
  const previous = Object.hasOwn(window, "nextpage") && window.nextpage;
  if (!previous || previous.consentCalls) window.nextpage = { consent: setConsent, refresh: () => refreshPrefetches() };
  if (previous?.consentCalls?.length) setConsent(previous.consentCalls.at(-1));
  handleNavigation();
}

if (!window[INSTALLED_KEY]) install();
