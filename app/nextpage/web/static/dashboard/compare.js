// The compare view: the transitions that changed significantly between two periods.
import { createElement, createPathLinks, formatCount, formatPercent, renderTable, setChildren } from "./common.js";
import { fetchPage } from "./listing.js";
import { addDays, countDays, describeStoredDays } from "./period.js";

const DEFAULT_DAY_COUNT = 7;
const CHANGE_LABELS = { appeared: "▲ Appeared", rose: "▲ Rose", fell: "▼ Fell", vanished: "▼ Vanished" };
const METRIC_LABELS = { probability: "of the clicks from the first page", share: "of all clicks on the site" };

// The latest stored days are compared with the same number of days before them.
export function getCompareDefaults({ days: { first, last } }) {
  const dayCount = first ? Math.min(DEFAULT_DAY_COUNT, Math.floor(countDays(first, last) / 2)) : 0;
  if (!dayCount) return {};
  const [start, middle, end] = [2, 1, 0].map((periodCount) => addDays(last, 1 - periodCount * dayCount));
  return { before_since: start, before_until: middle, after_since: middle, after_until: end };
}

export async function renderComparison(parameters, signal, { days }) {
  setChildren("compare-days", describeStoredDays(days));
  const [before, after] = ["before", "after"].map((side) => [parameters.get(`${side}_since`), parameters.get(`${side}_until`)]);
  if (![...before, ...after].every(Boolean)) {
    setChildren("change-pager");
    return renderTable("change-list", [], [], "A comparison needs traffic from two days or more.");
  }
  const query = { before: before.join("/"), after: after.join("/"), offset: parameters.get("offset") ?? 0 };
  const { body: changes, warning } = await fetchPage("v1/compare", query, signal, "change-pager", "Changes");
  const createRateCell = (rate, count) => [formatPercent(rate), createElement("small", {}, `${formatCount(count)} ${count === 1 ? "click" : "clicks"}`)];
  renderTable(
    "change-list",
    [{ title: "Transition" }, ...["Change", "Before", "After", "Effect size"].map((title) => ({ title, numeric: true }))],
    changes.map((row) => [
      [createPathLinks([row.source, row.target]), createElement("small", {}, `As a share ${METRIC_LABELS[row.metric]}`)],
      createElement("span", { class: row.effect > 0 ? "positive" : "negative" }, CHANGE_LABELS[row.change]),
      createRateCell(row.before_rate, row.before_count),
      createRateCell(row.after_rate, row.after_count),
      Math.abs(row.effect).toFixed(2),
    ]),
    "No transition changed by more than chance explains.",
  );
  return warning;
}
