import { request } from "./requests.js";

const form = document.querySelector("form");
const refusal = form.querySelector(".alert");

async function signIn(token) {
  try {
    const { json } = await request(location.href, { method: "POST", body: new URLSearchParams({ token }) });
    location.replace(json.next);
  } catch (error) {
    refusal.textContent = error.message;
    refusal.hidden = false;
  }
}

function useLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  signIn(token);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(form.elements.token.value);
});
addEventListener("hashchange", useLink);
useLink();
