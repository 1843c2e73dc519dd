"use strict";
// The view lives in the URL, as #place?search=…&finding=…, so that Back and a reload restore it.
// Without scripts, the page shows every row.
const PAGE_SIZE = 15, LEAD = 60, SHOWN = 200;
const byId = (id) => document.getElementById(id);
const form = byId("controls"), links = [...document.querySelectorAll("a[href*='#']")];
const rows = [...document.querySelectorAll("#rows [data-row]")].map((element) => {
  const cell = element.querySelector(".text");
  const whole = (element.querySelector(".whole") ?? cell)?.textContent ?? "";
  return { element, cell, whole, opening: cell?.innerHTML, marked: false };
});
let view = new URLSearchParams();

// Scripts without spaces have no borders between their words.
function wholeWord(word) {
  const escaped = word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&").replace(/['’]/g, "['’]");
  const unspaced = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/u.test(word);
  return unspaced ? escaped : `(?<![\\p{L}\\p{N}])${escaped}(?![\\p{L}\\p{N}])`;
}

// Quotes the text around its first match, and marks the matches.
function mark(row, pattern) {
  if (row.marked) row.cell.innerHTML = row.opening;
  row.marked = Boolean(pattern);
  if (!pattern) return;
  const first = row.whole.search(pattern), start = first < SHOWN - LEAD ? 0 : first - LEAD;
  const parts = row.whole.slice(start, start + SHOWN).split(pattern).map((part, place) =>
    place % 2 ? Object.assign(document.createElement("mark"), { className: "found", textContent: part }) : part);
  row.cell.replaceChildren(start ? "… " : "", ...parts, start + SHOWN < row.whole.length ? " …" : "");
}

function filter() {
  if (!form) return [];
  const words = (view.get("search") ?? "").split(/\s+/).filter(Boolean).map(wholeWord);
  const each = words.map((word) => new RegExp(word, "iu"));
  const keys = [...view].filter(([key]) => key !== "search" && key !== "shown");
  const matches = rows.filter((row) =>
    keys.every(([key, value]) => row.element.dataset[key]?.split(" ").includes(value)) &&
    each.every((word) => word.test(row.whole)));
  const shown = new Set(matches.slice(0, Number(view.get("shown")) || PAGE_SIZE));
  const pattern = words.length && new RegExp(`(${words.join("|")})`, "iu");
  for (const row of rows) {
    row.element.hidden = !shown.has(row);
    mark(row, shown.has(row) && pattern);
  }
  const cell = view.has("cell") ? "One cell of the table of errors. " : "";
  byId("matches").textContent = `${cell}Showing ${shown.size} of ${matches.length}`;
  byId("more").hidden = shown.size === matches.length;
  byId("clear").hidden = matches.length === rows.length;
  return [...shown].map((row) => row.element);
}

function focus(element, block = "start") {
  if (!element) return;
  for (let outer = element.parentElement; outer; outer = outer.parentElement) {
    if (outer.matches("details")) outer.open = true;
  }
  const handle = element.matches("details") ? element.querySelector("summary") : element;
  if (handle.tabIndex < 0) handle.tabIndex = -1;
  handle.focus({ preventScroll: true });
  element.scrollIntoView({ block });
}

// Shows a view, and goes to the place or else back to the link that led away from it.
function show(hash, link) {
  const [place, query] = hash.slice(1).split("?");
  view = new URLSearchParams(query);
  for (const control of form?.querySelectorAll("[name]") ?? []) {
    if (control.type === "checkbox") control.checked = view.has(control.name);
    else control.value = view.get(control.name) ?? "";
  }
  const shown = filter(), target = view.has("row") && place === "table" ? shown[0] : byId(place);
  const fold = target?.matches("tr") ? target.querySelector("details") : target;
  if (fold?.matches("details")) fold.open = true;
  focus(link ?? target, link ? "center" : "start");
}

// In a notebook's frame there is no history to write to.
function remember(method, state, hash) {
  if (location.protocol !== "about:") history[method](state, "", hash);
}
const hashOf = (place, query) => `#${place}${String(query) ? `?${query}` : ""}`;
const restore = () => show(location.hash, links[history.state?.left]);

links.forEach((link, left) => link.addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const hash = hashOf(link.hash.slice(1), link.dataset.view ?? view);
  remember("replaceState", { left });
  remember("pushState", null, hash);
  show(hash);
}));
form?.addEventListener("submit", (event) => event.preventDefault());
form?.addEventListener("input", () => {
  view = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  remember("replaceState", null, hashOf("table", view));
  filter();
});
byId("clear")?.addEventListener("click", () => {
  remember("replaceState", null, "#table");
  show("#table");
});
byId("more")?.addEventListener("click", () => {
  const before = Number(view.get("shown")) || PAGE_SIZE;
  view.set("shown", before + 4 * PAGE_SIZE);
  remember("replaceState", null, hashOf("table", view));
  focus(filter()[before], "nearest");
});
if (form) form.hidden = false;
addEventListener("popstate", restore);
if (location.hash) history.scrollRestoration = "manual";
restore();
