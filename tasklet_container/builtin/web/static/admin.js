// Keeps the open page live. Every page and form also works without this.
import { morph } from "./morph.js";

const EVERY = 1000;
const CLOCK = { hour: "2-digit", minute: "2-digit" };
const FORMATS = {
  time: new Intl.DateTimeFormat(undefined, CLOCK),
  day: new Intl.DateTimeFormat(undefined, { weekday: "short", ...CLOCK }),
  full: new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" }),
};
const main = document.getElementById("main");
const live = document.getElementById("live");
const theme = document.getElementById("theme");
const notice = document.getElementById("notice");
let paused = false;
let noticeTimer;
// Counts actions, so that a refresh that began before one cannot undo what it showed.
let actions = 0;

function announce(text, isError = false) {
  notice.textContent = text;
  notice.classList.toggle("error", isError);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.textContent = ""), isError ? 12000 : 5000);
}

function localise(root) {
  for (const time of root.querySelectorAll("time[data-local]")) {
    time.textContent = FORMATS[time.dataset.local].format(new Date(time.dateTime));
  }
}

function show(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  localise(page);
  morph(main, page.getElementById("main"));
  showTicks();
  return page;
}

function showState(state, why = "Pause or resume updates") {
  live.textContent = live.dataset.state = state;
  live.title = why;
}

async function refresh() {
  const before = actions;
  const answer = await fetch(location.href, { headers: { "X-Refresh": "1" } });
  const text = await answer.text();
  if (answer.status === 401) location.assign(`/sign-in?${new URLSearchParams({ next: location.pathname + location.search })}`);
  if (!answer.headers.get("Content-Type").startsWith("text/html")) throw new Error(text);
  if (before === actions && !paused) show(text);
}

async function followLog() {
  const log = main.querySelector(".log:not([data-done])");
  for (let more = Boolean(log); more; ) {
    const answer = await fetch(`${log.dataset.source}&position=${log.dataset.position}`);
    if (!answer.ok) return;
    const stretch = await answer.json();
    const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
    if (stretch.text) log.append(stretch.text);
    if (wasAtEnd) log.scrollTop = log.scrollHeight;
    log.dataset.position = stretch.position;
    log.toggleAttribute("data-done", stretch.done);
    more = stretch.more;
  }
}

// One request searches a bounded stretch of jobs, so the page goes on until it has found some.
async function searchOn() {
  while (document.getElementById("searching") && !paused) {
    history.replaceState(null, "", document.getElementById("older").href);
    await refresh();
  }
}

async function keepLive() {
  const began = performance.now();
  if (!paused && !document.hidden) {
    try {
      await searchOn();
      await refresh();
      await followLog();
      if (!paused) showState("Live");
    } catch (error) {
      showState("Stale", error.message);
    }
  }
  // A struggling container is asked less often.
  setTimeout(keepLive, Math.max(EVERY, Math.min(3 * (performance.now() - began), 10 * EVERY)));
}

const ticks = () => [...main.querySelectorAll("tbody input[type=checkbox]")];

function showTicks() {
  const form = document.getElementById("selected");
  if (!form) return;
  const count = ticks().filter((box) => box.checked).length;
  form.querySelector("output").value = count ? `${count} selected; the list holds still` : "";
  for (const button of form.querySelectorAll("button")) button.disabled = !count;
  const all = main.querySelector("[data-all]");
  all.checked = count === ticks().length;
  all.indeterminate = count > 0 && !all.checked;
}

main.addEventListener("change", ({ target }) => {
  if (target.matches("[data-all]")) for (const box of ticks()) box.checked = target.checked;
  showTicks();
});

main.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (button?.dataset.confirm && !confirm(button.dataset.confirm)) return event.preventDefault();
  if (!form.hasAttribute("data-stay")) return;
  event.preventDefault();
  try {
    const address = button.getAttribute("formaction") ?? form.getAttribute("action");
    const answer = await fetch(address, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    const text = await answer.text();
    if (!answer.ok) throw new Error(text);
    actions++;
    for (const box of ticks()) box.checked = false;
    announce(show(text).getElementById("notice").textContent);
  } catch (error) {
    announce(error.message, true);
  }
});

live.addEventListener("click", () => showState((paused = !paused) ? "Paused" : "Live"));

theme.addEventListener("click", () => {
  const root = document.documentElement;
  const isDark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input:not([type=checkbox]), select, textarea")) return;
  if (event.key === "/") {
    const search = main.querySelector("[type=search]");
    if (search) event.preventDefault();
    search?.focus();
  } else if (/^[1-9]$/.test(event.key)) {
    document.querySelector(`[data-key="${event.key}"]`)?.click();
  }
});

live.hidden = theme.hidden = false;
showState("Live");
localise(main);
showTicks();
announce(notice.textContent);
for (const log of main.querySelectorAll(".log")) log.scrollTop = log.scrollHeight;
setTimeout(keepLive, document.getElementById("searching") ? 0 : EVERY);
