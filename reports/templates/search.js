// Load the data files, and find a name in them. reports/lookup/data_files.py describes the files.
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
  const positions = (values, value) => {
    const found = [];
    for (let n = values.indexOf(value); n >= 0; n = values.indexOf(value, n + 1)) found.push(n);
    return found.length ? found : null;
  };
  return positions(names.name, wanted) ?? positions(names.raw_id ?? [], wanted)
    ?? positions(names.name.map(name => name.toLowerCase()), wanted.toLowerCase()) ?? [];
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
  const lists = [], exact = [];
  for (const kind of ["node", "gpu", "rack", "user", "job"]) {
    // The list of jobs is by far the longest, and a name that was found is rarely a job's too.
    // A GPU's name holds its node's, so GPUs are searched only for a name with a colon, or a UUID.
    if (kind === "gpu" && !/:|^gpu[-_]|^[0-9a-f-]{12,}$/i.test(wanted)) continue;
    if (kind === "job" && exact.length && !/^\d/.test(wanted)) break;
    for (const [cluster, root] of Object.entries(sites)) {
      const names = await loadNames(root, kind), found = matching(names, wanted);
      const item = name => ({href: pageOf(kind, name, root), name, about: ` (${kind}${cluster && " on " + cluster})`});
      lists.push([names, item]);
      for (const name of new Set(found.map(n => names.name[n]))) {
        // Naming the files saves the next page from loading the list again.
        const files = [...new Set(found.map(n => `&file=${names.file[n]}`))].join("");
        exact.push({...item(name), href: item(name).href + files});
      }
    }
  }
  if (exact.length === 1) location.replace(exact[0].href);
  const missed = exact.length ? [] : lists.map(([names, item]) => [nearMisses(names.name, wanted), item]);
  const close = missed.flatMap(([names, item]) => names.slice(0, MAX_SUGGESTIONS).map(item));
  const closeCount = missed.reduce((count, [names]) => count + names.length, 0);
  const items = exact.length ? exact : close;
  const lead = exact.length ? "These have that name:"
    : !close.length ? "These pages have no node, rack, job or user with that name, or one like it."
    : `These pages have nothing with that name. Did you mean one of these${closeCount > close.length ? ` (${close.length} of ${closeCount.toLocaleString("en")})` : ""}?`;
  return [
    make("h1", {}, `Search for ${wanted}`),
    make("p", {}, lead),
    make("ul", {className: "items"}, items.map(({href, name, about}) => make("li", {}, make("a", {href}, name), about))),
  ];
}
