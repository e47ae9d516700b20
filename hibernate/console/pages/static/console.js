// Keeps pages up to date, and sends forms without losing what was typed. Every page also works without it.
"use strict";

const REFRESH_MS = 2000;
const main = () => document.querySelector("main");
const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");
const problemIn = (page, response) =>
  page.querySelector("#problem")?.textContent ?? `The console answered ${response.status}.`;

function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

// Return a node's children by their keys. One with no key is known by its place among its like.
function childrenOf(parent) {
  const seen = new Map();
  return new Map([...parent.childNodes].map((node) => {
    const key = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    seen.set(key, (seen.get(key) ?? 0) + 1);
    return [`${key} ${seen.get(key)}`, node];
  }));
}

// Make a node like another, but keep the focus, what was typed or ticked, and what was unfolded.
function update(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.nodeName === "FORM" || node.isEqualNode(fresh)) return;
  for (const { name } of [...node.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const before = childrenOf(node), after = childrenOf(fresh);
  if (node.hasAttribute("data-steady")) return updateSteadily(node, before, after);
  for (const [key, child] of before) if (!after.has(key)) child.remove();
  let place = node.firstChild;
  for (const [key, child] of after) {
    const kept = before.get(key) ?? child;
    if (kept !== child) update(kept, child);
    if (kept === place) place = place.nextSibling;
    else node.insertBefore(kept, place);
  }
}

// No card moves, or a tap that was meant for one request could approve the next.
function updateSteadily(node, before, after) {
  for (const [key, child] of before) {
    if (child.nodeType !== Node.ELEMENT_NODE) continue;
    if (after.has(key)) update(child, after.get(key));
    child.classList.toggle("gone", !after.has(key));
    child.querySelectorAll("form").forEach((form) => { form.inert = !after.has(key); });
  }
  for (const [key, child] of after) if (!before.has(key)) node.append(child);
}

async function refresh() {
  const shown = main(), outage = document.querySelector("#outage");
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) }), page = await parse(response);
    if (shown !== main()) return; // A form's answer has taken its place.
    if (response.status === 401) return location.reload();
    if (response.status >= 500) return say(outage, `${problemIn(page, response)} This page may be out of date.`);
    if (!document.querySelector("header nav") && response.ok) return location.reload();
    say(outage, page.querySelector("#outage").textContent);
    update(shown, page.querySelector("main"));
  } catch {
    say(outage, "The console does not answer. This page may be out of date.");
  }
}

async function keepFresh() {
  const began = performance.now();
  if (!document.hidden && main().hasAttribute("data-live")) await refresh();
  setTimeout(keepFresh, Math.max(REFRESH_MS, 10 * (performance.now() - began)));
}

async function send(form, submitter) {
  const error = form.querySelector(":scope > p.error"), body = new URLSearchParams(new FormData(form, submitter));
  form.setAttribute("aria-busy", "true");
  try {
    const response = await fetch(form.getAttribute("action"), { method: "POST", body });
    if (response.redirected) return location.assign(response.url);
    const page = await parse(response);
    if (response.ok) {
      main().replaceWith(page.querySelector("main"));
      main().focus();
      scrollTo(0, 0);
    } else {
      say(error, response.status === 401 && !page.querySelector("#problem")
        ? "You are not logged in." : problemIn(page, response));
    }
  } catch {
    say(error, "The console did not answer, so this may or may not have been done.");
  }
  form.removeAttribute("aria-busy");
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy") || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  send(form, event.submitter);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.closest("input, textarea, select")) {
    event.preventDefault();
    document.querySelector("#find")?.focus();
  }
});

// A page that comes back from the browser's history may have a form that is still marked as being sent.
addEventListener("pageshow", (event) => event.persisted && location.reload());

if (new URLSearchParams(location.search).has("done")) history.replaceState(null, "", location.pathname);
setTimeout(keepFresh, REFRESH_MS);
