// Building blocks. Every string becomes a text node or a property, so no symbol or path is ever parsed as markup.

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

const thousands = (count) => count.toLocaleString("en-US");
const mebibytes = (bytes) => (bytes === null ? "–" : `${(bytes / 2 ** 20).toFixed(1)} MiB`);
const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);
const counted = (count, noun) => `${thousands(count)} ${noun}${count === 1 ? "" : "s"}`;
/** A small share, with two digits that are not 0. It is rounded up, since it stands for a bound. */
const smallShare = (part, whole) =>
  (part / whole).toLocaleString("en-US", { style: "percent", maximumSignificantDigits: 2, roundingMode: "ceil" });

function percent(part, whole) {
  const text = `${((100 * part) / (whole || 1)).toFixed(1)}%`;
  return part && text === "0.0%" ? "<0.1%" : text;
}

const note = (...text) => element("p", { className: "note" }, text.filter(Boolean).join(" "));
const panel = (id, title, ...content) => element("section", { id }, element("h2", {}, title), ...content);
const numberCell = (text) => element("td", { className: "number" }, text);
const button = (label, onclick) => element("button", { className: "plain", onclick }, label);
const textCell = (text, title = text) => element("td", { className: "text", title }, text);

/** A cell whose background shows a share. */
function barCell(part, whole, text = percent(part, whole)) {
  const cell = element("td", { className: "number bar", title: thousands(part) }, text);
  cell.style.setProperty("--share", `${(100 * part) / (whole || 1)}%`);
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

/** Makes `node` the only one of its group that Tab stops at. Arrow keys move within a group. */
function makeTabStop(group, node) {
  for (const other of group.querySelectorAll("[tabindex='0']")) other.tabIndex = -1;
  if (node) node.tabIndex = 0;
}

/** Calls the action of a key, unless it is pressed as part of one of the browser's shortcuts. */
function onKeys(node, actions) {
  node.onkeydown = (event) => {
    if (!Object.hasOwn(actions, event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    actions[event.key]();
  };
}

