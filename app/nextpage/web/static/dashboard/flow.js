// The flow view: the pages before and after a page, as a Sankey diagram and as tables.
import { fetchListing } from "./api.js";
import { createElement, createMeter, createPageLink, formatCount, getElement, renderTable, setChildren } from "./common.js";
import { createUnknownPageNotice } from "./near-matches.js";
import { buildChangedHash, getPeriod } from "./route.js";
import { buildFlowGraph, describeColumn, renderSankey } from "./sankey.js";

const SESSION_BOUNDARY_LABELS = { before: "Entries", after: "Exits" };
const PAGES_PER_COLUMN = 6;
const EVICTION_WARNING = "Rare paths were evicted from the running totals, so entries and exits are shown for one click only. Choose a period to see them all.";

export const getFlowDefaults = ({ top_pages }) => ({ page: top_pages[0]?.page ?? "/", steps: innerWidth < 704 ? 1 : 2 });

const createNodeLabel = ({ page, label }) => (page ? createPageLink(page) : createElement("span", { class: "faint" }, label));

// The result has no `body` if the page is unknown, or had no views in the period.
const fetchFlow = (query, signal) => fetchListing("v1/flows", query, signal).catch((error) => (error.status === 404 ? {} : Promise.reject(error)));

export async function renderFlow(parameters, signal, { status }) {
  const page = parameters.get("page");
  const { body: flow, warning } = await fetchFlow({ limit: PAGES_PER_COLUMN, ...Object.fromEntries(parameters) }, signal);
  if (flow?.views) setChildren("flow-notice");
  else if (flow || (await fetchFlow({ page, limit: 1 }, signal)).body) setChildren("flow-notice", createElement("p", { class: "empty" }, "This page had no views in this period."));
  else setChildren("flow-notice", await createUnknownPageNotice(page, (match) => buildChangedHash({ page: match }), signal));
  getElement("flow-diagram").hidden = getElement("flow-tables").hidden = !flow?.views;
  if (!flow?.views) return warning;

  for (const [side, boundaryLabel] of Object.entries(SESSION_BOUNDARY_LABELS)) {
    const { pages, other, none } = flow[side];
    const aggregateRows = [{ label: "Other pages", count: other }, { label: boundaryLabel, count: none }];
    renderTable(
      side,
      [{ title: "Page" }, { title: "Views", numeric: true }, { title: "Share", numeric: true }],
      [...pages, ...aggregateRows.filter((row) => row.count)].map((row) => [createNodeLabel(row), formatCount(row.count), createMeter(row.count / flow.views)]),
    );
  }
  // In running totals, a sequence that was evicted looks like a session that ended.
  const stepCount = Number(parameters.get("steps"));
  const isIncomplete = stepCount > 1 && status.dropped.rules + status.dropped.pages > 0 && !Object.keys(getPeriod()).length;
  const graph = buildFlowGraph(flow, isIncomplete ? 1 : stepCount);
  renderTable(
    "flow-links",
    [{ title: "Step" }, { title: "From" }, { title: "To" }, { title: "Views", numeric: true }],
    graph.links.map(({ step, source, target, count }) => [describeColumn(step), createNodeLabel(source), createNodeLabel(target), formatCount(count)]),
  );
  await renderSankey(flow, graph, (target) => (location.hash = buildChangedHash({ page: target })));
  return isIncomplete ? EVICTION_WARNING : warning;
}
