// @ts-check
// Every page works without this. It adds local times, folding, filtering as you type, and refresh.

document.documentElement.classList.add("has-script");

/** Shows each time as a distance from now, with the local time on hover. */
function showTimes() {
  const format = new Intl.RelativeTimeFormat("en", { style: "short" });
  /** @type {[Intl.RelativeTimeFormatUnit, number][]} */
  const units = [["day", 86400], ["hour", 3600], ["minute", 60]];
  for (const time of document.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const seconds = (date.getTime() - Date.now()) / 1000;
    const [unit, size] = units.find(([, size]) => Math.abs(seconds) >= size) ?? [];
    time.title = date.toLocaleString();
    if (time.hasAttribute("data-exact")) time.textContent = date.toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
    else if (unit && size) time.textContent = format.format(Math.round(seconds / size), unit);
    else time.textContent = seconds > 5 ? "in a moment" : "just now";
  }
}

/**
 * Says that the page is out of date, and offers to reload it.
 * @param {string} text
 */
function offerReload(text) {
  const link = Object.assign(document.createElement("a"), { href: location.pathname + location.search, textContent: "Reload" });
  document.getElementById("toast")?.replaceChildren(text + " ", link);
}

/**
 * Fetches a page of this site. It gives null if the answer is something else, as when a session has ended.
 * @param {string} address
 * @returns {Promise<Document | null>}
 */
async function load(address) {
  const answer = await fetch(address, { redirect: "manual", headers: { "Stepform-Refresh": "1" } });
  if (answer.status >= 500 || answer.status === 429) throw new Error(answer.statusText);
  return answer.ok ? new DOMParser().parseFromString(await answer.text(), "text/html") : null;
}

/** What the server last sent for each region, by id. */
const sent = new Map([...document.querySelectorAll("[data-region]")].map((region) => [region.id, region.innerHTML]));

/**
 * Replaces the regions that have changed, and keeps the keyboard's place.
 * @param {Document} fresh
 */
function replaceRegions(fresh) {
  for (const region of document.querySelectorAll("[data-region]")) {
    const next = fresh.getElementById(region.id);
    if (!next || sent.get(region.id) === next.innerHTML) continue;
    sent.set(region.id, next.innerHTML);
    const focused = region.contains(document.activeElement) ? document.activeElement?.getAttribute("href") : null;
    region.replaceChildren(...next.childNodes);
    if (focused) [...region.querySelectorAll("a")].find((a) => a.getAttribute("href") === focused)?.focus({ preventScroll: true });
  }
  showTimes();
}

/**
 * A decision's form is never swapped under someone's finger: they approve what they have read.
 * @param {Document} fresh
 */
function comparePlans(fresh) {
  for (const shown of document.querySelectorAll("[data-plans]")) {
    const next = fresh.getElementById(shown.id);
    const [before, after] = [shown.getAttribute("data-plans"), next?.getAttribute("data-plans")];
    if (!next || before === after) continue;
    const typed = [...shown.querySelectorAll("textarea")].some((comment) => comment.value);
    if (before === "" || (after === "" && !typed)) shown.replaceWith(next);
    else offerReload("What waits for you has changed.");
  }
}

/** Adds the lines that a log has gained, and follows its end unless the reader has scrolled up. */
async function extendLog() {
  const log = document.querySelector("pre[data-more]");
  if (!log) return;
  const answer = await fetch(log.getAttribute("data-more") ?? "", { redirect: "manual" });
  if (answer.status >= 500 || answer.status === 429) return;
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
  if (shown && next && shown.getAttribute("data-key") !== next.getAttribute("data-key")) shown.replaceWith(next);
}

/** Refreshes a live page while it is in view, and less often as time passes. */
async function keepFresh() {
  const opened = Date.now();
  let live = document.body.hasAttribute("data-live");
  await extendLog().catch(() => {});
  while (live || document.querySelector("pre[data-more]")) {
    await new Promise((resume) => setTimeout(resume, Math.min(2000 + (Date.now() - opened) / 100, 30000)));
    if (document.hidden) continue;
    try {
      const address = location.href;
      const fresh = live ? await load(address) : null;
      if (live && !fresh) return offerReload("This page no longer refreshes.");
      if (fresh && address === location.href) {
        live = fresh.body.hasAttribute("data-live");
        document.title = fresh.title;
        comparePlans(fresh);
        followLog(fresh);
        replaceRegions(fresh);
      }
      await extendLog();
    } catch {
      // The network or the server is away, and the next round tries again.
    }
  }
}

for (const form of document.forms) {
  if (!form.hasAttribute("data-filter")) continue;
  let latest = 0;
  form.addEventListener("input", async ({ target }) => {
    const turn = ++latest;
    // Until the answer comes, the page's buttons are still those of the repository that was shown before.
    const regions = [...document.querySelectorAll("[data-region]")];
    if (target instanceof HTMLSelectElement && target.name === "repository") for (const region of regions) region.toggleAttribute("inert", true);
    await new Promise((resume) => setTimeout(resume, 200));
    if (turn !== latest) return;
    const query = new URLSearchParams();
    for (const [name, value] of new FormData(form)) if (value) query.append(name, String(value));
    const address = `${location.pathname}?${query}`;
    const fresh = await load(address).catch(() => null);
    if (turn !== latest) return;
    if (!fresh) return location.assign(address);
    history.replaceState(null, "", address);
    replaceRegions(fresh);
    for (const region of regions) region.removeAttribute("inert");
  });
}

for (const button of document.querySelectorAll("[data-fold]")) {
  const region = document.getElementById(button.getAttribute("data-fold") ?? "");
  if (!region) continue;
  const folded = () => region.querySelector("details:not([open])") !== null;
  const label = () => (button.textContent = folded() ? "Unfold all" : "Fold all");
  button.addEventListener("click", () => {
    const open = folded();
    for (const entry of region.querySelectorAll("details")) entry.open = open;
  });
  new MutationObserver(label).observe(region, { subtree: true, childList: true, attributeFilter: ["open"] });
  label();
}

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  const typing = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key === "/" && !typing && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
});

for (const log of document.querySelectorAll("pre.log")) log.scrollTop = log.scrollHeight;
showTimes();
setInterval(showTimes, 30000);
keepFresh();
