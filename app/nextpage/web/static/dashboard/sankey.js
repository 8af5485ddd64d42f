// The Sankey diagram of a flow. Column 0 is the selected page, and negative columns precede it.
import { createElement, formatCount, formatPercent, getElement, renderChart, setChildren } from "./common.js";

const MIN_COLUMN_WIDTH = 98;
const NODE_WIDTH = 10;
const NODE_GAP = 30;
const FLOW_HEIGHT = 220;
const FONT_SIZE = 12;
const textMeasurer = document.createElement("canvas").getContext("2d");
let renderedSignature;

export const describeColumn = (column) =>
  column ? `${Math.abs(column)} ${Math.abs(column) === 1 ? "click" : "clicks"} ${column < 0 ? "before" : "after"}` : "This page";

// Returns {nodes, links}. The views of a node that no link continues outwards become a link to "Entries" or "Exits",
// up to `maxBoundaryStep` clicks from the page.
export function buildFlowGraph({ page, views, links: pageLinks }, maxBoundaryStep) {
  const nodesByName = new Map();
  const getNode = (column, nodePage, label = nodePage ?? "Other pages") => {
    const name = JSON.stringify([column, nodePage, label]);
    if (!nodesByName.has(name)) nodesByName.set(name, { name, column, page: nodePage, label, count: 0, continuedCounts: { [-1]: 0, 1: 0 } });
    return nodesByName.get(name);
  };
  const links = [];
  const addLink = (step, inner, outer, count) => {
    inner.continuedCounts[Math.sign(step)] += count;
    outer.count += count;
    links.push(step < 0 ? { step, source: outer, target: inner, count } : { step, source: inner, target: outer, count });
  };
  getNode(0, page).count = views;
  for (const { step, source, target, count } of pageLinks) {
    const [innerPage, outerPage] = step < 0 ? [target, source] : [source, target];
    addLink(step, getNode(step - Math.sign(step), innerPage), getNode(step, outerPage), count);
  }
  for (const node of Array.from(nodesByName.values())) {
    for (const [direction, label] of [[-1, "Entries"], [1, "Exits"]]) {
      const [step, count] = [node.column + direction, node.count - node.continuedCounts[direction]];
      if (node.column * direction < 0 || Math.abs(step) > maxBoundaryStep || count <= 0) continue;
      addLink(step, node, Object.assign(getNode(step, null, label), { isBoundary: true }), count);
    }
  }
  const getGroupIndex = (node) => (node.page ? 0 : node.isBoundary ? 2 : 1);
  return {
    nodes: [...nodesByName.values()].sort((a, b) => a.column - b.column || getGroupIndex(a) - getGroupIndex(b) || b.count - a.count),
    links: links.sort((a, b) => a.step - b.step || b.count - a.count),
  };
}

// Wraps `text` to `width`. If it is longer than two lines, its middle is elided, since URLs differ at the end.
function wrapLabel(text, width) {
  const countFitting = (characters) => {
    let count = 1;
    while (count < characters.length && textMeasurer.measureText(characters.slice(0, count + 1).join("")).width <= width) count++;
    return count;
  };
  const characters = [...text];
  const fits = (line) => countFitting(line) >= line.length;
  if (fits(characters)) return text;
  const fittingCount = countFitting(characters);
  const slashIndex = characters.lastIndexOf("/", fittingCount);
  const breakIndex = slashIndex > 0 && fits(characters.slice(slashIndex)) ? slashIndex : fittingCount;
  const remainder = characters.slice(breakIndex);
  const secondLine = fits(remainder) ? remainder : ["…", ...remainder.slice(1 - countFitting(["…", ...remainder.toReversed()]))];
  return `${characters.slice(0, breakIndex).join("")}\n${secondLine.join("")}`;
}

export async function renderSankey({ page, views }, { nodes, links }, onSelectPage) {
  const [element, viewport] = [getElement("sankey"), getElement("sankey-viewport")];
  const nodesByColumn = Map.groupBy(nodes, (node) => node.column);
  const columnWidth = Math.max(MIN_COLUMN_WIDTH, Math.floor(viewport.clientWidth / nodesByColumn.size));
  const rootStyle = getComputedStyle(document.documentElement);
  const getSeriesColor = (seriesNumber) => rootStyle.getPropertyValue(`--series-${seriesNumber}`).trim();
  const getNodeColor = (node) => getSeriesColor(node.isBoundary ? 2 : !node.page ? 8 : [1, 5, 3][Math.sign(node.column) + 1]);
  // An unchanged diagram is not redrawn, which would close its tooltip.
  const signature = JSON.stringify([columnWidth, getSeriesColor(1), links]);
  if (signature === renderedSignature) return;

  const firstColumn = nodes[0].column;
  const maxNodeCount = Math.max(...nodesByColumn.values().map((columnNodes) => columnNodes.length));
  const isLayoutNew = element.dataset.layout !== JSON.stringify([page, nodesByColumn.size]);
  element.dataset.layout = JSON.stringify([page, nodesByColumn.size]);
  element.style.width = getElement("sankey-columns").style.width = `${columnWidth * nodesByColumn.size}px`;
  element.style.height = `${FLOW_HEIGHT + NODE_GAP * maxNodeCount}px`;
  setChildren("sankey-columns", [...nodesByColumn.keys()].map((column) => createElement("span", {}, describeColumn(column))));
  textMeasurer.font = `${FONT_SIZE}px ${rootStyle.fontFamily}`;

  const chart = await renderChart("sankey", `The pages before and after ${page}. The tables below list the counts.`, {
    tooltip: {
      formatter: ({ data }) => createElement("span", {}, `${data.text}: ${formatCount(data.count)} (${formatPercent(data.count / views)})`),
    },
    series: {
      type: "sankey",
      left: 0,
      right: columnWidth - NODE_WIDTH,
      top: NODE_GAP / 2,
      bottom: NODE_GAP / 2,
      nodeWidth: NODE_WIDTH,
      nodeGap: NODE_GAP,
      layoutIterations: 0,
      draggable: false,
      data: nodes.map((node) => ({
        name: node.name,
        text: node.label,
        page: node.page,
        count: node.count,
        depth: node.column - firstColumn,
        itemStyle: { color: getNodeColor(node) },
      })),
      links: links.map(({ step, source, target, count }) => {
        const outer = step < 0 ? source : target;
        const text = `${source.label} → ${target.label}`;
        return { source: source.name, target: target.name, value: count, count, text, page: outer.page, lineStyle: { color: getNodeColor(outer) } };
      }),
      label: { fontSize: FONT_SIZE, lineHeight: FONT_SIZE + 2, formatter: ({ data }) => wrapLabel(data.text, columnWidth - NODE_WIDTH - 8) },
      lineStyle: { opacity: 0.22 },
      emphasis: { focus: "adjacency" },
    },
  });
  chart.resize();
  chart.off("click").on("click", ({ data }) => data.page && onSelectPage(data.page));
  if (isLayoutNew) viewport.scrollLeft = (0.5 - firstColumn) * columnWidth - viewport.clientWidth / 2;
  renderedSignature = signature;
}
