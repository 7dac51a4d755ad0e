// The entry point: ticking rows, the theme and the keyboard.
import { announce } from "./actions.js";
import { keepLive, main, showState } from "./live.js";

const ticks = () => [...main.querySelectorAll("tbody [type=checkbox]")];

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

main.addEventListener("shown", showTicks);
main.addEventListener("change", ({ target }) => {
  if (!target.matches("table [type=checkbox]")) return;
  if (target.matches("[data-all]")) for (const box of ticks()) box.checked = target.checked;
  showTicks();
  showState();
});

document.getElementById("theme").addEventListener("click", () => {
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
  } else if (/^[0-9]$/.test(event.key)) {
    document.querySelector(`[data-key="${event.key}"]`)?.click();
  }
});

announce(sessionStorage.notice ?? "");
delete sessionStorage.notice;
keepLive();
