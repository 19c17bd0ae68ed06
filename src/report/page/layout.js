// Chooses the boxes of the flame graph for one view.
//
// A box is a frame, or a group: neighbouring frames that are too narrow to be drawn. A group can be zoomed into like a
// frame, so every frame can be reached. Both have a parent, a depth, a start and a total.

/** As shares of the view. */
const NARROWEST_FRAME = 0.003;
const GROUP_WIDTH = 0.01;

/** Whether one box covers the other, at its depth or above. */
function contains(outer, inner) {
  const isWithin = outer.start <= inner.start && inner.start + inner.total <= outer.start + outer.total;
  return isWithin && outer.depth <= inner.depth;
}

/** Gives the rows of boxes, each from left to right. `isMarked` says which groups are drawn however narrow they are. */
function layOut(view, isMarked) {
  const rows = [];
  for (let above = view.parent; above; above = above.parent) rows[above.depth] = [above];
  const pending = [view.members ?? [view]];
  for (const siblings of pending) {
    const isNearView = siblings[0].depth <= view.depth + 1;
    for (const box of grouped(siblings, view.total)) {
      if (box.total < view.total * NARROWEST_FRAME && !isNearView && !isMarked(box)) continue;
      (rows[box.depth] ??= []).push(box);
      if (box.children?.length) pending.push(box.children);
    }
  }
  return rows;
}

/** The siblings come widest first. */
function grouped(siblings, viewTotal) {
  const boxes = [];
  for (const frame of siblings) {
    const last = boxes.at(-1);
    if (frame.total >= viewTotal * NARROWEST_FRAME) {
      boxes.push(frame);
    } else if (last?.members && last.total < viewTotal * GROUP_WIDTH) {
      last.members.push(frame);
      last.total += frame.total;
    } else {
      const { parent, depth, start, total } = frame;
      boxes.push({ parent, depth, start, total, members: [frame] });
    }
  }
  return boxes;
}

