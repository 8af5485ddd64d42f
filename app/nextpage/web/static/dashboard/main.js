// Routes the URL fragment to a view, polls the status, and refreshes the view.
import { ConnectionError, fetchJson } from "./api.js";
import { createElement, getElement, loadChartLibrary, setChildren } from "./common.js";
import { getCompareDefaults, renderComparison } from "./compare.js";
import { renderEmptyState } from "./empty-state.js";
import { getFlowDefaults, renderFlow } from "./flow.js";
import { autocompletePage, buildFormHash, fillFields } from "./forms.js";
import { recordSample, renderOverview } from "./overview.js";
import { renderPages } from "./pages.js";
import { renderPaths } from "./paths.js";
import { renderPeriodPicker } from "./period.js";
import { renderPredictions } from "./predictions.js";
import { renderPrefetch } from "./prefetch.js";
import { buildHash, getPeriod, parseHash } from "./route.js";
import { renderRules } from "./rules.js";
import { renderTrends } from "./trends.js";

// `render` may return a warning about the period. `getDefaults` returns values for missing parameters.
const VIEWS = {
  overview: { render: renderOverview, refreshesOnEveryPoll: true },
  pages: { render: renderPages, hasPeriod: true },
  flow: { render: renderFlow, hasPeriod: true, getDefaults: getFlowDefaults },
  paths: { render: renderPaths, hasPeriod: true },
  rules: { render: renderRules, hasPeriod: true },
  compare: { render: renderComparison, needsDays: true, getDefaults: getCompareDefaults },
  trends: { render: renderTrends },
  try: { render: renderPredictions },
  prefetch: { render: renderPrefetch, refreshesOnEveryPoll: true },
};
const POLL_INTERVAL_MS = 2000;
const POLL_TIMEOUT_MS = 5000;
const REFRESH_INTERVAL_MS = 5000;
// The delay before a refresh is at least this multiple of the last one's duration, which bounds the server load.
const REFRESH_BACKOFF_FACTOR = 10;
// `pendingRender` is the AbortController of the render in progress. `renderedHash` is the last successful one's.
let latestOverview, pendingRender, filledHash, renderedHash, renderedAt;
let nextRefreshAt = 0;

function getViewName() {
  const [viewName] = parseHash();
  return Object.hasOwn(VIEWS, viewName) ? viewName : "overview";
}

// Shows the section of `viewName`, and returns whether it has content to render.
function showSection(viewName) {
  const events = latestOverview?.status.events;
  const isModelEmpty = events?.learned === 0;
  const hasContent = Boolean(events) && (!isModelEmpty || (viewName === "overview" && events.read > 0));
  for (const [name, { hasPeriod }] of Object.entries(VIEWS)) {
    const link = document.querySelector(`nav [data-view="${name}"]`);
    link.href = buildHash(name, hasPeriod ? getPeriod() : {}).replace(/\?$/, "");
    link.ariaCurrent = name === viewName ? "page" : null;
    getElement(name).hidden = name !== viewName || !hasContent;
  }
  getElement("period").hidden = !hasContent || !VIEWS[viewName].hasPeriod;
  getElement("empty-state").hidden = !isModelEmpty;
  if (isModelEmpty) renderEmptyState(latestOverview);
  return hasContent;
}

// Defaults are written to the URL, so that a refresh does not change them.
function resolveParameters(viewName, context) {
  const [, parameters] = parseHash();
  const defaults = Object.entries(VIEWS[viewName].getDefaults?.(context) ?? {}).filter(([name]) => !parameters.get(name));
  for (const [name, value] of defaults) parameters.set(name, value);
  if (defaults.length) history.replaceState(null, "", buildHash(viewName, parameters));
  return parameters;
}

function showNotice(id, text) {
  setChildren(id, text ?? "");
  getElement(id).hidden = !text;
}

