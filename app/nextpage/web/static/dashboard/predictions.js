// The "Try a path" view: the predictions for a path, each with the rule that explains it.
import { fetchJson } from "./api.js";
import { createElement, createMeter, createPathLinks, formatCount, formatPercent, renderTable, setChildren } from "./common.js";
import { createUnknownPageNotice } from "./near-matches.js";
import { buildHash } from "./route.js";

const MAX_UNKNOWN_PAGE_NOTICES = 5;
const SOURCE_EXPLANATIONS = {
  url: "In the same section of the site, or numbered next to the current page.",
  popularity: "Popular across the site.",
  catalog: "From the catalog. It has had no view yet.",
};
// For each rule kind, the text before and after the antecedent.
const EXPLANATIONS = {
  recent: ["Opened straight after "],
  sequence: ["Opened straight after "],
  fresh: ["In the last minutes, opened straight after "],
  after: ["Opened within a few clicks after "],
  before: ["Opened within a few clicks before "],
  neighbour: ["Opened within a few clicks of ", ", which is another likely next page"],
  visited: ["Opened next by visitors who had seen "],
  return: ["Visitors return to "],
  "any return": ["Visitors return to pages that they have already seen, such as "],
  ordered: ["Opened next in sessions that followed "],
  boolean: ["Opened in sessions that contained "],
};

export async function renderPredictions(parameters, signal, { setup }) {
  const path = parameters.getAll("page");
  const queryOptions = [...parameters].filter(([name]) => name !== "page");
  const buildPathHash = (pages) => buildHash("try", [...queryOptions, ...pages.map((page) => ["page", page])]);
  const renderPath = (unknownPages) =>
    setChildren(
      "path",
      path.map((page, index) => {
        const attributes = { href: buildPathHash(path.toSpliced(index, 1)), "aria-label": `Remove ${page}` };
        return createElement("li", {}, createElement("a", { ...attributes, class: unknownPages.includes(page) ? "chip unknown" : "chip" }, `${page} ×`));
      }),
    );
  let answer;
  try {
    answer = await fetchJson("v1/predict", parameters, signal);
  } finally {
    // The path is shown after an error too, so that the invalid page can be removed.
    if (!signal.aborted) renderPath(answer?.unknown_pages ?? []);
  }
  const { predictions, exit_probability, unknown_pages } = answer;
  const notices = [...new Set(unknown_pages)]
    .slice(0, MAX_UNKNOWN_PAGE_NOTICES)
    .map((unknownPage) => createUnknownPageNotice(unknownPage, (match) => buildPathHash(path.map((page) => (page === unknownPage ? match : page))), signal));
  setChildren("unknown-pages", await Promise.all(notices));
  setChildren(
    "prediction-note",
    path.length
      ? [
          createElement("strong", {}, `Exit probability: ${formatPercent(exit_probability)}. `),
          "That is how likely the session is to end here. The table assumes that it continues.",
        ]
      : [],
  );
  renderTable(
    "predictions",
    [{ title: path.length ? "Next page" : "Popular page" }, { title: "Probability", numeric: true }, { title: "Why" }],
    predictions.map(({ page, title, probability, source, rule }) => [
      [createElement("a", { href: buildPathHash([...path, page]), title: "Add to the path" }, title || page), title ? createElement("small", {}, page) : []],
      createMeter(probability),
      rule ? describeRule(rule) : createElement("span", { class: "faint" }, SOURCE_EXPLANATIONS[source]),
    ]),
    setup.origin
      ? "No predictions. A page is predicted once it has NEXTPAGE_MIN_VISITORS visitors, five by default. Action URLs are never predicted."
      : "No predictions for this path.",
  );
}

function describeRule({ kind, antecedent, count, confidence }) {
  const [prefix, suffix = ""] = EXPLANATIONS[kind] ?? [`A rule of the kind "${kind}" on `];
  return [
    prefix,
    antecedent.length ? createPathLinks(antecedent, ["boolean", "visited"].includes(kind) ? ", " : " → ") : "a page that is not shown",
    `${suffix}: seen ${formatCount(count)} ${count === 1 ? "time" : "times"}, confidence ${formatPercent(confidence)}.`,
  ];
}
