// Shorthands for browser APIs.

// The listener runs in the capture phase, so a page that stops an event's propagation does not hide it.
export const addListener = (type, listener) => addEventListener(type, listener, true);

export const getNavigationEntry = () => performance.getEntriesByType("navigation")[0] ?? {};
