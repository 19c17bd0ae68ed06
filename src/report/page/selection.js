// The selected function: its whole name, and its callers and callees over all contexts.
//
// The panel sticks to the bottom of the window, so it is in sight wherever the function was selected.

/** `count` is how many the profile has, of which the page may have only some. */
function neighbourList(role, neighbours, count, whole, onSelect) {
  const node = element("div", { id: `${role}s` });
  if (neighbours.length) {
    const heading = (text) => element("th", { className: "number" }, text);
    // The profile shows some calls in only one of the two ways, and a 0 would deny the other.
    const cellsOf = ({ total, count }) => [
      total ? barCell(total, whole) : numberCell("–"),
      numberCell(count ? thousands(count) : "–"),
    ];
    const headings = [element("th", {}, counted(count, role)), heading("Total"), heading("Calls")];
    const list = functionList(headings, cellsOf, onSelect);
    list.setItems(neighbours);
    node.append(...list.nodes);
  }
  const missing = count - neighbours.length;
  if (missing) node.append(note(`${counted(missing, role)} with few or no counts ${missing === 1 ? "is" : "are"} left out.`));
  if (!count) node.append(note(`The profile has no ${role} of it.`));
  return node;
}

/** Says how much of a function its marks stand for, unless that is all of it. */
function framesNote(fn, root) {
  if (!fn.frames.length) return "The graph has no room for its frames.";
  const framed = framedTotal(root, new Set([fn]));
  return framed < fn.total && `The graph has frames for ${percent(framed, fn.total)} of it.`;
}

/** Returns the panel, and a function that shows a function in it, or hides it. */
function selectionPanel(root, { onSelect, onZoom, onClose }) {
  const node = element("section", { id: "selection", hidden: true, ariaLabel: "Selected function" });
  onKeys(node, { Escape: onClose });

  function show(fn) {
    const hadFocus = node.contains(document.activeElement);
    node.hidden = !fn;
    if (!fn) return;
    const share = (count) => `${percent(count, root.total)} (${thousands(count)})`;
    const title = element("h2", { tabIndex: -1 }, "Selected function");
    const zoom = fn.frames.length && button("Zoom to its widest frame", () => onZoom(fn.frames[0]));
    node.replaceChildren(
      element("div", { className: "heading" }, title, zoom, button("Close", onClose)),
      element("p", { className: "whole-name" }, fn.name),
      note(`Self ${share(fn.own)} in ${counted(fn.contexts, "context")}, total ${share(fn.total)}.`, framesNote(fn, root)),
      element(
        "div",
        { className: "columns" },
        neighbourList("caller", fn.callers, fn.callerCount, root.total, onSelect),
        neighbourList("callee", fn.callees, fn.calleeCount, root.total, onSelect),
      ),
    );
    node.scrollTop = 0;
    if (hadFocus) title.focus({ preventScroll: true });
  }

  return { node, show };
}

