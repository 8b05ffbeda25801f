// Draw the maps of now.html: a column for each rack, with a link for each node.
for (const element of document.querySelectorAll(".racks")) {
  const racks = new Map();
  for (const {node, rack, value, shade, alerted} of rowsOf(JSON.parse(element.firstElementChild.textContent))) {
    const title = value === null ? node : `${node}: ${value > 0 ? "+" : ""}${value.toFixed(1)} °C`;
    const cell = Object.assign(document.createElement("a"), {href: pageOf("node", node), title, className: `shade${shade}`, textContent: alerted ? "◆" : ""});
    if (!racks.has(rack)) racks.set(rack, Object.assign(document.createElement("div"), {className: rack ? "rack" : "unplaced"}));
    racks.get(rack).append(cell);
  }
  for (const name of [...racks.keys()].sort(new Intl.Collator("en", {numeric: true}).compare)) {
    racks.get(name).append(name);
    element.append(racks.get(name));
  }
}
document.getElementById("stale").hidden = Date.now() < document.getElementById("stale").dataset.after;
// The page reloads by itself, and must then be where the reader left it.
const folds = [...document.querySelectorAll("details")], foldName = fold => fold.id || fold.parentNode.querySelector("a")?.textContent;
const place = JSON.parse(sessionStorage.getItem(location.pathname));
if (place && performance.getEntriesByType("navigation")[0]?.type === "reload") {
  for (const fold of folds) fold.open = place.open.includes(foldName(fold));
  scrollTo(0, place.top);
}
addEventListener("pagehide", () => sessionStorage.setItem(location.pathname, JSON.stringify({top: scrollY, open: folds.filter(fold => fold.open).map(foldName)})));
setTimeout(() => location.reload(), 1000 * document.getElementById("stale").dataset.reload);
