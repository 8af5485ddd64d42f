// The trends view: transitions whose share of all transitions is rising or falling.
import { fetchJson } from "./api.js";
import { createElement, createPathLinks, formatPercent, renderTable, setChildren } from "./common.js";

// For each span, what "Now" and "Baseline" cover.
const SPAN_DESCRIPTIONS = { minutes: ["in the last minutes", "in the last days"], days: ["in the last days", "over all time"] };

export async function renderTrends(parameters, signal, { setup }) {
  const trends = await fetchJson("v1/trends", parameters, signal);
  const [recentSpan, baselineSpan] = SPAN_DESCRIPTIONS[parameters.get("span") || "minutes"];
  setChildren(
    "trend-note",
    `A transition is a click from one page to the next. Now is its share of all clicks ${recentSpan}, up to the newest click, and Baseline is its share ${baselineSpan}. `,
    "Change is Now as a multiple of Baseline. Only changes that are large for their number of clicks are listed.",
  );
  for (const [direction, className, arrow] of [["rising", "positive", "▲"], ["fading", "negative", "▼"]]) {
    renderTable(
      direction,
      [{ title: "Transition" }, ...["Baseline", "Now", "Change"].map((title) => ({ title, numeric: true }))],
      trends[direction].map(({ path, usual: baseline, now: current }) => {
        const change = `${(current / baseline).toFixed(current > baseline ? 1 : 2)}×`;
        return [
          createPathLinks(path),
          formatPercent(baseline),
          formatPercent(current < 1e-5 ? 0 : current),
          createElement("span", { class: className }, `${arrow} ${change}`),
        ];
      }),
      setup.half_life ? `No transition is clearly ${direction}.` : "With NEXTPAGE_HALF_LIFE=0 counts do not decay, so there is nothing to compare.",
    );
  }
}
