// Load the data files, and find a name in them. reports/lookup/data_files.py describes the files.
const KINDS = ["node", "job", "user"];
const MAX_SUGGESTIONS = 20;

// Make an element. Strings among the children become text, never markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(Infinity)) element.append(child);
  return element;
}

// Return the tables of a data file, by name.
async function load(root, file) {
  const script = make("script", {src: `${root}data/${file}`});
  await new Promise((loaded, failed) => {
    script.onload = loaded;
    script.onerror = () => failed(new Error(`The file ${script.src} is missing. Keep the folder reports/ together, or run "coldaisle report".`));
    document.head.append(script);
  });
  const text = atob(script.packed), bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  script.remove();
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

async function loadNames(root, kind) {
  return (await load(root, `names/${kind}/0.js`)).names ?? {name: [], file: []};
}

// Return the numbers of the rows for a name, or else for a task's plain number, or else for the
// name in other case.
function matching(names, wanted) {
  const lower = wanted.toLowerCase();
  for (const test of [n => names.name[n] === wanted, n => names.raw_id?.[n] === wanted, n => names.name[n].toLowerCase() === lower]) {
    const found = [];
    for (let n = 0; n < names.name.length; n++) if (test(n)) found.push(n);
    if (found.length) return found;
  }
  return [];
}

// Return how many letters differ between two names, after their common beginning and end.
function difference(a, b) {
  const shorter = Math.min(a.length, b.length);
  let head = 0, tail = 0;
  while (head < shorter && a[head] === b[head]) head++;
  while (head + tail < shorter && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  return Math.max(a.length, b.length) - head - tail;
}

// Return the names that hold the wanted text, or else those that differ in a letter or two.
function nearMisses(names, wanted) {
  const plain = name => name.toLowerCase().replace(/[-_. ]/g, "");
  const text = plain(wanted), most = Math.min(2, text.length / 2);
  const holding = names.filter(name => plain(name).includes(text));
  const close = holding.length ? holding : names.filter(name => difference(plain(name), text) <= most);
  const ranked = [...new Set(close)].map(name => [difference(plain(name), text), name]);
  return ranked.sort((a, b) => a[0] - b[0]).map(([, name]) => name);
}

// Open the only page with the wanted name, or else return a list of matches or of suggestions.
async function search(sites, typed) {
  const wanted = typed.trim();
  const exact = [], close = [];
  let closeCount = 0;
  for (const [cluster, root] of Object.entries(sites)) {
    for (const kind of KINDS) {
      const names = await loadNames(root, kind);
      const item = name => ({href: pageOf(kind, name, root), name, about: ` (${kind}${cluster && " on " + cluster})`});
      exact.push(...[...new Set(matching(names, wanted).map(n => names.name[n]))].map(item));
      if (exact.length) continue;
      const missed = nearMisses(names.name, wanted);
      close.push(...missed.slice(0, MAX_SUGGESTIONS).map(item));
      closeCount += missed.length;
    }
  }
  if (exact.length === 1) location.replace(exact[0].href);
  const items = exact.length ? exact : close;
  const lead = exact.length ? "These have that name:"
    : !close.length ? "These pages have no node, job or user with that name, or one like it."
    : `These pages have nothing with that name. Did you mean one of these${closeCount > close.length ? ` (${close.length} of ${closeCount.toLocaleString("en")})` : ""}?`;
  return [
    make("h1", {}, `Search for ${wanted}`),
    make("p", {}, lead),
    make("ul", {className: "items"}, items.map(({href, name, about}) => make("li", {}, make("a", {href}, name), about))),
  ];
}
