// Show one node, GPU, job or user. reports/lookup/layout.py explains the layout that this follows.
const page = JSON.parse(document.getElementById("lookup").textContent);
const known = value => value !== null && value !== undefined;
// Functions that draw the charts, once their elements are on the page and so have a width.
const drawings = [];

function number(value, spec) {
  const [, plus, comma, digits, percent] = spec.match(/(\+?)(,?)\.(\d)(%?)/);
  return value.toLocaleString("en", {
    style: percent ? "percent" : "decimal", useGrouping: !!comma, signDisplay: plus ? "always" : "negative",
    minimumFractionDigits: +digits, maximumFractionDigits: +digits, roundingMode: "halfEven",
  }).replace(/^-(?=[0.]+$)/, "+");
}

function duration(seconds) {
  const minutes = Math.floor((seconds + 30) / 60);
  const parts = [[Math.floor(minutes / 60), "h"], [minutes % 60, "min"]].filter(([n]) => n);
  return seconds < 60 ? `${Math.trunc(seconds)} s` : parts.map(part => part.join(" ")).join(" ");
}

// A page that carries its own data stands alone, and so has no links.
const link = kind => name => page.file ? name : make("a", {href: pageOf(kind, name)}, name);
const nodeLinks = names => names.map((name, n) => [n ? ", " : "", link("node")(name)]);
const STYLES = {
  if: () => "",
  node: link("node"),
  gpu: link("gpu"),
  rack: link("rack"),
  job: link("job"),
  user: link("user"),
  nodes: names => [
    nodeLinks(names.slice(0, 10)),
    names.length > 10 ? [" ", make("details", {className: "inline"}, make("summary", {}, `and ${number(names.length - 10, ",.0f")} more`), nodeLinks(names.slice(10)))] : "",
  ],
  report: folder => make("a", {href: `${folder}/index.html`}, "the event's report"),
  time: ms => new Date(ms).toISOString().slice(0, 16).replace("T", " "),
  duration,
  money: value => `${number(value, ",.2f")} ${page.currency}`.trim(),
  amount: value => Math.abs(value) < 100 ? value.toLocaleString("en", {maximumSignificantDigits: 3, roundingMode: "halfEven"}) : number(value, ",.0f"),
  words: text => text.replaceAll("_", " "),
  code: text => text.split("`").map((piece, n) => n % 2 ? make("code", {}, piece) : piece),
  "": String,
};

// Fill in the sentences whose fields are all known. Each becomes a list of text and elements.
function fill(sentences, row) {
  const format = (value, style) => STYLES[style] ? STYLES[style](value) : number(value, style);
  return sentences
    .filter(pieces => pieces.every(([, field, style]) => !field || (style === "if" ? row[field] : known(row[field]))))
    .map(pieces => pieces.map(([text, field, style]) => [text, field ? format(row[field], style) : ""]));
}

const joined = (sentences, separator) => sentences.map((sentence, n) => [n ? separator : "", sentence]);
const asText = children => make("span", {}, children).textContent;

