if (byId("rows")) {
  filterRows([...byId("rows").children], (row) => row.textContent, () => true);
}
