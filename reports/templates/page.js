// What every page does: draw its charts, and make its tables sortable and fit the screen.

// Return the address of a node's, job's or user's page, for the site whose reports are at `root`.
function pageOf(kind, name, root = document.body.dataset.root) {
  return `${root}${kind}.html?name=${encodeURIComponent(name)}`;
}

// Return a table's rows, or those for which `wanted` is true of the row's number. To save space,
// tables are stored by column.
function rowsOf(table, wanted = () => true) {
  const columns = Object.entries(table);
  const numbers = [...(columns[0]?.[1] ?? []).keys()].filter(wanted);
  return numbers.map(n => Object.fromEntries(columns.map(([name, values]) => [name, values[n]])));
}

function drawChart(element, spec) {
  const link = spec.usermeta?.link;
  if (link) for (const row of spec.datasets.rows) row.href = pageOf(link.kind, row[link.column]);
  // Vega does not wrap a title that is wider than its chart.
  if (spec.title?.length && element.clientWidth < 9 * spec.title.length) spec.title = spec.title.match(/\S.{0,34}(?= |$)|\S+/g);
  const theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  return vegaEmbed(element, spec, {actions: false, renderer: "svg", tooltip: {theme}});
}

// Sort a table when a heading is clicked. Numbers start in descending order, and text ascending.
function makeSortable(heading) {
  const collator = new Intl.Collator("en", {numeric: true});
  const numeric = heading.matches(".n");
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  button.addEventListener("click", () => {
    const descending = heading.ariaSort ? heading.ariaSort === "ascending" : numeric;
    for (const other of heading.parentNode.cells) other.ariaSort = null;
    heading.ariaSort = descending ? "descending" : "ascending";
    const text = row => row.cells[heading.cellIndex].textContent.trim();
    const number = row => parseFloat(text(row).replaceAll(",", ""));
    const order = (a, b) => numeric ? number(a) - number(b) : collator.compare(text(a), text(b));
    const body = heading.closest("table").tBodies[0];
    // Empty cells go last in both directions.
    body.append(...[...body.rows].sort((a, b) => !text(a) - !text(b) || (descending ? -1 : 1) * order(a, b)));
  });
}

function hideIfEmpty(heading) {
  const cells = [...heading.closest("table").tBodies[0]?.rows ?? []].map(row => row.cells[heading.cellIndex]);
  if (cells.length && cells.every(cell => cell && !cell.textContent.trim())) for (const cell of [heading, ...cells]) cell.hidden = true;
}

// Narrow a table that is wider than the page. If that is not enough, show each row as a card, with
// the headings as labels.
function fitTables() {
  for (const table of document.querySelectorAll(".scroll > table")) {
    const fits = () => table.offsetWidth <= table.parentNode.clientWidth + 1;
    table.classList.remove("tight", "cards");
    table.classList.toggle("tight", !fits());
    if (fits()) continue;
    const headings = [...table.tHead.rows[0].cells].map(cell => cell.textContent.trim());
    for (const cell of table.querySelectorAll("td")) {
      cell.dataset.label = headings[cell.cellIndex];
      cell.classList.toggle("blank", !cell.textContent.trim());
    }
    table.classList.replace("tight", "cards");
  }
}

for (const element of document.querySelectorAll(".chart")) {
  const spec = JSON.parse(element.firstElementChild.textContent);
  for (const [name, table] of Object.entries(spec.datasets)) spec.datasets[name] = rowsOf(table);
  drawChart(element, spec);
}
document.querySelectorAll("thead th").forEach(hideIfEmpty);
document.querySelectorAll(".sortable th").forEach(makeSortable);
fitTables();
addEventListener("resize", fitTables);
// Paper has no folds.
addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open])");
  for (const fold of closed) fold.open = true;
  addEventListener("afterprint", () => closed.forEach(fold => fold.open = false), {once: true});
});
