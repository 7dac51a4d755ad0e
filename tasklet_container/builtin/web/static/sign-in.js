const form = document.querySelector("form");

async function signIn() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    history.replaceState(null, "", location.pathname + location.search);
    form.elements.token.value = token;
    form.submit();
  } else if (form.dataset.next !== "/") {
    // A link from another site comes without the cookie, but a request from this page has it.
    const answer = await fetch(form.dataset.next, { method: "HEAD" });
    if (answer.status !== 401) location.replace(form.dataset.next);
  }
}

addEventListener("hashchange", signIn);
signIn();
