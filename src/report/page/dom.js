// Building blocks. Every string becomes a text node or a property, so no symbol or path is ever parsed as markup.

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

const thousands = (count) => count.toLocaleString("en-US");
const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;
const mebibytes = (bytes) => (bytes === null ? "–" : `${(bytes / 2 ** 20).toFixed(1)} MiB`);
const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

const note = (...text) => element("p", { className: "note" }, text.filter(Boolean).join(" "));
const panel = (id, title, ...content) => element("section", { id }, element("h2", {}, title), ...content);
const numberCell = (text) => element("td", { className: "number" }, text);
const textCell = (text, title = text) => element("td", { className: "text", title }, text);

/** A cell whose background shows a share. */
function barCell(part, whole, text = percent(part, whole)) {
  const cell = element("td", { className: "number bar", title: thousands(part) }, text);
  cell.style.setProperty("--share", percent(part, whole));
  return cell;
}

/** The first column holds text, and the others numbers. */
function table(headings, rows) {
  const heading = (text, column) => element("th", { className: column ? "number" : "" }, text);
  return element(
    "table",
    {},
    element("thead", {}, element("tr", {}, headings.map(heading))),
    element("tbody", {}, rows.map((cells) => element("tr", {}, cells))),
  );
}

