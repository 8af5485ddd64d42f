// The paths view: the most frequent paths to a goal page.
import { createElement, createMeter, createPathLinks, formatCount, renderTable, setChildren } from "./common.js";
import { fetchPage } from "./listing.js";

export async function renderPaths(parameters, signal) {
  const query = { length: 3, ...Object.fromEntries(parameters) };
  if (!query.to) {
    setChildren("path-pager");
    return renderTable("path-list", [], [], "Enter a goal, such as /checkout or /order/*.");
  }
  const { body: paths, warning } = await fetchPage("v1/paths", query, signal, "path-pager", "Paths");
  // A short path began its session, except in running totals from which rare counts were evicted.
  const isExact = !warning || query.since || query.until;
  renderTable(
    "path-list",
    [{ title: "Path" }, { title: "Count", numeric: true }, { title: "Share", numeric: true }],
    paths.map(({ path, count, share }) => [
      [isExact && path.length <= query.length ? createElement("span", { class: "faint" }, "Entry → ") : [], createPathLinks(path)],
      formatCount(count),
      createMeter(share),
    ]),
    "No session reached a page that matches the goal.",
  );
  return warning;
}
