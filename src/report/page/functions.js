// The table of functions.

const COLUMNS = { name: "Function", own: "Self", total: "Total", contexts: "Contexts" };
const WHY_NO_LINES = {
  unnumbered: "its instructions have no line",
  no_code: "no instruction of its own ran",
  no_hot_code: "no hot instruction of its own",
};

function sourceLine({ file, line, share }) {
  const place = element("span", { title: `${file}:${line}` }, `${baseName(file)}:${line}`);
  return element("span", { className: "line" }, place, " ", element("small", {}, `${Math.round(100 * share)}%`));
}

/** The hottest lines of a function, or why it has none. */
const hottestLines = ({ lines }) => lines.hottest?.map(sourceLine) ?? element("small", {}, WHY_NO_LINES[lines]);

/** Returns the panel and its controls. */
function functionTable(functions, digest, onSelect) {
  const whole = digest.flame.total;
  const hasLines = functions.some((fn) => fn.lines);
  const cellsOf = ({ fn }) => [
    barCell(fn.own, whole),
    barCell(fn.total, whole),
    numberCell(thousands(fn.contexts)),
    hasLines && element("td", { className: "lines" }, hottestLines(fn)),
  ];
  const headings = {};
  for (const [key, label] of Object.entries(COLUMNS)) {
    const sort = element("button", { onclick: () => sortBy(key) }, label);
    headings[key] = element("th", { className: key === "name" ? "" : "number" }, sort);
  }
  const linesHeading = hasLines && element("th", { className: "lines" }, "Hottest lines");
  const list = functionList([...Object.values(headings), linesHeading], cellsOf, onSelect);
  const noMatch = element("p", { className: "note", hidden: true }, "No function matches.");
  let sorted = functions;
  let matches = null;

  function fill() {
    list.setItems(sorted.filter((fn) => !matches || matches.has(fn)).map((fn) => ({ fn })));
    noMatch.hidden = matches?.size !== 0;
  }

  function sortBy(key) {
    const [usual, reversed] = key === "name" ? ["ascending", "descending"] : ["descending", "ascending"];
    const order = headings[key].ariaSort === usual ? reversed : usual;
    for (const [other, heading] of Object.entries(headings)) heading.ariaSort = other === key ? order : null;
    const { compare } = new Intl.Collator("en");
    const ascending = (a, b) => (key === "name" ? compare(a.name, b.name) : a[key] - b[key]);
    sorted = functions.toSorted(order === "ascending" ? ascending : (a, b) => ascending(b, a));
    fill();
  }

  sortBy("own");
  const { omitted, greatest_omitted } = digest.functions;
  const omission =
    omitted &&
    `The page has room for ${thousands(functions.length)} of the ${thousands(functions.length + omitted)} functions. ` +
      `None of the other ${thousands(omitted)} has a total above ${smallShare(greatest_omitted, whole)}; ` +
      "“profgen show” finds them.";
  return {
    node: panel("functions", "Functions", list.nodes, noMatch, note(omission, digest.lines_note)),
    markSelected: list.markSelected,
    markMatches(newMatches) {
      matches = newMatches;
      fill();
    },
  };
}

