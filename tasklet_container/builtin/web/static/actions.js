// Sends every form that changes something. One is sent at a time, and what was typed stays in the page.
import { localise, main, refresh } from "./live.js";
import { request } from "./requests.js";

// A button that has just appeared, or changed its meaning, may have taken the place of the one aimed at.
const SETTLES_IN = 600;
const notice = document.getElementById("notice");
const meanings = new WeakMap();
// Each form's idempotency key. It lasts until the form has succeeded, or has come to mean something else.
const keys = new WeakMap();
// The keys with which a sending has failed, so that the next may only be told what that one did.
const doubted = new Set();
let noticeTimer;
let isSending = false;

export function announce(text, isError = false) {
  notice.textContent = text;
  notice.classList.toggle("error", isError);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.textContent = ""), isError ? 30000 : 5000);
}

const settling = new Map();

function settle(button) {
  clearTimeout(settling.get(button));
  const end = () => {
    settling.delete(button);
    button.ariaDisabled = null;
  };
  settling.set(button, setTimeout(end, SETTLES_IN));
  button.ariaDisabled = "true";
}

main.addEventListener("shown", () => {
  for (const button of main.querySelectorAll(".action button")) {
    const meaning = `${button.form.getAttribute("action")}?${new URLSearchParams(new FormData(button.form))}`;
    if (meanings.get(button) !== meaning) {
      settle(button);
      keys.delete(button.form);
    }
    meanings.set(button, meaning);
  }
  for (const button of settling.keys()) button.ariaDisabled = "true";
});

// A password box would join lines, so a secret of several gets a text area that hides them.
function allowLines(box) {
  const area = document.createElement("textarea");
  for (const { name, value } of box.attributes) if (name !== "type") area.setAttribute(name, value);
  Object.assign(area, { className: "secret", spellcheck: false, value: box.value });
  area.toggleAttribute("data-line");
  box.replaceWith(area);
  return area;
}

// The server never sends typed text back. A field that the new form lacks stays, switched off, to copy from.
function replaceForm(form, fresh) {
  localise(fresh);
  for (const field of [...form.elements].filter((each) => each.name && each.type !== "hidden" && !each.matches("button"))) {
    let successor = fresh.elements[field.name];
    if (successor) {
      if (successor.type === "password" && field.value.includes("\n")) successor = allowLines(successor);
      successor.value = field.value;
    } else if (field.value && !field.disabled) {
      field.disabled = true;
      fresh.querySelector(".submit").before(field.closest(".field"));
    }
  }
  keys.set(fresh, keys.get(form));
  form.replaceWith(fresh);
  fresh.querySelector("[aria-invalid], [data-focus]")?.focus();
}

// Returns whether the browser is leaving the page.
async function send(form, button) {
  const address = button?.getAttribute("formaction") ?? form.getAttribute("action");
  const body = new URLSearchParams(new FormData(form, button));
  if (!keys.has(form)) keys.set(form, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const post = () => request(address, { method: "POST", body, headers: { "Idempotency-Key": keys.get(form) } });
  let { json, page } = await post();
  if (json?.confirm) {
    if (!confirm(json.confirm)) return false;
    body.set("confirmed", json.confirmed);
    ({ json } = await post());
  }
  if (page) {
    replaceForm(form, page.querySelector("form"));
    return false;
  }
  if (doubted.has(keys.get(form)) && json.notice) json.notice += " (sent again, done once)";
  keys.delete(form);
  if (json.next) {
    sessionStorage.notice = json.notice ?? "";
    if (json.next === location.pathname) location.reload();
    else location.assign(json.next);
    return true;
  }
  for (const box of main.querySelectorAll("tbody [type=checkbox]")) box.checked = false;
  await refresh(true);
  announce(json.notice);
  return false;
}

addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if ((button?.getAttribute("formmethod") ?? form.getAttribute("method")) !== "post") return;
  event.preventDefault();
  if (isSending) return announce("The last action has not been answered yet.");
  if (settling.has(button)) return;
  const asking = [button, ...[...form.elements].filter((field) => field.checked)];
  if (!asking.every((each) => !each?.dataset.confirm || confirm(each.dataset.confirm))) return;
  isSending = true;
  const slow = setTimeout(() => announce("Waiting for the container…"), 1500);
  try {
    isSending = await send(form, button);
  } catch (error) {
    isSending = false;
    doubted.add(keys.get(form));
    announce(error.message, true);
  }
  clearTimeout(slow);
  if (button) settle(button);
});

// The rest of a double click, or of a key held down, is never meant for a button.
const isButton = (event) => event.target.closest("main button");
addEventListener("click", (event) => event.detail > 1 && isButton(event) && event.preventDefault());
addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing || !event.target.form) return;
  const endsLine = event.target.matches("textarea[data-line]") && !event.shiftKey;
  if (event.repeat || endsLine) event.preventDefault();
  if (endsLine && !event.repeat) event.target.form.requestSubmit();
});
for (const gesture of ["paste", "drop"]) {
  addEventListener(gesture, (event) => {
    const { target: box } = event;
    const text = (event.clipboardData ?? event.dataTransfer).getData("text");
    if (box.type !== "password" || !text.trim().includes("\n")) return;
    event.preventDefault();
    const { selectionStart, selectionEnd } = box;
    const area = allowLines(box);
    area.setRangeText(text, selectionStart, selectionEnd, "end");
    area.focus();
    area.dispatchEvent(new Event("input", { bubbles: true }));
  });
}
addEventListener("pageshow", (event) => event.persisted && (isSending = false));
