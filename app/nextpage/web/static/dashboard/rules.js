// The rules view: search, sorting, paging and CSV export.
import { createMeter, createPathLinks, formatCount, formatPercent, getElement, renderTable, setChildren } from "./common.js";
import { buildSortableColumn, fetchPage } from "./listing.js";

const KIND_DESCRIPTIONS = {
  recent: "The last one, two or three pages, and the page that came next.",
  ordered: "Pages at fixed positions in a session, and the page that came next. Start is the position of the first page, from 0.",
  boolean: "Pages of a session, in any order, and other pages of the same session. Only closed sessions are counted.",
};

export async function renderRules(parameters, signal) {
  const query = { kind: "recent", sort: "count", ...Object.fromEntries(parameters) };
  const separator = query.kind === "boolean" ? ", " : " → ";
  const hasStart = query.kind === "ordered";
  const { body: rules, totalCount, warning } = await fetchPage("v1/rules", query, signal, "rule-pager", "Rules");
  setChildren("kind-note", KIND_DESCRIPTIONS[query.kind]);
  setChildren("export", `Export ${totalCount > rules.length ? "all " : ""}${formatCount(totalCount)} as CSV`);
  getElement("export").hidden = !totalCount;
  getElement("export").href = `v1/rules?${new URLSearchParams({ ...query, limit: 0, offset: 0, format: "csv" })}`;
  renderTable(
    "rule-list",
    [
      { title: "If" },
      { title: "Then" },
      ...(hasStart ? [{ title: "Start", numeric: true }] : []),
      ...["Count", "Support", "Confidence", "Lift"].map((title) => buildSortableColumn(title, title.toLowerCase(), query.sort)),
    ],
    rules.map((rule) => [
      createPathLinks(rule.antecedent, separator),
      createPathLinks(rule.consequent, separator),
      ...(hasStart ? [formatCount(rule.start)] : []),
      formatCount(rule.count),
      formatPercent(rule.support),
      createMeter(rule.confidence),
      rule.lift.toLocaleString("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 }),
    ]),
    "No rule matches.",
  );
  return warning;
}
