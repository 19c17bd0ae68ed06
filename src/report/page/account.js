// The figures of the run, its warnings, and where its samples and its time went.

/** Other files that the table of places names; the rest are summed. */
const NAMED_FILES = 5;

function figures(run, { account, digest }) {
  const figure = (label, value, detail) =>
    element("div", {}, element("dt", {}, label), element("dd", {}, value, detail && element("small", {}, detail)));
  const list = element("dl", { id: "figures" });
  if (account?.samples.read) {
    const { used, read } = account.samples;
    list.append(figure("Samples used", percent(used, read), `of ${thousands(read)}`));
  }
  if (digest) {
    const { rows, omitted } = digest.functions;
    list.append(figure("Functions", thousands(rows.length + omitted), "with counts, inlined or not"));
  }
  if (!account) {
    list.append(figure("Total", thousands(digest.flame.total), "counts, of which all shares are"));
    return list;
  }
  if (digest) {
    list.append(figure("Written", thousands(account.contexts), `contexts, in ${thousands(account.functions)} top-level functions`));
    list.append(figure("Density", account.density.toFixed(1)));
  } else {
    list.append(figure("Written", thousands(account.contexts), "contexts"));
  }
  list.append(figure("Time", `${run.seconds.toFixed(2)} s`), figure("Peak RSS", mebibytes(run.peak_rss_bytes)));
  return list;
}

function warningList(warnings) {
  const warning = ({ kind, message, fix }) =>
    element("div", { className: "warning" }, element("b", {}, kind), message, element("p", {}, `Fix: ${fix}`));
  return element("div", { id: "warnings" }, warnings.map(warning));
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

function stageCosts(run) {
  const row = ({ name, seconds, rss_bytes, peak_rss_bytes }) => [
    textCell(name),
    barCell(seconds, run.seconds, `${seconds.toFixed(3)} s`),
    numberCell(mebibytes(rss_bytes)),
    numberCell(mebibytes(peak_rss_bytes)),
  ];
  return panel("stages", "Stages", table(["Stage", "Time", "RSS after", "Peak so far"], run.stages.map(row)));
}

