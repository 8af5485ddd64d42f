// Tables that the server sorts and pages.
import { fetchListing } from "./api.js";
import { createElement, formatCount, setChildren } from "./common.js";
import { buildChangedHash } from "./route.js";

const DEFAULT_PAGE_SIZE = 50;

export function buildSortableColumn(title, sort, currentSort) {
  const link = createElement("a", { href: buildChangedHash({ sort, offset: null }), "data-key": sort }, title);
  return { title: link, label: title, numeric: true, sorted: sort === currentSort };
}

// Fetches one page of rows, and renders the total and the paging links into the element `pagerId`.
export async function fetchPage(route, query, signal, pagerId, pluralNoun) {
  const [limit, offset] = [Number(query.limit) || DEFAULT_PAGE_SIZE, Number(query.offset ?? 0)];
  const listing = await fetchListing(route, { ...query, limit }, signal);
  const { body: rows, totalCount } = listing;
  const createPagingLink = (label, targetOffset, isEnabled) =>
    isEnabled
      ? createElement("a", { class: "button", href: buildChangedHash({ offset: targetOffset }), "data-key": label }, label)
      : createElement("span", { class: "button faint", "aria-disabled": "true" }, label);
  const range = rows.length ? `${formatCount(offset + 1)}–${formatCount(offset + rows.length)}` : "None";
  const lastOffset = Math.max(0, Math.ceil(totalCount / limit) - 1) * limit;
  setChildren(
    pagerId,
    totalCount ? createElement("span", { class: "total" }, `${pluralNoun}: ${range} of ${formatCount(totalCount)}`) : [],
    offset || totalCount > limit
      ? [
          createPagingLink("Previous", Math.min(lastOffset, Math.max(0, offset - limit)), offset > 0),
          createPagingLink("Next", offset + limit, offset + limit < totalCount),
        ]
      : [],
  );
  return listing;
}
