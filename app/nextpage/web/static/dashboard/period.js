// The period picker. The API's `until` is exclusive, but a date field shows the last included day.
import { createElement, getElement, setChildren } from "./common.js";
import { buildChangedHash, getPeriod } from "./route.js";

const DAY_MS = 86_400_000;
const PRESET_DAY_COUNTS = { "Latest day": 1, "Last 7 days": 7, "Last 28 days": 28 };

// Dates are YYYY-MM-DD strings. An invalid `date` is returned unchanged, so that the server reports it.
export const addDays = (date, dayCount) =>
  Number.isNaN(Date.parse(date)) ? date : new Date(Date.parse(date) + dayCount * DAY_MS).toISOString().slice(0, 10);
export const countDays = (first, last) => (Date.parse(last) - Date.parse(first)) / DAY_MS + 1;

export const describeStoredDays = ({ first, last, timezone }) =>
  first ? `Stored days: ${first === last ? first : `${first} to ${last}`}, in ${timezone}.` : "No day is stored yet.";

export function renderPeriodPicker(days) {
  const period = getPeriod();
  const createPresetLink = (label, since, until) => {
    const isCurrent = since === period.since && until === period.until;
    const href = buildChangedHash({ since, until, offset: null });
    return createElement("a", { href, class: "chip", "data-key": label, "aria-current": isCurrent ? "true" : null }, label);
  };
  // A preset that is longer than the stored range is omitted.
  const presets = Object.entries(PRESET_DAY_COUNTS).filter(([, dayCount]) => days.first && dayCount <= countDays(days.first, days.last));
  setChildren(
    "period-presets",
    createPresetLink("All time"),
    presets.map(([label, dayCount]) => createPresetLink(label, addDays(days.last, 1 - dayCount), addDays(days.last, 1))),
  );
  setChildren("period-note", describeStoredDays(days));
  getElement("period").querySelector("form").hidden = !days.first;
}