async function renderRoute() {
  pendingRender?.abort();
  pendingRender = null;
  const viewName = getViewName();
  const [view, section, startedAt] = [VIEWS[viewName], getElement(viewName), performance.now()];
  if (!showSection(viewName)) return;
  const { signal } = (pendingRender = new AbortController());
  section.ariaBusy = String(location.hash !== renderedHash);
  try {
    const days = view.hasPeriod || view.needsDays ? await fetchJson("v1/days", {}, signal) : null;
    const context = { ...latestOverview, days };
    const parameters = resolveParameters(viewName, context);
    // A refresh must not overwrite what the user is typing.
    if (location.hash !== filledHash) for (const container of [section, getElement("period")]) fillFields(container, parameters);
    filledHash = location.hash;
    if (view.hasPeriod) renderPeriodPicker(days);
    section.classList.remove("failed");
    const warning = await view.render(parameters, signal, context);
    if (signal.aborted) return;
    showNotice("period-warning", warning);
    showNotice("error", null);
    [renderedHash, renderedAt] = [location.hash, Date.now()];
  } catch (error) {
    if (signal.aborted) return;
    // After a failed refresh the results stay, with their age. Those of other parameters are hidden.
    if (location.hash !== renderedHash) {
      renderedHash = renderedAt = null;
      section.classList.add("failed");
      showNotice("period-warning", null);
    }
    showNotice("error", renderedAt ? `This view could not be refreshed: ${error.message}` : error.message);
  }
  section.ariaBusy = "false";
  pendingRender = null;
  nextRefreshAt = view.refreshesOnEveryPoll ? 0 : Date.now() + Math.max(REFRESH_INTERVAL_MS, REFRESH_BACKOFF_FACTOR * (performance.now() - startedAt));
  renderAge();
}

function renderAge() {
  const ageS = Math.round((Date.now() - renderedAt) / 1000);
  const age = ageS < 120 ? `${ageS} s` : ageS < 7200 ? `${Math.floor(ageS / 60)} min` : `${Math.floor(ageS / 3600)} h`;
  setChildren("age", renderedAt ? `updated ${age} ago` : "");
}

function renderServiceState(state, notices) {
  getElement("state").className = state === "Live" ? "healthy" : "unhealthy";
  setChildren("state", state);
  setChildren("notices", notices.map((text) => createElement("p", { class: "notice" }, text)));
}

async function pollOverview() {
  try {
    latestOverview = await fetchJson("v1/overview", {}, null, POLL_TIMEOUT_MS);
    const { status, problems, diagnostics } = latestOverview;
    recordSample(status);
    renderServiceState(problems.length ? "Not ready" : "Live", [...problems, ...diagnostics, ...status.warnings]);
    // It is not awaited, so that a slow view cannot delay the detection of an outage.
    if (!pendingRender && Date.now() >= nextRefreshAt && !(document.hidden && renderedAt)) renderRoute();
  } catch (error) {
    const staleNote = renderedAt ? ` The data below is from ${new Date(renderedAt).toLocaleTimeString("en-GB")}.` : "";
    if (error instanceof ConnectionError) renderServiceState("Connection lost", [`${error.message}${staleNote} Retrying…`]);
    else renderServiceState("Unavailable", [error.message]);
    nextRefreshAt = 0;
  }
  setTimeout(pollOverview, POLL_INTERVAL_MS);
}

function submitForm(form) {
  const hash = buildFormHash(form);
  if (hash === location.hash) renderRoute();
  else location.hash = hash;
}

addEventListener("hashchange", renderRoute);
addEventListener("resize", () => (nextRefreshAt = 0));
addEventListener("submit", (event) => {
  event.preventDefault();
  submitForm(event.target);
});
addEventListener("change", ({ target }) => target.matches("select, [type=checkbox]") && submitForm(target.form));
addEventListener("input", autocompletePage);
addEventListener("focusin", autocompletePage);
if (["overview", "flow"].includes(getViewName())) loadChartLibrary();
setInterval(renderAge, 1000);
pollOverview();
