// A heading that holds a button sorts its table: by the cells' data-value, or by text if it has the class
// "text". The first click puts the highest number first, unless the heading has data-first="ascending".
for (const button of document.querySelectorAll("thead th button")) {
  button.addEventListener("click", () => {
    const heading = button.closest("th"), table = heading.closest("table"), body = table.tBodies[0];
    const isText = heading.classList.contains("text"), now = heading.getAttribute("aria-sort");
    const ascending = now ? now === "descending" : isText || heading.dataset.first === "ascending";
    for (const other of table.querySelectorAll("[aria-sort]")) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    const value = (row) => {
      const cell = row.cells[heading.cellIndex];
      return cell.dataset.value ?? (isText ? cell.textContent.trim() : "");
    };
    const compare = isText ? new Intl.Collator(undefined, { numeric: true }).compare : (a, b) => a - b;
    const rows = [...body.rows].sort((first, second) => {
      const [a, b] = [value(first), value(second)];
      return a === "" || b === "" ? (a === "") - (b === "") : compare(a, b) * (ascending ? 1 : -1);
    });
    body.append(...rows);
  });
}

// The input with the id "filter" hides each element whose data-filter lacks one of the typed words.
document.getElementById("filter")?.addEventListener("input", (event) => {
  const words = event.target.value.toLowerCase().split(/\s+/);
  for (const element of document.querySelectorAll("[data-filter]")) {
    element.hidden = !words.every((word) => element.dataset.filter.toLowerCase().includes(word));
  }
});
