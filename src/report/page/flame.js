// The flame graph, with callers above their callees.

const ROW_PIXELS = 19;
/** Frames narrower than this share of the view appear only after zooming in. */
const NARROWEST = 0.001;

/** Links the frames into a tree. Each comes after its parent and its wider siblings. */
function frameTree({ total, names, frames }) {
  const root = { name: "all", total, own: 0, start: 0, end: 0, depth: 0, children: [] };
  const nodes = [];
  for (const [parentIndex, name, total, own] of frames) {
    const parent = parentIndex === null ? root : nodes[parentIndex];
    const start = parent.end;
    nodes.push({ name: names[name], total, own, parent, start, end: start, depth: parent.depth + 1, children: [] });
    parent.children.push(nodes.at(-1));
    parent.end += total;
  }
  return root;
}

/** Visits `top` and goes on below each frame for which `visit` is true. Contexts are too deep for recursion. */
function descend(top, visit) {
  const pending = [top];
  for (const frame of pending) {
    if (visit(frame)) pending.push(...frame.children);
  }
}

function hue(name) {
  return 14 + ([...name].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 9973, 0) % 34);
}

/** Returns the panel, and a function that marks the frames whose names pass a test. */
function flameGraph(flame, title, search) {
  const root = frameTree(flame);
  const canvas = element("div", { className: "frames" });
  const hint = "Click a frame to zoom in, and one above it to zoom out.";
  const status = element("p", { className: "status" }, hint);
  const matched = element("output", {});
  const reset = element("button", { onclick: () => zoom(root) }, "Reset zoom");
  let focus = root;
  let isMatch = null;

  function box(frame) {
    const shares = `${percent(frame.total, root.total)} total, ${percent(frame.own, root.total)} self`;
    const title = `${shares} (${thousands(frame.total)}): ${frame.name}`;
    const describe = () => (status.textContent = title);
    const events = { onclick: () => zoom(frame), onmouseenter: describe, onfocus: describe };
    const node = element("button", { className: "frame", title, ...events }, frame.name);
    node.classList.toggle("above", frame.depth < focus.depth);
    if (isMatch) node.classList.add(frame !== root && isMatch(frame.name) ? "match" : "other");
    node.style.setProperty("--hue", hue(frame.name));
    node.style.top = `${frame.depth * ROW_PIXELS}px`;
    node.style.left = `${(100 * Math.max(0, frame.start - focus.start)) / focus.total}%`;
    node.style.width = `${100 * Math.min(1, frame.total / focus.total)}%`;
    return node;
  }

  function zoom(frame) {
    focus = frame;
    const shown = [];
    for (let above = focus.parent; above; above = above.parent) shown.unshift(above);
    descend(focus, (below) => below.total >= focus.total * NARROWEST && shown.push(below));
    canvas.replaceChildren(...shown.map(box));
    canvas.style.height = `${(shown.at(-1).depth + 1) * ROW_PIXELS}px`;
    reset.disabled = focus === root;
  }

  function mark(test) {
    isMatch = test;
    let total = 0;
    descend(root, (frame) => {
      const counts = frame !== root && test?.(frame.name);
      if (counts) total += frame.total;
      return !counts;
    });
    matched.value = test ? `${percent(total, root.total)} matched` : "";
    zoom(focus);
  }

  const omission =
    flame.widest_omitted !== null &&
    note(
      `Only the ${thousands(flame.frames.length)} widest frames are included.`,
      `None of the others has more than ${((100 * flame.widest_omitted) / root.total).toPrecision(2)}% of the counts.`,
    );
  canvas.onmouseleave = () => (status.textContent = hint);
  zoom(root);
  const tools = element("div", { className: "tools" }, matched, search, reset);
  return [panel("flame", title, tools, element("div", { className: "scroll" }, canvas), status, omission), mark];
}

