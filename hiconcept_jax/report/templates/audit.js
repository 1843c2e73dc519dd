const rows = [...document.querySelectorAll(".row")];
const finding = document.getElementById("finding");
const textOf = (part) => part.textContent;
const refresh = filterRows(
  rows,
  (row) => [...row.querySelectorAll("summary > *, .hca p:first-child")].map(textOf).join(" "),
  (row) => !finding.value || row.dataset.findings.split(" ").includes(finding.value),
);
for (const link of document.querySelectorAll("[data-finding]")) {
  link.addEventListener("click", () => {
    byId("search").value = "";
    if (byId("wrong-only")) byId("wrong-only").checked = false;
    finding.value = link.dataset.finding;
    refresh();
  });
}
