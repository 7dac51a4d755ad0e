// Every request to the admin. The session is in localStorage, which belongs to one port. A cookie would
// go to every server on the same host name.

export async function request(address, options = {}) {
  const doubt = options.method === "POST" ? " It may have been done. Press the button again to find out: it will not be done twice." : "";
  let answer, text;
  try {
    answer = await fetch(address, { ...options, headers: { "X-Session": localStorage.session ?? "", ...options.headers } });
    text = await answer.text();
  } catch {
    throw new Error(`The container does not answer: it has stopped, or cannot be reached from here.${doubt}`);
  }
  // A page with typed text stays, and offers to sign in from another tab.
  if (answer.status === 401 && location.pathname !== "/sign-in" && !document.querySelector("[data-typed]")) {
    const next = location.pathname + location.search;
    location.replace(next === "/" ? "/sign-in" : `/sign-in?${new URLSearchParams({ next })}`);
  }
  // The policy header tells our answers from those that a proxy gives in our place.
  if (answer.status >= 500 && !answer.headers.has("Content-Security-Policy")) {
    throw new Error(`The container does not answer: its proxy says ${answer.status}.${doubt}`);
  }
  const type = answer.headers.get("Content-Type") ?? "";
  const json = type.startsWith("application/json") ? JSON.parse(text) : null;
  const page = type.startsWith("text/html") ? new DOMParser().parseFromString(text, "text/html") : null;
  if (!answer.ok && !page) throw new Error(text);
  if (json?.session !== undefined) localStorage.session = json.session;
  return { status: answer.status, text, json, page };
}
