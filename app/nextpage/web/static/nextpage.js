// nextpage: reports page views, and prefetches the links that visitors open next.
(() => {
  const { src, nonce, dataset } = document.currentScript;
  if (window.nextpage) return;
  const memory = {};
  let allowed = dataset.consent != "wait", last, added = [], hovered = [];

  const here = () => location.pathname + location.search + (/^#[/!]/.test(location.hash) ? location.hash : "");
  const ask = (route, more) => fetch(new URL(route, src), { credentials: "omit", ...more });
  const add = (tag, fields) => added.push(document.head.appendChild(Object.assign(document.createElement(tag), fields)));

  function remember(page) {
    try { Object.assign(memory, JSON.parse(sessionStorage.nextpage)); } catch {}
    memory.id ||= crypto.getRandomValues(new Uint32Array(3)).join("-");
    const before = (Date.now() - memory.at < 18e5 ? memory.path : []).slice(-5);
    memory.path = page.length < 300 && page != before.at(-1) ? [...before, page] : before;
    memory.at = Date.now();
    try { sessionStorage.nextpage = JSON.stringify(memory); } catch {}
    return before;
  }

  // Without Speculation Rules, we must find the links and keep to the exclusions ourselves.
  function fallBack({ prefetch }) {
    for (const { eagerness, where: { and: [{ href_matches: [to] }, { not }] } } of prefetch) {
      const path = (to.pathname + (to.search && "?" + to.search)).replace(/\\(.)/g, "$1");
      const { href } = new URL(location.origin + path);
      let done;
      const offer = (link) => {
        if (done || link.href?.split?.("#")[0] != href || link.matches(not.selector_matches)) return;
        if (link.getClientRects().length) done = add("link", { rel: "prefetch", href });
      };
      if (eagerness == "immediate") [...document.links].forEach(offer);
      hovered.push(offer);
    }
  }

  async function view() {
    const page = here();
    if (!allowed || page == last || document.prerendering || document.readyState == "loading") return;
    const failed = last === undefined && performance.getEntriesByType("navigation")[0]?.responseStatus >= 400;
    last = page;
    added.splice(0).forEach((element) => element.remove());
    hovered = [];
    if (failed) return;
    try {
      const path = [...remember(page), location.origin + page];
      ask("events", { method: "POST", keepalive: true, body: JSON.stringify({ visitor: memory.id, page }) }).catch(() => {});
      if (navigator.connection?.saveData) return;
      const reply = await ask("speculation-rules?page=" + path.map(encodeURIComponent).join("&page="));
      const text = await reply.text();
      if (!reply.ok || page != last) return;
      if (HTMLScriptElement.supports?.("speculationrules")) add("script", { type: "speculationrules", nonce, text });
      else fallBack(JSON.parse(text));
    } catch {}
  }

  for (const name of ["pushState", "replaceState"]) {
    const original = history[name];
    history[name] = function (...given) {
      const { pathname, hash } = location;
      original.apply(this, given);
      if (name == "pushState" || pathname != location.pathname || hash != location.hash) view();
    };
  }
  for (const name of ["popstate", "hashchange"]) addEventListener(name, view);
  for (const name of ["readystatechange", "prerenderingchange"]) document.addEventListener(name, view);
  addEventListener("pageshow", ({ persisted }) => persisted && view((last = "")));
  addEventListener("pointerover", ({ target }) => hovered.forEach((offer) => offer(target.closest("a") || {})));
  window.nextpage = { consent: () => view((allowed = true)) };
  view();
})();
