// Keeps the open page current. The server renders everything; this only merges in what has changed.
"use strict";

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 10000;
const root = document.documentElement;
let etag = null;
let timer = null;
let newest = 0;

root.classList.add("scripted");
root.dataset.theme = localStorage.getItem("theme") ?? "";

// Changes `old` in place, so that focus, selection, open details and typed text survive.
function merge(old, next) {
  if (old.nodeName !== next.nodeName) return old.replaceWith(next);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const children = [...next.childNodes];
  const ids = new Set(children.map((it) => it.id));
  [...old.children].filter((it) => it.id && !ids.has(it.id)).forEach((it) => it.remove());
  children.forEach((child, index) => {
    // An element with an id is only ever merged with the one that has the same id.
    const here = old.childNodes[index];
    const same = child.id ? [...old.children].find((it) => it.id === child.id) : !here?.id && here;
    if (same !== here || !same) old.insertBefore(same || child, here ?? null);
    if (same) merge(same, child);
  });
  while (old.childNodes.length > children.length) old.lastChild.remove();
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  const request = ++newest;
  let isOffline = false;
  try {
    const headers = etag ? { "If-None-Match": etag } : {};
    const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    const text = await response.text();
    if (request === newest && response.status !== 304) {
      const page = new DOMParser().parseFromString(text, "text/html");
      merge(document.querySelector("main"), page.querySelector("main"));
      document.title = page.title;
      etag = response.headers.get("ETag");
    }
  } catch {
    isOffline = true;
  }
  if (request !== newest) return;
  document.getElementById("offline").hidden = !isOffline;
  timer = setTimeout(refresh, INTERVAL_MS);
}

document.addEventListener("DOMContentLoaded", () => (timer = setTimeout(refresh, INTERVAL_MS)));
document.addEventListener("visibilitychange", refresh);

document.addEventListener("input", ({ target }) => {
  history.replaceState(null, "", "?" + new URLSearchParams(new FormData(target.form)));
  refresh();
});

document.addEventListener("keydown", (event) => {
  const filter = document.getElementById("q");
  if (event.key === "/" && filter && event.target !== filter) {
    event.preventDefault();
    filter.focus();
  }
});

document.addEventListener("click", async ({ target }) => {
  if (target.id === "theme") {
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme || preferred) === "dark" ? "light" : "dark";
    localStorage.setItem("theme", root.dataset.theme);
  } else if (target.matches("button.copy")) {
    // If the browser refuses the clipboard, the command is at least selected.
    getSelection().selectAllChildren(target.previousElementSibling);
    await navigator.clipboard.writeText(target.previousElementSibling.textContent);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 1500);
  }
});
