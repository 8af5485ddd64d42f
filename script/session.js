// The state of one tab's session, in sessionStorage. Where storage is blocked, it lasts for one document.

const documentToken = Math.random();

export let session = {};

export function loadSession() {
  try {
    session = JSON.parse(sessionStorage.nextpage ?? "{}");
  } catch {}
}

export function saveSession() {
  try {
    sessionStorage.nextpage = JSON.stringify(session);
  } catch {}
}

export function clearSession() {
  session = {};
  try {
    delete sessionStorage.nextpage;
  } catch {}
}

// Marks the session as used by this document, and returns whether the session is new.
export function acquireSession(isRestored) {
  // A tab opened by window.open, or duplicated, starts with a copy of a session that is still in use.
  // On a restore from the back/forward cache, the previous document may be hidden only later.
  const isNew = !session.id || (session.holder && !isRestored);
  session = {
    sequence: 0,
    path: [],
    // Maps each recent URL to 0 if it was viewed, or else to the trigger of its unused prefetch.
    urls: {},
    pointerWaste: 0,
    ...(isNew ? { consent: session.consent, id: crypto.getRandomValues(new Uint32Array(3)).join("-") } : session),
    holder: documentToken,
  };
  saveSession();
  return isNew;
}

export function releaseSession() {
  if (session.holder === documentToken) session.holder = 0;
  saveSession();
}

export function setUrlState(url, state) {
  delete session.urls[url];
  session.urls = Object.fromEntries([...Object.entries(session.urls), [url, state]].slice(-50));
  saveSession();
}
