// The demo panel: this page's response time, the predicted links, and the button that simulates visitors.
const getElement = (id) => document.getElementById(id);

const [navigation] = performance.getEntriesByType("navigation");
// Firefox keeps a prefetched page in the HTTP cache, so there a page that was opened before counts too.
const wasPrefetched = navigation.deliveryType === "navigational-prefetch" || navigation.transferSize === 0;
const responseTimeMs = Math.max(0, Math.round(navigation.responseStart));
getElement("speed").textContent = `This page ${wasPrefetched ? "was already loaded, and took" : "took"} ${responseTimeMs} ms to arrive.`;
getElement("speed").className = wasPrefetched ? "fast" : "";

let path = [];
addEventListener("pageshow", () => {
  path = JSON.parse(sessionStorage.demoPath ?? "[]");
  if (path.at(-1) !== location.pathname) path = [...path, location.pathname].slice(-5);
  sessionStorage.demoPath = JSON.stringify(path);
  getElement("path").textContent = path.join(" → ");
  getElement("crowd").disabled = path.length < 2;
});

getElement("crowd").addEventListener("click", async () => {
  const response = await fetch("/crowd", { method: "POST", body: path.join("\n") });
  const hint = response.ok ? " A worker learns that within 20 seconds, and nextpage serve at once." : "";
  getElement("note").textContent = (await response.text()) + hint;
});

function markPrefetchedLinks() {
  const urls = [
    ...[...document.querySelectorAll("script[type=speculationrules]")].flatMap(({ text }) => JSON.parse(text).prefetch[0].urls),
    ...performance.getEntriesByType("resource").filter(({ transferSize }) => transferSize).map(({ name }) => name),
  ];
  for (const link of document.links) link.dataset.offer = urls.includes(link.href) ? "prefetched" : "";
}
new MutationObserver(markPrefetchedLinks).observe(document.head, { childList: true });
new PerformanceObserver(markPrefetchedLinks).observe({ type: "resource" });
markPrefetchedLinks();
