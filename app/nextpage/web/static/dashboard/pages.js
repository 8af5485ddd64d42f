// The pages view: each page's views, entries and exits.
import { createMeter, createPageLink, formatCount, renderTable } from "./common.js";
import { buildSortableColumn, fetchPage } from "./listing.js";

const COLUMN_TITLES = { views: "Views", entries: "Entries", exits: "Exits", exit_rate: "Exit rate" };

export async function renderPages(parameters, signal) {
  const query = { sort: "views", ...Object.fromEntries(parameters) };
  const { body: pages, warning } = await fetchPage("v1/pages", query, signal, "page-pager", "Pages");
  renderTable(
    "page-list",
    [{ title: "Page" }, ...Object.entries(COLUMN_TITLES).map(([sort, title]) => buildSortableColumn(title, sort, query.sort))],
    pages.map(({ page, views, entries, exits, exit_rate }) => [createPageLink(page), ...[views, entries, exits].map(formatCount), createMeter(exit_rate)]),
    "No page matches.",
  );
  return warning;
}
