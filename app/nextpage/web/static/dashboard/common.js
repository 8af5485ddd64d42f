// Helpers shared by the views. Page names are untrusted input, so they enter the DOM only as text nodes.
import { replaceKeepingFocus } from "./focus.js";
import { buildHash, getPeriod } from "./route.js";

export const getElement = (id) => document.getElementById(id);
export const formatCount = (count) => count.toLocaleString("en", { maximumFractionDigits: 0 });
export const formatPercent = (fraction) =>
  fraction > 0 && fraction < 0.01
    ? `${(fraction * 100).toLocaleString("en", { maximumSignificantDigits: 2 })}%`
    : `${(fraction * 100).toFixed(1)}%`;

export function createElement(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value != null) element.setAttribute(name, value);
  element.append(...children.flat(Infinity));
  return element;
}

export const createPageLink = (page) => createElement("a", { href: buildHash("flow", { page, ...getPeriod() }) }, page);
export const createPathLinks = (pages, separator = " → ") =>
  pages.map((page, index) => [index ? createElement("span", { class: "faint" }, separator) : [], createPageLink(page)]);

export function createMeter(fraction, maxFraction = 1) {
  const bar = createElement("span", {});
  bar.style.width = `${(100 * fraction) / maxFraction}%`;
  return [createElement("span", { class: "meter" }, bar), createElement("span", { class: "percentage" }, formatPercent(fraction))];
}

// Each column is {title, label, numeric, sorted}. `label` is the text of a `title` that is an element.
// `emptyMessage` replaces a table without rows.
export function renderTable(id, columns, rows, emptyMessage) {
  const getClassName = (column) => (column.numeric ? "number" : null);
  const headerCells = columns.map((column) =>
    createElement("th", { scope: "col", class: getClassName(column), "aria-sort": column.sorted ? "descending" : null }, column.title),
  );
  const createCell = (column, cell) => createElement("td", { class: getClassName(column), "data-label": column.label ?? column.title }, cell);
  const bodyRows = rows.map((cells) =>
    createElement("tr", {}, cells.map((cell, index) => createCell(columns[index], cell))),
  );
  const header = createElement("thead", {}, createElement("tr", {}, headerCells));
  const table = createElement("table", {}, header, createElement("tbody", {}, bodyRows));
  getElement(id).classList.add("scroll");
  setChildren(id, rows.length ? table : createElement("p", { class: "empty" }, emptyMessage));
}

// Each tile is [label, value, caption].
export function renderTiles(id, tiles) {
  setChildren(
    id,
    tiles.map(([label, value, caption]) =>
      createElement("div", { class: "card" }, createElement("dt", {}, label), createElement("dd", {}, value, createElement("small", {}, caption))),
    ),
  );
}

// The DOM is not modified if the content is unchanged, which preserves the text selection.
export function setChildren(id, ...children) {
  const updated = getElement(id).cloneNode();
  updated.append(...children.flat());
  if (!updated.isEqualNode(getElement(id))) replaceKeepingFocus(getElement(id), [...updated.childNodes]);
}

// ECharts is large, so it is loaded lazily and only the views with charts wait for it.
export const loadChartLibrary = () => import("./echarts.min.js");

export async function renderChart(id, description, chartOptions) {
  await loadChartLibrary();
  getElement(id).setAttribute("aria-label", description);
  return drawChart(getElement(id), chartOptions);
}
