// <nextpage-links>: a list of titled links to the catalog pages that the visitor is likely to open next.
const NAME = "nextpage-links";
const SESSION_TIMEOUT_MS = 30 * 60_000;
const REQUEST_TIMEOUT_MS = 10_000;

const scriptUrl = document.currentScript.src;

const getCurrentPage = () => location.pathname + location.search + (/^#[/!]/.test(location.hash) ? location.hash : "");

// Returns the pages of the session, if nextpage.js records one.
function readSessionPath() {
  try {
    const { path, at } = JSON.parse(sessionStorage.nextpage);
    if (Date.now() - at < SESSION_TIMEOUT_MS) return [...path];
  } catch {}
  return [];
}

function createItem({ url, title }) {
  const item = document.createElement("li");
  item.append(Object.assign(document.createElement("a"), { href: url, textContent: title }));
  return item;
}

class NextpageLinks extends HTMLElement {
  static observedAttributes = ["page", "k", "where", "max-age"];
  #list = document.createElement("ul");
  #requestKey;
  // The microtask coalesces the callbacks of one upgrade into one request.
  #scheduleUpdate = () => queueMicrotask(() => this.#updateLinks());

  connectedCallback() {
    window.navigation?.addEventListener("currententrychange", this.#scheduleUpdate);
    this.#scheduleUpdate();
  }

  disconnectedCallback() {
    window.navigation?.removeEventListener("currententrychange", this.#scheduleUpdate);
  }

  attributeChangedCallback() {
    this.#scheduleUpdate();
  }

  async #updateLinks() {
    const [page, k, where, maxAge] = NextpageLinks.observedAttributes.map((name) => this.getAttribute(name) ?? "");
    const currentPage = page || getCurrentPage();
    const requestKey = [currentPage, k, where, maxAge].join("\n");
    if (!this.isConnected || requestKey === this.#requestKey) return;
    this.#requestKey = requestKey;
    const path = [...readSessionPath().filter((visitedPage) => visitedPage !== currentPage), currentPage];
    const parameters = [
      ...path.map((value) => ["page", value]),
      ...where.split(",").map((condition) => ["where", condition.trim()]),
      ["k", k],
      ["max_age", maxAge],
    ];
    // URLSearchParams would encode a space as +, which the route does not decode in a page.
    const query = parameters.filter(([, value]) => value).map(([name, value]) => `${name}=${encodeURIComponent(value)}`);
    let links = [];
    try {
      const options = { credentials: "omit", signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) };
      const { predictions, error } = await (await fetch(new URL(`recommendations?${query.join("&")}`, scriptUrl), options)).json();
      if (error) console.warn(`${NAME}: ${error}`);
      else links = predictions.filter(({ url }) => /^https?:\/\//i.test(url));
    } catch {}
    if (requestKey !== this.#requestKey) return;
    this.#list.replaceChildren(...links.map(createItem));
    if (links.length) this.append(this.#list);
    else this.#list.remove();
  }
}

if (!customElements.get(NAME)) customElements.define(NAME, NextpageLinks);
