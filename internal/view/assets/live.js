// @ts-check
// Keeps an open page up to date. People press what they have read, so a refresh never adds,
// changes or moves a button that acts: it leaves that part as it is, and says what has changed.

/** What the page has to say at its top. */
const notices = { offline: "", news: /** @type {Element[]} */ ([]), outdated: false, said: "" };

function showNotices() {
  /** @type {(tag: string, textContent: string, more?: object) => HTMLElement} */
  const make = (tag, textContent, more) => Object.assign(document.createElement(tag), { textContent }, more);
  const lines = make("ul", "");
  if (notices.offline) lines.append(make("li", notices.offline));
  lines.append(...notices.news.map((line) => line.cloneNode(true)));
  if (notices.outdated && !notices.news.length) lines.append(make("li", "This page has changed."));
  const toast = document.getElementById("toast");
  if (!toast || notices.said === lines.innerHTML) return;
  notices.said = lines.innerHTML;
  if (!notices.said) return toast.replaceChildren();
  const reload = notices.offline ? "" : make("a", "Reload", { href: location.pathname + location.search });
  toast.replaceChildren(lines, reload, make("button", "×", { ariaLabel: "Dismiss", onclick: () => toast.replaceChildren() }));
}

/**
 * A region's markup, without what differs from one request to the next.
 * @param {Element} region
 */
function markup(region) {
  const copy = /** @type {Element} */ (region.cloneNode(true));
  for (const field of copy.querySelectorAll("textarea, [name=once]")) field.remove();
  return copy.innerHTML;
}

/** What the server last sent for each region, by id. */
const sent = new Map([...document.querySelectorAll("[data-region]")].map((region) => [region.id, markup(region)]));

/**
 * Replaces what a region holds, and keeps the keyboard's place.
 * @param {Element} region
 * @param {Element} next
 */
