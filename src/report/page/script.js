// Puts the page together, one binary at a time.

const { account, sections } = JSON.parse(document.getElementById("data").textContent);
/** Other files that the table of places names; the rest are summed. */
const NAMED_FILES = 5;

function figures({ samples, density, functions, contexts }) {
  const figure = (label, value, detail) =>
    element("div", {}, element("dt", {}, label), element("dd", {}, value, detail && element("small", {}, detail)));
  return element(
    "dl",
    { id: "figures" },
    samples.read && figure("Samples used", percent(samples.used, samples.read), `of ${thousands(samples.read)}`),
    density !== null && [figure("Density", density.toFixed(1)), figure("Functions", thousands(functions))],
    figure("Contexts", thousands(contexts)),
    figure("Time", `${account.seconds.toFixed(2)} s`),
    figure("Peak RSS", mebibytes(account.peak_rss_bytes)),
  );
}

function warnings(profile) {
  const warning = ({ kind, message, fix }) =>
    element("div", { className: "warning" }, element("b", {}, kind), message, element("p", {}, `Fix: ${fix}`));
  return element("div", { id: "warnings" }, profile.warnings.map(warning));
}

function hotCode(profile, digest) {
  if (!digest) return [note("Unsymbolized counters name no functions, so there is no flame graph and no table.")];
  if (!digest.flame.total) return [note("The profile has no counts.")];
  const search = element("input", { type: "search", placeholder: "Search functions", ariaLabel: "Search functions" });
  const title = profile.context_sensitive ? "Calling contexts" : "Functions and their inlinees";
  const [graph, mark] = flameGraph(digest.flame, title, search);
  const [functions, filter] = functionTable(digest);
  search.oninput = () => {
    const wanted = search.value.toLowerCase();
    const test = wanted ? (name) => name.toLowerCase().includes(wanted) : null;
    mark(test);
    filter(test);
  };
  return [graph, functions];
}

function sampleAccount({ samples, binary, other_files }, causes) {
  if (!samples.read) return panel("samples", "Samples", note("No trace was read: the input was already counted."));
  const row = ([count, label, title]) => [textCell(label, title), numberCell(thousands(count)), barCell(count, samples.read)];
  const fates = [[samples.used, "used"], ...causes.map(([count, cause]) => [count, `dropped: ${cause}`])];
  const files = [{ path: binary, samples: samples.in_binary }, ...other_files.slice(0, NAMED_FILES)];
  const places = files.map(({ path, samples }) => [samples, baseName(path), path]);
  const rest = places.reduce((left, [count]) => left - count, samples.read);
  if (rest > 0) places.push([rest, "elsewhere"]);
  const tables = Object.entries({ Fate: fates, "Taken in": places });
  return panel("samples", "Samples", tables.map(([title, rows]) => table([title, "Samples", "Share"], rows.map(row))));
}

function stageCosts() {
  const row = ({ name, seconds, rss_bytes, peak_rss_bytes }) => [
    textCell(name),
    barCell(seconds, account.seconds, `${seconds.toFixed(3)} s`),
    numberCell(mebibytes(rss_bytes)),
    numberCell(mebibytes(peak_rss_bytes)),
  ];
  return panel("stages", "Stages", table(["Stage", "Time", "RSS after", "Peak so far"], account.stages.map(row)));
}

function header(index) {
  const profile = account.profiles[index];
  const count = profile.warnings.length;
  const verdict = count === 1 ? "1 warning" : `${count || "No"} warnings`;
  const tab = ({ binary }, other) =>
    element("button", { title: binary, disabled: other === index, onclick: () => show(other) }, baseName(binary));
  return element(
    "header",
    {},
    element("h1", { title: profile.binary }, baseName(profile.binary)),
    element("span", { id: "verdict", className: count ? "poor" : "good" }, verdict),
    sections.length > 1 && element("nav", {}, account.profiles.map(tab)),
    note(`${sections[index].mode} · ${profile.binary} → ${profile.output} · profgen ${account.profgen_version}`),
  );
}

function show(index) {
  const profile = account.profiles[index];
  const { causes, digest } = sections[index];
  document.title = `${baseName(profile.binary)} · profgen report`;
  document.body.replaceChildren(
    header(index),
    figures(profile),
    warnings(profile),
    ...hotCode(profile, digest),
    element("div", { className: "columns" }, sampleAccount(profile, causes), stageCosts()),
  );
}

show(0);
