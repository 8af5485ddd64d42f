// The prefetch view: what prefetching serves, what it wastes, and whether it makes the site faster.
import { fetchJson } from "./api.js";
import { createElement, createMeter, formatCount, formatPercent, getElement, renderTable, renderTiles, setChildren } from "./common.js";

const TIMING_LABELS = { lcp: "Largest contentful paint", ttfb: "Time to first byte" };
const QUANTILE_LABELS = { 0.5: "median", 0.75: "75th percentile" };
const VERDICT_CLASSES = { faster: "positive", slower: "negative" };
// Each status has a label and an explanation.
const STATUS_TEXTS = {
  prefetched: ["Prefetched", "The page links to a probable next page."],
  no_link: ["No probable link", "No allowed page that it links to fits the waste budget. Hovering or pressing a link may still load one."],
  not_allowed: ["No page is allowed", "Set NEXTPAGE_PREFETCH, or load a catalog."],
  no_budget: ["No budget", "NEXTPAGE_PREFETCH_BUDGET is 0."],
  holdout: ["Held out", "The session is in the arm that gets no prefetch."],
  save_data: ["Save-Data", "The visitor has asked to use less data."],
  unsupported: ["Unsupported browser", "Safari has no prefetch mechanism, and Firefox has none under a service worker."],
  uncacheable: ["The page is not cacheable", "Firefox cannot reuse a page with no-cache, no-store or max-age=0. Cache-Control: private is enough."],
  insecure: ["Plain HTTP", "Speculation Rules need HTTPS, and the page is not cacheable."],
  unavailable: ["nextpage did not answer", "The request for the prefetch plan failed or timed out."],
};

const formatDuration = (durationMs) => `${formatCount(durationMs)} ms`;
const formatSigned = (value) => value.toLocaleString("en", { maximumFractionDigits: 0, signDisplay: "exceptZero" }).replace("-", "−");

export async function renderPrefetch(_parameters, signal, { setup, prefetch_proposals }) {
  const report = await fetchJson("v1/prefetch", {}, signal);
  const [headline, note] = describeVerdict(report, setup);
  getElement("verdict").className = VERDICT_CLASSES[report.verdict] ?? "";
  setChildren("verdict", headline);
  setChildren("verdict-note", note);
  renderTotals(report);
  renderLoadTimes(report);

  const statusCounts = Object.entries(report.views_by_status).filter(([, viewCount]) => viewCount);
  const totalCount = statusCounts.reduce((sum, [, viewCount]) => sum + viewCount, 0);
  renderTable(
    "statuses",
    [{ title: "Outcome" }, { title: "Views", numeric: true }, { title: "Share", numeric: true }],
    statusCounts
      .sort((a, b) => b[1] - a[1])
      .map(([status, viewCount]) => {
        const [label, explanation] = STATUS_TEXTS[status];
        return [[label, createElement("small", {}, explanation)], formatCount(viewCount), createMeter(viewCount / totalCount)];
      }),
    "No browser has reported yet.",
  );
  getElement("proposal-card").hidden = !prefetch_proposals.length;
  renderTable(
    "proposals",
    [{ title: "Pattern" }, { title: "Examples" }, { title: "Views", numeric: true }],
    prefetch_proposals.map(({ pattern, examples, views }) => [createElement("code", {}, pattern), examples.join(", "), formatCount(views)]),
    "",
  );
}

function describeVerdict({ verdict, arms, days, load_times: [{ difference, sample_sizes }] }, { origin }) {
  if (!arms.prefetch.views && !arms.holdout.views) {
    return ["No measurements yet", `${origin ? "Add" : "Set NEXTPAGE_SITE, and add"} the script to your pages. This view shows the last ${days} days.`];
  }
  if (verdict === "no_holdout") {
    return ["The effect on speed is not measured", "Set NEXTPAGE_HOLDOUT=0.1 to compare with a tenth of the sessions, which then get no prefetch."];
  }
  const sampleNote = `There are ${formatCount(sample_sizes.prefetch)} timed clicks with prefetching and ${formatCount(sample_sizes.holdout)} without, in the last ${days} days.`;
  if (!difference) return ["Too little data to compare", `Each arm needs at least 100 timed clicks, from about 40 sessions. ${sampleNote}`];
  const rangeNote = `Prefetching changes the median largest contentful paint by ${formatSigned(difference.low)} to ${formatSigned(difference.high)} ms.`;
  const headline = verdict in VERDICT_CLASSES ? `Pages load ${formatDuration(Math.abs(difference.estimate))} ${verdict} with prefetching` : "No clear difference in load time";
  return [headline, `${rangeNote} ${sampleNote}`];
}

function renderTotals({ arms, budget, holdout }) {
  const { views, clicks, clicks_served, loads, loads_used, loads_wasted } = arms.prefetch;
  renderTiles("prefetch-tiles", [
    ["Clicks served", formatCount(clicks_served), clicks ? `${formatPercent(clicks_served / clicks)} of ${formatCount(clicks)} clicks` : "no clicks yet"],
    ["Loads used", formatCount(loads_used), `of ${formatCount(loads)} prefetches`],
    ["Loads wasted", formatCount(loads_wasted), `${(loads_wasted / (views || 1)).toFixed(2)} a view, budget\u00a0${budget}`],
    ["Views held out", formatCount(arms.holdout.views), `holdout ${formatPercent(holdout)} of sessions`],
  ]);
}

function renderLoadTimes({ load_times, holdout }) {
  const createCell = (interval, formatNumber, className) =>
    interval
      ? [
          createElement("span", { class: className }, `${formatNumber(interval.estimate)} ms`),
          createElement("small", {}, `${formatNumber(interval.low)} to ${formatNumber(interval.high)}`),
        ]
      : createElement("span", { class: "faint" }, "–");
  renderTable(
    "load-times",
    [{ title: "Measure" }, ...["Prefetching", "Holdout", "Difference"].map((title) => ({ title, numeric: true }))],
    load_times
      .filter((row) => row.prefetch || row.holdout)
      .map((row) => [
        `${TIMING_LABELS[row.timing]}, ${QUANTILE_LABELS[row.quantile]}`,
        createCell(row.prefetch, formatCount),
        createCell(row.holdout, formatCount),
        createCell(row.difference, formatSigned, VERDICT_CLASSES[row.verdict]),
      ]),
    `Too little data: ${holdout ? "an arm" : "this"} needs at least 100 timed clicks.`,
  );
}
