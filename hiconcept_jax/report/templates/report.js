const refresh = filterRows(
  [...byId("rows").tBodies[0].rows],
  (row) => row.textContent,
  (row) => !byId("concept").value || row.dataset.concept === byId("concept").value,
);
byId("see-wrong")?.addEventListener("click", () => {
  byId("wrong-only").checked = true;
  refresh();
});
