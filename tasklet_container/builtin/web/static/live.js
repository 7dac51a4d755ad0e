// Fills the page and keeps it up to date. It reads "Live" only while that is true.
import { morph } from "./morph.js";
import { request } from "./requests.js";

const EVERY = 1000;
const STALE_AFTER = 4000;
const GIVE_UP_AFTER = 60000;
const MOST_STRETCHES = 3600;
const CLOCK = { hour: "2-digit", minute: "2-digit" };
const DATE = { weekday: "short", day: "numeric", month: "short", year: "numeric" };
const FORMATS = {
  time: new Intl.DateTimeFormat(undefined, CLOCK),
  day: new Intl.DateTimeFormat(undefined, { weekday: "short", ...CLOCK }),
  full: new Intl.DateTimeFormat(undefined, { ...DATE, ...CLOCK, second: "2-digit", timeZoneName: "short" }),
};
export const main = document.getElementById("main");
const live = document.getElementById("live");
const stale = document.getElementById("stale");
let paused = false;
let shownAt = null;
// Counts refreshes, so that a slow one cannot undo what a later one showed.
let refreshes = 0;

// Times are sent in UTC, and shown in the reader's zone.
export function localise(root) {
  for (const time of root.querySelectorAll("time")) {
    const instant = new Date(time.dateTime);
    if (time.dataset.local) time.textContent = FORMATS[time.dataset.local].format(instant);
    time.title = FORMATS.full.format(instant);
  }
  for (const name of root.querySelectorAll("[data-zone]")) {
    name[name.matches("input") ? "defaultValue" : "textContent"] = FORMATS.full.resolvedOptions().timeZone;
  }
}

// Rows must not shift under someone who is ticking them.
const isHeld = () => paused || main.querySelector("tbody [type=checkbox]:checked");

export function showState(trouble = null) {
  live.textContent = live.dataset.state = trouble ? "Stale" : isHeld() ? "Paused" : "Live";
  const age = shownAt ? ` This page is from ${FORMATS.full.format(shownAt)}.` : "";
  const words = trouble ? trouble.trim().replace(/\.?$/, ".") + age : "";
  if (stale.textContent !== words) stale.textContent = words;
}

// A phone has no room for a table's head, so each cell gets its own heading.
function labelCells(page) {
  for (const cell of page.querySelectorAll("thead ~ tbody td")) {
    cell.dataset.heading = cell.closest("table").rows[0].cells[cell.cellIndex].textContent;
  }
}

// A form that was typed in outlives its page, as when the session ends or the tasklet is removed.
// It stands at the end until the page has a place for it again.
function morphAroundTyped(page) {
  const typed = [...main.querySelectorAll("[data-typed]")];
  for (const form of typed) {
    const isOrphan = form.classList.toggle("orphan", !page.getElementById(form.id));
    if (isOrphan) page.getElementById("main").append(form.cloneNode());
  }
  for (const id of ["sections", "main"]) morph(document.getElementById(id), page.getElementById(id));
  for (const form of typed) if (!form.isConnected) document.getElementById(form.id).replaceWith(form);
}

function show(page) {
  const focused = document.activeElement;
  const hadFocus = main.contains(focused);
  localise(page);
  labelCells(page);
  document.title = page.title;
  morphAroundTyped(page);
  if (hadFocus && !main.contains(document.activeElement)) (focused.isConnected ? focused : main).focus({ preventScroll: true });
  main.dispatchEvent(new Event("shown"));
  if (!shownAt) {
    for (const log of main.querySelectorAll(".log")) log.scrollTop = log.scrollHeight;
    if (history.state) scrollTo(0, history.state);
    else document.getElementById(location.hash.slice(1))?.scrollIntoView();
  }
  shownAt = new Date();
}

async function followLog(log) {
  for (let more = true; more; ) {
    const from = log.dataset.position;
    const { json: stretch } = await request(`${log.dataset.source}&position=${from}`);
    if (from !== log.dataset.position) return;
    const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
    if (stretch.text) log.append(stretch.text);
    // A service's page may stay open for weeks.
    while (wasAtEnd && log.childNodes.length > MOST_STRETCHES) log.firstChild.remove();
    if (wasAtEnd) log.scrollTop = log.scrollHeight;
    log.dataset.position = stretch.position;
    log.toggleAttribute("data-done", stretch.done);
    more = stretch.more;
  }
}

// After an action, the page is refreshed even while it is paused.
export async function refresh(evenIfHeld = false) {
  const number = ++refreshes;
  const slow = setTimeout(() => showState("The container is slow to answer; its store may be locked"), STALE_AFTER);
  try {
    // A search hands each refresh the place that the last one reached.
    const headers = { Accept: "text/html", "X-Refresh": main.querySelector("[data-resume]")?.dataset.resume ?? "" };
    if (!shownAt) delete headers["X-Refresh"];
    const { status, text, page } = await request(location.href, { headers, signal: AbortSignal.timeout(GIVE_UP_AFTER) });
    if (!page) return document.body.replaceChildren(Object.assign(document.createElement("pre"), { textContent: text }));
    if (status >= 500 && shownAt) throw new Error(page.getElementById("refusal").textContent);
    if (number !== refreshes || (isHeld() && !evenIfHeld)) return;
    show(page);
    await Promise.all([...main.querySelectorAll(".log:not([data-done])")].map(followLog));
    showState();
  } catch (error) {
    showState(error.message);
  } finally {
    clearTimeout(slow);
  }
}

export async function keepLive() {
  const began = performance.now();
  if (!shownAt || !(isHeld() || document.hidden)) await refresh();
  // A struggling container is asked less often.
  const pause = Math.max(EVERY, Math.min(3 * (performance.now() - began), 10 * EVERY));
  const isSearching = document.getElementById("searching") && live.dataset.state === "Live" && !document.hidden;
  if (main.isConnected) setTimeout(keepLive, isSearching ? 0 : pause);
}

main.addEventListener("input", ({ target }) => target.closest("[data-keep]")?.toggleAttribute("data-typed", true));
live.addEventListener("click", () => {
  paused = !paused;
  paused ? showState() : refresh();
});
document.addEventListener("visibilitychange", () => {
  if (document.hidden) history.replaceState(scrollY, "");
  else if (!isHeld()) refresh();
});
