// Flags a page that the model does not have, and links to the pages with the most similar names.
import { fetchJson } from "./api.js";
import { createElement } from "./common.js";

// `buildHref` returns the link target for a suggested page.
export async function createUnknownPageNotice(page, buildHref, signal) {
  const matches = await fetchJson("v1/near-matches", { page }, signal);
  const links = matches.map((match, index) => [index ? ", " : "", createElement("a", { href: buildHref(match) }, match)]);
  return createElement(
    "p",
    { class: "notice" },
    createElement("strong", {}, page),
    " is not a known page. ",
    matches.length ? ["Did you mean ", links, "?"] : "No page has a similar name.",
  );
}