// Save every row of a table as CSV. An apostrophe keeps a spreadsheet from running text.
function saveCsv(name, columns, rows) {
  const cell = (value, style) => {
    if (!known(value) || (typeof value === "number" && style !== "time")) return value ?? "";
    const text = style === "time" ? STYLES.time(value) : String(value);
    return `"${text.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  };
  const fields = columns.map(([, [[, field, style]]]) => [field, style]);
  const lines = [fields.map(([field]) => field), ...rows.map(row => fields.map(([field, style]) => cell(row[field], style)))];
  const href = URL.createObjectURL(new Blob(lines.map(line => line.join(",") + "\n"), {type: "text/csv"}));
  make("a", {href, download: `${name}.csv`}).click();
}

function showTable(table, rows) {
  const title = table.title ? make("h3", {}, table.title) : [];
  if (!rows.length) return table.empty ? [title, make("p", {}, table.empty)] : [];
  const by = table.newest_first;
  if (by) rows = rows.toSorted((a, b) => (a[by] > b[by]) - (a[by] < b[by])).reverse();
  const columns = Object.entries(table.columns).filter(([, [[, field]]]) => rows.some(row => known(row[field])));
  const classes = columns.map(([, [[, field, style]]]) => {
    const example = rows.find(row => known(row[field]))[field];
    return typeof example === "number" ? (style === "time" ? "" : "n") : rows.some(row => row[field]?.length > 24) ? "long" : "";
  });
  const line = row => make("tr", {}, columns.map(([, sentence], n) => make("td", {className: classes[n]}, fill([sentence], row))));
  const head = make("thead", {}, make("tr", {}, columns.map(([heading], n) => make("th", {className: classes[n]}, heading))));
  const body = make("tbody", {}), footer = make("p", {className: "quiet"});
  const showFirst = count => {
    body.append(...rows.slice(body.rows.length, count).map(line));
    const more = Math.min(rows.length - count, 1000);
    footer.replaceChildren(make("span", {},
      more > 0 ? [`These are ${number(count, ",.0f")} of ${number(rows.length, ",.0f")} rows. `, make("button", {onclick: () => showFirst(count + more)}, `Show ${number(more, ",.0f")} more`), " "] : "",
      rows.length > table.most ? make("button", {onclick: () => saveCsv(table.name, columns, rows)}, "Save every row as CSV") : ""));
    fitTables();
  };
  showFirst(table.most);
  return [title, make("div", {className: "scroll"}, make("table", {}, head, body)), footer];
}

// Add a null in each gap of over three usual steps, so that no line is drawn across it.
function breakAtGaps(points) {
  points.sort((a, b) => a.time - b.time);
  const gaps = points.slice(1).map((point, n) => point.time - points[n].time);
  const usual = gaps.toSorted((a, b) => a - b)[gaps.length >> 1];
  return points.flatMap((point, n) => gaps[n] > 3 * usual ? [point, {...point, time: point.time + usual, value: null}] : point);
}

// Return the tables that a chart's specification expects. reports/charts.py names their columns.
function chartData(chart, facts, tables) {
  const series = Object.entries(chart.series), [[label, column]] = series;
  const rows = (tables[chart.table] ?? []).filter(row => known(row[chart.x]));
  const having = name => rows.filter(row => known(row[name]));
  if (chart.shape === "bars") return {rows: rows.map(row => ({period: row[chart.x], series: row[label], value: row[column]}))};
  if (chart.shape === "scatter") return {
    rows: having(column).map(row => ({x: row[chart.x], y: row[column], series: label})),
    peers: (tables.peers ?? []).filter(row => row.sensor === column).map(row => ({...row, series: chart.peers_label})),
    rules: known(facts[chart.limit]) ? [{label: "limit", at: facts[chart.limit]}] : [],
  };
  return {
    rows: series.flatMap(([series, name]) => breakAtGaps(having(name).map(row => ({time: +new Date(row[chart.x]), series, value: row[name]})))),
    rules: tables[chart.marks] ?? [],
  };
}

function showChart(chart, facts, tables) {
  const datasets = chartData(chart, facts, tables), spec = structuredClone(chart.spec);
  if (!datasets.rows.some(row => row.value || row.y)) return [];
  // Leave out the layers and the legend's entries that have no data, and the dots of long lines.
  const names = new Set(Object.values(datasets).flat().map(row => row.series));
  if (spec.layer) spec.layer = spec.layer.filter(layer => datasets[layer.data.name].length);
  for (const layer of spec.layer ?? [spec]) {
    const scale = layer.encoding.color?.scale;
    for (const part of scale ? ["range", "domain"] : []) scale[part] = scale[part].filter((_, n) => names.has(scale.domain[n]));
    if (layer.mark.point && datasets.rows.length > 200) delete layer.mark.point;
  }
  const element = make("div", {className: "chart"});
  drawings.push(() => drawChart(element, {...spec, datasets}));
  return element;
}

function showToCopy(sentences, facts) {
  const text = asText(joined(fill(sentences, facts), "\n")), box = make("pre", {className: "copy"}, text);
  const copy = event => {
    // The newer clipboard interface is missing on pages that are served over plain HTTP.
    getSelection().selectAllChildren(box);
    event.target.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  };
  return text ? [box, make("p", {}, make("button", {onclick: copy}, "Copy"))] : [];
}

function showSection(section, facts, tables) {
  const lines = Object.entries(section.lines).map(([label, sentences]) => [label, fill(sentences, facts)]).filter(([, filled]) => filled.length);
  const charts = section.charts.flatMap(chart => showChart(chart, facts, tables));
  const body = [
    lines.length ? make("dl", {}, lines.map(([label, filled]) => [make("dt", {}, label), make("dd", {}, joined(filled, " "))])) : [],
    charts.length ? make("div", {className: "columns"}, charts) : [],
    section.tables.map(table => showTable(table, tables[table.name] ?? [])),
    showToCopy(section.to_copy, facts),
  ].flat(Infinity);
  const basis = make("span", {className: "basis"}, section.basis && page.simulated ? "simulated" : section.basis);
  return body.length ? make("section", {}, make("h2", {}, section.title, " ", basis), body, make("p", {className: "quiet"}, section.note)) : [];
}

// Return the alerts about a node that `watch` has left, unless it has stopped for over an hour.
function showAlerts(node) {
  const rows = Date.now() - window.alerts?.written < 3600e3 ? window.alerts.rows : [];
  return rows.filter(row => row.nodes.includes(node))
    .map(row => make("p", {className: "notice"}, make("a", {href: "now.html"}, "Alert now"), ` (${STYLES.words(row.kind)}). `, STYLES.code(row.summary)));
}

// Load the other files of one row of facts, and return the elements that show it.
async function showStory(facts, file) {
  const {keys, peaks, title, badges, sections} = page.layout, tables = {};
  for (const loaded of [file, ...await Promise.all((facts.files ?? []).map(name => load("", name)))]) {
    for (const [name, table] of Object.entries(loaded)) {
      const own = rowsOf(table, n => keys.every(key => !table[key] || table[key][n] === facts[key]));
      tables[name] = (tables[name] ?? []).concat(own);
    }
  }
  for (const [prefix, column] of Object.entries(peaks)) {
    const rows = (tables.readings ?? []).filter(row => known(row[column]));
    const peak = rows.reduce((best, row) => row[column] > best[column] ? row : best, rows[0]);
    for (const [name, value] of Object.entries(peak ?? {})) facts[prefix + name] = value;
  }
  const badge = word => [" ", make("span", {className: `badge ${word.replace(/\W/g, "")}`}, STYLES.words(word))];
  const heading = make("h1", {}, joined(fill(title, facts), " "), fill(badges, facts).map(asText).map(badge));
  return make("article", {}, heading, showAlerts(facts.node), sections.map(section => showSection(section, facts, tables)));
}

// Return the stories of a name, from the data files that hold its facts.
async function storiesIn(paths, name) {
  const stories = [];
  for (const path of new Set(paths)) {
    const file = await load("", path), key = file.facts?.[page.layout.keys[0]];
    for (const facts of rowsOf(file.facts ?? {}, n => key[n] === name)) stories.unshift(await showStory(facts, file));
  }
  return stories;
}

// `hinted` has the files in which a search found the name. In a bookmark, they may be out of date.
async function lookUp(wanted, hinted) {
  if (page.file) return [await showStory(rowsOf(page.file.facts)[0], page.file)];
  if (!wanted) return [make("p", {}, "Type a node's or a user's name, or a job's ID, into the search box.")];
  if (!page.layout) return search(page.sites, wanted);
  let name = wanted, stories = await storiesIn(hinted.filter(path => /^\w[\w/-]*\.js$/.test(path)), name).catch(() => []);
  if (!stories.length) {
    const names = await loadNames("", page.kind), found = matching(names, wanted);
    if (!found.length) return search(page.sites, wanted);
    name = names.name[found[0]];
    stories = await storiesIn(found.map(n => names.file[n]), name);
  }
  document.title = `${name} · ${document.title}`;
  return stories;
}

(async () => {
  const main = document.querySelector("main"), query = new URLSearchParams(location.search);
  const failure = error => [make("p", {className: "notice"}, error.message)];
  main.replaceChildren(...await lookUp(query.get("name"), query.getAll("file")).catch(failure));
  fitTables();
  await Promise.all(drawings.map(draw => draw()));
  main.ariaBusy = "false";
})();
