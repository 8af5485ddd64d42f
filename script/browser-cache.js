// Detects how this browser can load a page so that a later navigation reuses it.

const supportsRules = HTMLScriptElement.supports?.("speculationrules");
// Speculation Rules have their own cache, which ignores Cache-Control. They need a secure context.
export const canUseRules = supportsRules && isSecureContext;
// The HTTP cache is used only where it can be read without a request. WebKit, which has no <link rel=prefetch>,
// was seen to send an "only-if-cached" request to the server, and a service worker may do the same.
export const canUseHttpCache = document.createElement("link").relList.supports("prefetch") && !navigator.serviceWorker?.controller;

// Returns whether a navigation would reuse the response for `url` in the HTTP cache. It sends no request.
// With `ignoreAge`, returns whether it would reuse a new response that has the same headers.
export async function isReusable(url, ignoreAge) {
  if (!canUseHttpCache) return false;
  try {
    const { ok, headers } = await fetch(url, { cache: "only-if-cached", mode: "same-origin" });
    const getTime = (name) => Date.parse(headers.get(name));
    const cacheControl = headers.get("cache-control");
    const maxAgeMs = /max-age=(\d+)/i.exec(cacheControl)?.[1] * 1000;
    if (!ok || /no-cache|no-store/i.test(cacheControl) || maxAgeMs === 0) return false;
    // RFC 9111, section 4.2. NaN if the headers give no lifetime.
    const lifetimeMs = maxAgeMs || getTime("expires") - getTime("date") || (getTime("date") - getTime("last-modified")) / 10;
    // Firefox reuses a <link rel=prefetch> response that has no lifetime.
    return lifetimeMs > (ignoreAge ? 0 : Date.now() - getTime("date")) || (ignoreAge && isNaN(lifetimeMs) && !supportsRules);
  } catch {}
}
