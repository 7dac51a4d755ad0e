// Brings a page up to date in place. A node that stays is never moved or replaced,
// which is what keeps focus, selection, typed text and scroll positions. A node that has gone always goes.

export function morph(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!old.hasAttribute("data-keep") && !old.isEqualNode(fresh)) {
    morphAttributes(old, fresh);
    morphChildren(old, fresh);
  }
}

function morphAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
}

// Not `node.id`, which in a form is its field of that name.
const kindOf = (node) => `${node.nodeName} ${node.getAttribute?.("id") ?? ""}`;
const isBlank = (node) => node.nodeType === Node.TEXT_NODE && !node.data.trim();

function morphChildren(parent, fresh) {
  const left = [...parent.childNodes];
  const drop = (nodes) => nodes.forEach((node) => node.remove());
  for (const wanted of [...fresh.childNodes]) {
    // White space matches only where it stands, or it would skip the elements before the next.
    const reach = wanted.nodeType === Node.TEXT_NODE ? left.slice(0, 1) : left;
    const at = reach.findIndex((node) => kindOf(node) === kindOf(wanted) && isBlank(node) === isBlank(wanted));
    if (at < 0) {
      parent.insertBefore(wanted, left[0] ?? null);
    } else {
      drop(left.splice(0, at));
      morph(left.shift(), wanted);
    }
  }
  drop(left);
}
