// A table with a function in each row. It is one stop for Tab, however long it is.

const ROWS_AT_ONCE = 200;

/**
 * `cellsOf` gives the cells that follow an item's name, and `item.fn` is its function.
 * Returns the nodes, a function that replaces the items, and one that marks the selected function's row.
 */
function functionList(headings, cellsOf, onSelect) {
  const body = element("tbody", {});
  const head = element("thead", {}, element("tr", {}, headings));
  const scroll = element("div", { className: "scroll list" }, element("table", {}, head, body));
  const count = element("span", {});
  const more = button("Show more", () => extend().focus());
  const footer = element("p", { className: "note" }, more, count);
  const nameIn = (row) => row?.querySelector(".name");
  let items = [];
  let selected = null;

  function row(item) {
    const properties = { className: "name", tabIndex: -1, onclick: () => onSelect(item.fn) };
    const name = element("button", properties, element("span", {}, item.fn.name));
    const node = element("tr", { ariaCurrent: String(item.fn === selected) }, element("td", {}, name), cellsOf(item));
    // The rest of the row is a wider target for the pointer.
    node.onclick = ({ target }) => name.contains(target) || onSelect(item.fn);
    return node;
  }

  /** Returns the first name that it added. */
  function extend() {
    const shown = body.rows.length;
    body.append(...items.slice(shown, shown + ROWS_AT_ONCE).map(row));
    count.textContent = `The first ${thousands(body.rows.length)} of ${thousands(items.length)} are shown.`;
    footer.hidden = body.rows.length === items.length;
    return nameIn(body.rows[shown]);
  }

  function setItems(newItems) {
    items = newItems;
    body.replaceChildren();
    makeTabStop(body, extend());
    scroll.scrollTop = 0;
  }

  function markSelected(fn) {
    selected = fn;
    for (const node of body.rows) node.ariaCurrent = String(items[node.sectionRowIndex].fn === fn);
  }

  function move(step) {
    const wanted = document.activeElement.closest("tr").sectionRowIndex + step;
    nameIn(body.rows[Math.max(0, Math.min(wanted, body.rows.length - 1))]).focus();
  }

  body.addEventListener("focusin", ({ target }) => makeTabStop(body, target));
  const steps = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };
  onKeys(body, Object.fromEntries(Object.entries(steps).map(([key, step]) => [key, () => move(step)])));
  return { nodes: [scroll, footer], setItems, markSelected };
}

