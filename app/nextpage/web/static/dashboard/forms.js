// Copies parameters between the URL fragment and the forms, and completes page names.
import { fetchJson } from "./api.js";
import { createElement, setChildren } from "./common.js";
import { addDays } from "./period.js";
import { buildHash, parseHash } from "./route.js";

let autocompleteController;

const isExclusiveDate = (field) => field.name.endsWith("until");
const getDefaultOption = (field) => field.options && ([...field.options].find((option) => option.defaultSelected) ?? field.options[0]);

export function fillFields(container, parameters) {
  for (const field of container.querySelectorAll("[name]")) {
    const value = parameters.get(field.name) ?? getDefaultOption(field)?.value ?? "";
    if (field.type === "checkbox") field.checked = parameters.has(field.name);
    else field.value = isExclusiveDate(field) ? addDays(value, -1) : value;
  }
}

// Returns the fragment for a submission of `form`. Parameters without a field are preserved, except `offset`.
export function buildFormHash(form) {
  const [viewName, parameters] = parseHash();
  parameters.delete("offset");
  for (const field of form.querySelectorAll("[name]")) {
    const value = field.type === "checkbox" && !field.checked ? "" : field.value;
    if (!value) parameters.delete(field.name);
    else if (field.name === "add") parameters.append("page", value);
    else parameters.set(field.name, isExclusiveDate(field) ? addDays(value, 1) : value);
  }
  return buildHash(viewName, parameters);
}

export async function autocompletePage({ target }) {
  if (!target.list) return;
  autocompleteController?.abort();
  autocompleteController = new AbortController();
  const pages = await fetchJson("v1/pages", { search: target.value, limit: 10 }, autocompleteController.signal).catch(() => null);
  if (pages) setChildren("page-names", pages.map(({ page }) => createElement("option", { value: page })));
}
