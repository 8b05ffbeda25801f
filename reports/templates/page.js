for (const element of document.querySelectorAll(".chart")) {
  const spec = JSON.parse(element.firstElementChild.textContent);
  for (const [name, table] of Object.entries(spec.datasets)) {
    const columns = Object.entries(table);
    spec.datasets[name] = (columns[0]?.[1] ?? []).map((_, row) =>
      Object.fromEntries(columns.map(([key, values]) => [key, values[row]])));
  }
  vegaEmbed(element, spec, {actions: false, renderer: "svg"});
}

const collator = new Intl.Collator("en", {numeric: true});
for (const heading of document.querySelectorAll(".sortable th")) {
  const numeric = heading.matches(".n");
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  button.addEventListener("click", () => {
    const down = heading.ariaSort ? heading.ariaSort === "ascending" : numeric;
    for (const other of heading.parentNode.cells) other.ariaSort = null;
    heading.ariaSort = down ? "descending" : "ascending";
    const text = row => row.cells[heading.cellIndex].textContent.trim();
    const number = row => parseFloat(text(row).replaceAll(",", ""));
    const order = (a, b) => numeric ? number(a) - number(b) : collator.compare(text(a), text(b));
    const body = heading.closest("table").tBodies[0];
    // Empty cells go last either way.
    body.append(...[...body.rows].sort((a, b) => !text(a) - !text(b) || (down ? -1 : 1) * order(a, b)));
  });
}
