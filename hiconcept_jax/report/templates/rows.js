"use strict";
const PAGE_SIZE = 15;
const byId = (id) => document.getElementById(id);

// Filters rows by the page's controls, and returns the function that does it again.
// Without scripts, the page shows every row.
function filterRows(rows, textOf, isChosen) {
  const texts = new Map(rows.map((row) => [row, textOf(row).toLowerCase()]));
  let limit = PAGE_SIZE;

  function filter() {
    const words = byId("search").value.toLowerCase().split(/\s+/);
    const wrongOnly = byId("wrong-only")?.checked;
    const matches = rows.filter(
      (row) =>
        words.every((word) => texts.get(row).includes(word)) &&
        isChosen(row) &&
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
  filter();
  return filter;
}
