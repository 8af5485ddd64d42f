// The overview: throughput, lag, accuracy, top pages, and skipped and rejected records.
import {
  createElement,
  createMeter,
  createPageLink,
  formatCount,
  formatPercent,
  getElement,
  renderChart,
  renderTable,
  renderTiles,
} from "./common.js";

const MAX_SAMPLES = 300;
const METRIC_LABELS = { "hit@1": "Hit@1", "hit@3": "Hit@3", "mrr@20": "MRR@20" };
const samples = [];

export function recordSample({ events, lag }) {
  samples.push({ time: Date.now(), read: events.read, lag });
  samples.splice(0, samples.length - MAX_SAMPLES);
}

export async function renderOverview(_parameters, _signal, { status, top_pages }) {
  const { events } = status;
  // Each point is [time, records per second], rounded to one decimal place.
  const rates = samples.slice(1).map(({ time, read }, index) => {
    const previous = samples[index];
    return [time, Math.round(Math.max(0, read - previous.read) / ((time - previous.time) / 1e4)) / 10];
  });
  renderStatusTiles(status, rates.at(-1)?.[1]);

  const createShareMeter = (viewCount) => createMeter(viewCount / events.learned, top_pages[0].count / events.learned);
  renderTable(
    "top-pages",
    [{ title: "Page" }, { title: "Views", numeric: true }, { title: "Share", numeric: true }],
    top_pages.map(({ page, count }) => [createPageLink(page), formatCount(count), createShareMeter(count)]),
    "No page to show.",
  );
  const dropCounts = ["skipped", "rejected"].flatMap((kind) => Object.entries(events[kind]).map((entry) => [...entry, kind]));
  renderTable(
    "drop-counts",
    [{ title: "Reason" }, { title: "Records", numeric: true }, { title: "Share of records read", numeric: true }],
    dropCounts
      .sort((a, b) => b[1] - a[1])
      .map(([reason, recordCount, kind]) => [
        [reason, " ", createElement("span", { class: kind === "rejected" ? "negative" : "faint" }, `(${kind})`)],
        formatCount(recordCount),
        createMeter(recordCount / events.read),
      ]),
    "No record has been skipped or rejected.",
  );
  await Promise.all([renderTrafficChart(rates), renderAccuracyChart(status.accuracy)]);
}

function renderStatusTiles({ events, lag, sessions, pages, budget, hidden, as_of }, rate) {
  const latestClick = as_of && new Date(as_of);
  const tiles = [
    ["Views learned", formatCount(events.learned), `of ${formatCount(events.read)} records`],
    ["Records per second", rate?.toLocaleString("en") ?? "–", `${formatCount(events.pending)} pending`],
    ["Lag", lag === null ? "unknown" : formatCount(lag), lag === null ? "Kafka is unavailable" : "records to read"],
    ["Open sessions", formatCount(sessions.open), `${formatCount(sessions.closed)} closed`],
    ["Pages", formatCount(pages), hidden.length ? `${formatCount(hidden.length)} hidden by pattern` : `${formatCount(budget.stored_rules)} counts`],
    ["Newest click", latestClick?.toLocaleTimeString("en-GB") ?? "–", latestClick?.toLocaleDateString("en-GB", { dateStyle: "medium" }) ?? ""],
  ];
  renderTiles("tiles", tiles);
}

function renderTrafficChart(rates) {
  const now = samples.at(-1).time;
  const axis = { type: "value", minInterval: 1, max: ({ max }) => (max > 4 ? null : 4), splitNumber: 4 };
  return renderChart("traffic", `Records per second: ${rates.at(-1)?.[1] ?? "not known yet"}. Lag: ${samples.at(-1).lag}.`, {
    legend: {},
    grid: { top: 36, bottom: 24, left: 8, right: 8 },
    tooltip: { trigger: "axis" },
    xAxis: { type: "time", min: Math.min(samples[0].time, now - 30e3), max: now, splitNumber: 4, axisLabel: { formatter: "{HH}:{mm}:{ss}" } },
    yAxis: [axis, { ...axis, splitLine: { show: false } }],
    series: [
      { name: "Records per second", type: "line", data: rates, showSymbol: false, areaStyle: { opacity: 0.15 } },
      { name: "Lag (right)", type: "line", data: samples.map(({ time, lag }) => [time, lag]), showSymbol: false, yAxisIndex: 1 },
    ],
  });
}

function renderAccuracyChart({ blend, markov } = {}) {
  const sampleSize = blend?.predictions;
  getElement("accuracy").hidden = getElement("accuracy-terms").hidden = !sampleSize;
  getElement("accuracy-note").textContent = sampleSize
    ? `On a sample of ${formatCount(sampleSize)} clicks, each predicted before it was learned. Recent clicks have more weight.`
    : "No click has been scored yet. This requires sessions with at least two pages.";
  if (!sampleSize) return;
  const buildBarSeries = (name, scores, color) => ({
    name,
    type: "bar",
    color,
    barMaxWidth: 44,
    barCategoryGap: "18%",
    itemStyle: { borderRadius: [4, 4, 0, 0] },
    data: Object.keys(METRIC_LABELS).map((metric) => scores[metric]),
    label: { show: true, position: "top", fontSize: 11, color: "var(--ink)", formatter: ({ value }) => formatPercent(value) },
  });
  return renderChart("accuracy", `Hit@1: blend ${formatPercent(blend["hit@1"])}, Markov ${formatPercent(markov["hit@1"])}.`, {
    legend: {},
    grid: { top: 44, bottom: 24, left: 8, right: 8 },
    xAxis: { type: "category", data: Object.values(METRIC_LABELS), axisLabel: { interval: 0, fontSize: 11 } },
    yAxis: { type: "value", splitNumber: 3, axisLabel: { formatter: (fraction) => `${Math.round(fraction * 100)}%` } },
    series: [buildBarSeries("blend", blend), buildBarSeries("Markov", markov, "#8590a3")],
  });
}