function fill(region, next) {
  const focused = region.contains(document.activeElement) ? document.activeElement?.getAttribute("href") : null;
  region.replaceChildren(...next.childNodes);
  if (focused) [...region.querySelectorAll("a")].find((a) => a.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

/**
 * Calls replace for each region that has changed. That reports whether it has replaced the region.
 * @param {Document} fresh
 * @param {(region: HTMLElement, next: HTMLElement) => boolean} replace
 * @returns {boolean} whether all are now up to date
 */
function updateRegions(fresh, replace) {
  let current = true;
  for (const region of document.querySelectorAll("[data-region]")) {
    const next = fresh.getElementById(region.id);
    const latest = next ? markup(next) : "";
    if (!next || !(region instanceof HTMLElement) || sent.get(region.id) === latest) continue;
    showTimes(next);
    if (replace(region, next)) sent.set(region.id, latest);
    else current = false;
  }
  return current;
}

/**
 * Shows what the reader has asked for, as by a search.
 * @param {Document} fresh
 */
function replaceRegions(fresh) {
  updateRegions(fresh, (region, next) => (fill(region, next), true));
}

/**
 * The buttons that act on something.
 * @param {Document} page
 */
function actions(page) {
  return [...page.querySelectorAll("button")].filter((button) => button.form?.method === "post" && button.closest("main") && !button.disabled);
}

/**
 * All that a button would send: one item for each plan or field.
 * @param {HTMLButtonElement} button
 */
function meaning(button) {
  const hidden = [...(button.form?.querySelectorAll("input") ?? [])].filter((input) => input.type === "hidden" && input.name !== "once");
  return [button, ...hidden].flatMap(({ name, value }) => value.split(" ").map((part) => `${button.form?.getAttribute("action")} ${name} ${part}`));
}

/**
 * Turns off, where they stand, the buttons that the server no longer offers.
 * @param {Document} fresh
 */
function withdraw(fresh) {
  const offered = new Set(actions(fresh).flatMap(meaning));
  for (const button of actions(document)) button.disabled = !meaning(button).every((item) => offered.has(item));
}

/** Describes each button that one tap would press, and its place if that is in the window. */
function layout() {
  return JSON.stringify(actions(document).filter((button) => !button.closest("[hidden], details:not([open])")).map((button) => {
    const { x, y, width, height } = button.getBoundingClientRect();
    return [button.textContent, meaning(button), y + height > 0 && y < innerHeight && [x, y, width, height].map(Math.round)];
  }));
}

/**
 * Makes a change, and undoes it if it has touched a button. The browser draws nothing in between.
 * @param {() => void} change
 * @param {() => void} undo
 */
function steadily(change, undo) {
  const [before, top] = [layout(), scrollY];
  change();
  if (layout() === before) return true;
  undo();
  if (scrollY !== top) scrollTo(scrollX, top);
  return false;
}

/**
 * Replaces a region, unless someone is using it or that would touch a button.
 * @param {HTMLElement} region
 * @param {HTMLElement} next
 */
function refreshRegion(region, next) {
  const typed = [...region.querySelectorAll("textarea")].some((field) => field.value);
  if (typed || region.querySelector("textarea:focus, button:enabled:focus, .confirm[open] button:enabled")) return false;
  const restore = () => {
    next.remove();
    region.hidden = false;
  };
  const tryOut = () => {
    region.hidden = true;
    region.after(next);
  };
  if (!steadily(tryOut, restore)) return false;
  restore();
  fill(region, next);
  return true;
}

/** Keeps "5 min ago" true, unless the longer words would push a button along. */
function refreshTimes() {
  const before = [...document.querySelectorAll("time")].map((time) => ({ time, words: time.textContent }));
  steadily(() => showTimes(document), () => before.forEach(({ time, words }) => (time.textContent = words)));
}

/**
 * Asks the server, and throws if that is away.
 * @param {string} address
 * @param {RequestInit} [options]
 */
async function ask(address, options) {
  const answer = await fetch(address, { redirect: "manual", signal: AbortSignal.timeout(30000), ...options });
  if (answer.status >= 500 || answer.status === 429) throw new Error(answer.statusText);
  return answer;
}

/** @param {Response} answer */
async function parse(answer) {
  return new DOMParser().parseFromString(await answer.text(), "text/html");
}

/**
 * Fetches a page of this site. It gives null if the answer is something else, as when a session has ended.
 * @param {string} address
 */
async function load(address) {
  const answer = await ask(address);
  return answer.ok ? parse(answer) : null;
}

/** Adds the lines that a log has gained, and follows its end unless the reader has scrolled up. */
async function extendLog() {
  const log = document.querySelector("pre[data-more]");
  if (!log) return;
  const answer = await ask(log.getAttribute("data-more") ?? "");
  /** @type {{text?: string, more?: string, next?: string}} */
  const part = answer.ok ? await answer.json() : {};
  const following = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  if (part.text) log.append(part.text);
  if (following) log.scrollTop = log.scrollHeight;
  if (part.more) log.setAttribute("data-more", part.more);
  else log.removeAttribute("data-more");
  if (part.next) await extendLog();
}

/**
 * Moves on to another log when the page has, as from the checkout to the first plan.
 * @param {Document} fresh
 */
function followLog(fresh) {
  const [shown, next] = [document.querySelector("pre.log"), fresh.querySelector("pre.log")];
  if (!(shown instanceof HTMLElement && next instanceof HTMLElement) || shown.dataset.key === next.dataset.key) return;
  // A page that got shorter would scroll.
  const height = shown.offsetHeight;
  document.adoptNode(next).style.minHeight = `${height}px`;
  shown.replaceWith(next);
}

/** Brings a live page up to date, and reports whether it is still live. */
async function refresh() {
  const address = location.href;
  const answer = await ask(address, { headers: { "Stepform-Refresh": "1", "Stepform-Shown": document.body.dataset.shown ?? "" } });
  const fresh = await parse(answer);
  if (address !== location.href) return true;
  if (!answer.ok) {
    // Without a session the buttons stay, since pressing one keeps what was typed.
    const signedOut = answer.status === 401 || answer.type === "opaqueredirect";
    const why = signedOut ? "You are signed out, so this page no longer refreshes" : fresh.querySelector("h1")?.textContent;
    if (!signedOut) withdraw(fresh);
    notices.news = [Object.assign(document.createElement("li"), { textContent: `${why ?? "This page no longer refreshes"}.` })];
    return false;
  }
  document.title = fresh.title;
  notices.news = [...fresh.querySelectorAll("#news li")];
  withdraw(fresh);
  const heading = fresh.getElementById("focus");
  const latest = heading ? markup(heading) : undefined;
  notices.outdated = !updateRegions(fresh, refreshRegion);
  if (sent.get("focus") === latest) followLog(fresh);
  return fresh.body.hasAttribute("data-live");
}

/**
 * Waits that long, or until the tab comes back into view.
 * @param {number} milliseconds
 */
function pause(milliseconds) {
  return new Promise((resume) => {
    setTimeout(resume, milliseconds);
    document.onvisibilitychange = resume;
  });
}

/** Refreshes a live page while it is in view, and less often as time passes. Another only checks that the server is there. */
async function keepFresh() {
  const opened = Date.now();
  let [live, heard] = [document.body.hasAttribute("data-live"), new Date()];
  if (!live && !document.querySelector(".account")) return;
  await extendLog().catch(() => {});
  for (;;) {
    await pause(Math.min(2000 + (Date.now() - opened) / 100, 30000));
    if (document.hidden) continue;
    try {
      if (live) live = await refresh();
      else await ask(document.querySelector("link[rel=icon]")?.getAttribute("href") ?? "", { method: "HEAD", cache: "no-store" });
      await extendLog();
      [notices.offline, heard] = ["", new Date()];
    } catch {
      notices.offline = `Offline: the server has not answered since ${heard.toLocaleTimeString([], { timeStyle: "short" })}, so this page may be out of date.`;
    }
    showNotices();
  }
}

// The second half of a double click may land on the page that the first has led to.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target instanceof HTMLButtonElement && event.target.form?.method === "post") event.preventDefault();
});

