// The URL fragment, such as #flow?page=/news&since=2027-01-02, holds the view and all of its parameters.

const PERIOD_PARAMETERS = ["since", "until"];

export function parseHash() {
  const [viewName, ...queryParts] = location.hash.slice(1).split("?");
  return [viewName, new URLSearchParams(queryParts.join("?"))];
}

export const buildHash = (viewName, parameters) => `#${viewName}?${new URLSearchParams(parameters)}`;

// Returns the selected period as an object with `since` and `until`, each only if it is set.
export const getPeriod = () => Object.fromEntries([...parseHash()[1]].filter(([name, value]) => value && PERIOD_PARAMETERS.includes(name)));

// Returns the current fragment with `changes` applied. An empty value removes its parameter.
export function buildChangedHash(changes) {
  const [viewName, parameters] = parseHash();
  for (const [name, value] of Object.entries(changes)) {
    if (value) parameters.set(name, value);
    else parameters.delete(name);
  }
  return buildHash(viewName, parameters);
}
