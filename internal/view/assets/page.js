// @ts-check
// Every page works without this. It adds local times, folding and filtering as you type.
// It is served after live.js, as one module with it.

document.documentElement.classList.add("has-script");

/**
 * Shows each time as a distance from now, with the local time on hover.
 * @param {ParentNode} part
 */
function showTimes(part) {
  const format = new Intl.RelativeTimeFormat("en", { style: "short" });
  /** @type {[Intl.RelativeTimeFormatUnit, number][]} */
  const units = [["day", 86400], ["hour", 3600], ["minute", 60]];
  for (const time of part.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const seconds = (date.getTime() - Date.now()) / 1000;
    const [unit, size] = units.find(([, size]) => Math.abs(seconds) >= size) ?? [];
    time.title = date.toLocaleString();
    if (time.hasAttribute("data-exact")) time.textContent = date.toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
    else if (unit && size) time.textContent = format.format(Math.round(seconds / size), unit);
    else time.textContent = seconds > 5 ? "in a moment" : "just now";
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
showTimes(document);
setInterval(refreshTimes, 30000);
keepFresh();
