// The table of hot functions.

const COLUMNS = { name: "Function", own: "Self", total: "Total", contexts: "Contexts" };

function sourceLine({ file, line, share }) {
  const place = element("span", { title: `${file}:${line}` }, `${baseName(file)}:${line}`);
  return element("span", { className: "line" }, place, " ", element("small", {}, `${Math.round(100 * share)}%`));
}

/** Returns the panel, and a function that keeps the rows whose names pass a test. */
function functionTable({ functions, flame, lines_note }) {
  const rows = functions.rows.map((row) => {
    const node = element(
      "tr",
      {},
      textCell(row.name),
      barCell(row.own, flame.total),
      barCell(row.total, flame.total),
      numberCell(thousands(row.contexts)),
      element("td", { className: "text" }, row.lines.map(sourceLine)),
    );
    return { ...row, node };
  });
  const body = element("tbody", {});
  const headings = {};

  function sortBy(key) {
    const [usual, reversed] = key === "name" ? ["ascending", "descending"] : ["descending", "ascending"];
    const order = headings[key].ariaSort === usual ? reversed : usual;
    for (const [other, heading] of Object.entries(headings)) heading.ariaSort = other === key ? order : null;
    const ascending = (a, b) => (key === "name" ? a.name.localeCompare(b.name, "en") : a[key] - b[key]);
    rows.sort(order === "ascending" ? ascending : (a, b) => ascending(b, a));
    body.replaceChildren(...rows.map((row) => row.node));
  }

  function filter(test) {
    for (const row of rows) row.node.hidden = Boolean(test) && !test(row.name);
  }

  for (const [key, label] of Object.entries(COLUMNS)) {
    const button = element("button", { onclick: () => sortBy(key) }, label);
    headings[key] = element("th", { className: key === "name" ? "" : "number" }, button);
  }
  sortBy("own");
  const head = element("thead", {}, element("tr", {}, Object.values(headings), element("th", {}, "Hottest lines")));
  const scroll = element("div", { className: "scroll" }, element("table", {}, head, body));
  const omission = functions.omitted && `${thousands(functions.omitted)} functions with less self count are left out.`;
  return [panel("functions", "Hot functions", scroll, note(omission, lines_note)), filter];
}

