// The flame graph, with callers above their callees. It is one stop for Tab, and arrow keys move within it.

const ROW_PIXELS = 19;
/** A box is at least this wide, so that a mark shows and can be clicked. */
const LEAST_PIXELS = { plain: 2, marked: 4 };
/** As a share of the view. A piece of one letter would only be noise. */
const NARROWEST_LABEL = 0.02;
const FLAME_HINT =
  "Click a frame or press Enter to select it and zoom in. Arrow keys move, and Escape zooms out. " +
  "A striped box stands for frames that are too narrow to draw.";

function hue(name) {
  return 14 + ([...name.slice(0, 64)].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 9973, 0) % 34);
}

/** The frames of some functions, and the groups that hide such frames. */
function marksFor(functions) {
  const leading = framesLeadingTo(functions);
  return (box) => (box.members ? box.members.some((frame) => leading.has(frame)) : functions.has(box.fn));
}

/** Returns the panel and its controls. `tools` go into its heading. */
function flameGraph(root, { frames, widest_omitted }, tools, onSelect) {
  const canvas = element("div", { className: "frames", role: "group", ariaLabel: "Flame graph" });
  const scroll = element("div", { className: "scroll" }, canvas);
  const status = element("p", { className: "status" }, FLAME_HINT);
  const reset = button("Reset zoom", () => zoom(root).focus());
  /** The views that were zoomed into, each within the one before it. */
  let views = [root];
  let rows = [];
  let nodes = new Map();
  /** The box that has the focus, or will get it from Tab. */
  let current = root;
  let isMatch = null;
  let isSelected = marksFor(new Set());

  function describe(box) {
    const total = `${percent(box.total, root.total)} total (${thousands(box.total)})`;
    if (box.members) return `${total}: ${counted(box.members.length, "narrow frame")}`;
    return `${total}, ${percent(box.own, root.total)} self: ${box.fn?.name ?? "all"}`;
  }

  function nodeOf(box) {
    const view = views.at(-1);
    const name = box.members ? "" : (box.fn?.name ?? "all");
    const node = element("button", { className: "frame", title: describe(box), tabIndex: -1 }, name);
    node.onclick = () => activate(box);
    node.onmouseenter = () => (status.textContent = node.title);
    node.onfocus = () => {
      current = box;
      status.textContent = node.title;
      makeTabStop(canvas, node);
    };
    node.classList.toggle("group", Boolean(box.members));
    node.classList.toggle("narrow", box.total < view.total * NARROWEST_LABEL);
    node.classList.toggle("above", box.depth < view.depth);
    node.classList.toggle("selected", isSelected(box));
    if (isMatch) node.classList.add(isMatch(box) ? "match" : "other");

    const least = `${isMarked(box) ? LEAST_PIXELS.marked : LEAST_PIXELS.plain}px`;
    node.style.setProperty("--hue", hue(name));
    node.style.top = `${box.depth * ROW_PIXELS}px`;
    node.style.left = `min(${(100 * Math.max(0, box.start - view.start)) / view.total}%, 100% - ${least})`;
    node.style.width = `max(${100 * Math.min(1, box.total / view.total)}%, ${least})`;
    return node;
  }

  const isMarked = (box) => isSelected(box) || Boolean(isMatch?.(box));

  /** Returns the node that stands for the current box now. */
  function draw() {
    rows = layOut(views.at(-1), isMarked);
    nodes = new Map(rows.flat().map((box) => [box, nodeOf(box)]));
    canvas.replaceChildren(...nodes.values());
    canvas.style.height = `${rows.length * ROW_PIXELS}px`;
    reset.disabled = views.length === 1;
    const wanted = current.members?.[0] ?? current;
    current = rows.flat().findLast((box) => contains(box, wanted)) ?? root;
    makeTabStop(canvas, nodes.get(current));
    return nodes.get(current);
  }

  function zoom(box) {
    views = [...views.filter((view) => contains(view, box) && view !== box), box];
    if (box === root) views = [root];
    current = box;
    return draw();
  }

  function activate(box) {
    if (box.fn) onSelect(box.fn);
    zoom(box).focus();
  }

  function zoomOut() {
    if (views.length > 1) views.pop();
    draw().focus();
  }

  /** Zooms out and scrolls as far as it takes to show a mark. The page itself stays where it is. */
  function reveal(hasMark) {
    const firstMarked = () => rows.flat().find(hasMark);
    draw();
    if (!firstMarked() && views.length > 1) zoom(root);
    const top = (firstMarked()?.depth ?? NaN) * ROW_PIXELS;
    const isHidden = top < scroll.scrollTop || top + ROW_PIXELS > scroll.scrollTop + scroll.clientHeight;
    if (isHidden) scroll.scrollTop = top - scroll.clientHeight / 2;
  }

  const focusOn = (box) => nodes.get(box)?.focus();
  const beside = (step) => rows[current.depth][rows[current.depth].indexOf(current) + step];
  onKeys(canvas, {
    ArrowLeft: () => focusOn(beside(-1)),
    ArrowRight: () => focusOn(beside(1)),
    ArrowUp: () => focusOn(current.parent),
    ArrowDown: () => focusOn(rows[current.depth + 1]?.find((box) => box.parent === current)),
    Home: () => focusOn(rows[current.depth][0]),
    End: () => focusOn(rows[current.depth].at(-1)),
    Escape: zoomOut,
  });
  canvas.onmouseleave = () => (status.textContent = FLAME_HINT);
  draw();

  const omission =
    widest_omitted &&
    note(
      `The page has room for ${thousands(frames.length)} frames.`,
      `None of the others has more than ${smallShare(widest_omitted, root.total)} of the counts.`,
    );
  const heading = element("div", { className: "heading" }, element("h2", {}, "Flame graph"), tools, reset);
  return {
    node: element("section", { id: "flame" }, heading, scroll, status, omission),
    markMatches(functions) {
      isMatch = functions && marksFor(functions);
      if (functions?.size) reveal(isMatch);
      else draw();
    },
    markSelected(fn) {
      isSelected = marksFor(new Set(fn ? [fn] : []));
      if (fn?.frames.length) reveal(isSelected);
      else draw();
    },
    zoomTo: (frame) => zoom(frame).focus(),
    focus: () => focusOn(current),
  };
}

