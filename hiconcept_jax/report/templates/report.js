"use strict";
// Filters the table of examples. Without scripts, the page shows every row.
const PAGE_SIZE = 15;
const byId = (id) => document.getElementById(id);
const rows = [...byId("rows").tBodies[0].rows];
const texts = new Map(rows.map((row) => [row, row.textContent.toLowerCase()]));
let limit = PAGE_SIZE;

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const concept = byId("concept").value;
  const wrongOnly = byId("wrong-only")?.checked;
  const matches = rows.filter(
    (row) =>
      words.every((word) => texts.get(row).includes(word)) &&
      (!concept || row.dataset.concept === concept) &&
      (!wrongOnly || "wrong" in row.dataset),
  );
  const shown = new Set(matches.slice(0, limit));
  for (const row of rows) row.hidden = !shown.has(row);
  byId("matches").textContent = `Showing ${shown.size} of ${matches.length}`;
  byId("more").hidden = shown.size === matches.length;
}

byId("controls").hidden = false;
byId("controls").addEventListener("input", () => {
  limit = PAGE_SIZE;
  filter();
});
byId("more").addEventListener("click", () => {
  limit += 4 * PAGE_SIZE;
  filter();
});
byId("see-wrong")?.addEventListener("click", () => {
  byId("wrong-only").checked = true;
  filter();
});
filter();
