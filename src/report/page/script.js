// Puts the page together, one profile at a time.

const { profgen_version, run, sections } = JSON.parse(document.getElementById("data").textContent);
/** It outlives a change of tabs. */
const search = element("input", { type: "search", placeholder: "Search functions", ariaLabel: "Search functions" });

/** The graph, the table and the selection, which follow each other and the search. */
function hotCode(digest) {
  if (!digest) return [note("Unsymbolized counters name no functions, so there is no flame graph and no table.")];
  if (!digest.flame.total) return [note("The profile has no counts.")];
  const { functions, root } = unpack(digest);
  const matched = element("output", {});
  const graph = flameGraph(root, digest.flame, [matched, search], select);
  const table = functionTable(functions, digest, select);
  const selection = selectionPanel(root, { onSelect: select, onZoom: graph.zoomTo, onClose: close });
  /** What had the focus when a function was last selected from outside the panel. */
  let origin = null;

  function select(fn) {
    const isOutside = !selection.node.contains(document.activeElement);
    if (isOutside) origin = document.activeElement;
    selection.show(fn);
    graph.markSelected(fn);
    table.markSelected(fn);
    // The panel may have opened over the row.
    if (isOutside && table.node.contains(origin)) origin.scrollIntoView({ block: "nearest" });
  }

  function close() {
    select(null);
    if (table.node.contains(origin)) origin.focus();
    else graph.focus();
  }

  search.oninput = () => {
    const wanted = search.value.trim().toLowerCase();
    const matches = wanted ? new Set(functions.filter((fn) => fn.lowerName.includes(wanted))) : null;
    matched.value = matches ? `${matchedShare(root, matches, !digest.flame.widest_omitted)} matched` : "";
    graph.markMatches(matches);
    table.markMatches(matches);
  };
  if (search.value) search.oninput();
  return [graph.node, table.node, selection.node];
}

function header(index) {
  const { subject, kind, warnings, account } = sections[index];
  const verdict = warnings.length ? counted(warnings.length, "warning") : "No warnings";
  function tab({ subject }, other) {
    const onclick = () => {
      show(other);
      document.querySelectorAll("nav button")[other].focus();
    };
    return element("button", { title: subject, ariaPressed: String(other === index), onclick }, baseName(subject));
  }
  return element(
    "header",
    {},
    element("h1", { title: subject }, baseName(subject)),
    element("span", { id: "verdict", className: warnings.length ? "poor" : "good" }, verdict),
    sections.length > 1 && element("nav", {}, sections.map(tab)),
    note(`${kind} · ${subject}`, account && `→ ${account.output}`, `· profgen ${profgen_version}`),
  );
}

function show(index) {
  const section = sections[index];
  const { subject, warnings, account, causes, digest } = section;
  document.title = `${baseName(subject)} · profgen report`;
  document.body.replaceChildren(header(index), figures(run, section), warningList(warnings), ...hotCode(digest));
  if (run) document.body.append(element("div", { className: "columns" }, sampleAccount(account, causes), stageCosts(run)));
}

show(0);
