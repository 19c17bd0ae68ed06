// Unpacks the arrays of a digest into objects that refer to each other.

/** Gives the functions, each with its callers and callees, and the tree of frames. */
function unpack({ functions: { rows, calls }, flame }) {
  const functions = rows.map(([name, own, total, contexts, callerCount, calleeCount, lines]) => {
    const links = { callers: [], callees: [], frames: [] };
    return { name, lowerName: name.toLowerCase(), own, total, contexts, callerCount, calleeCount, lines, ...links };
  });
  for (const [caller, callee, total, count] of calls) {
    functions[caller].callees.push({ fn: functions[callee], total, count });
    functions[callee].callers.push({ fn: functions[caller], total, count });
  }

  // Each frame comes after its parent and its wider siblings. `filled` is where its next child starts.
  const root = { total: flame.total, own: 0, start: 0, filled: 0, depth: 0, children: [] };
  const frames = [];
  for (const [parentIndex, functionIndex, total, own] of flame.frames) {
    const parent = parentIndex === null ? root : frames[parentIndex];
    const fn = functions[functionIndex];
    const start = parent.filled;
    const frame = { fn, total, own, parent, start, filled: start, depth: parent.depth + 1, children: [] };
    parent.filled += total;
    parent.children.push(frame);
    fn.frames.push(frame);
    frames.push(frame);
  }
  return { functions, root };
}

/** The counts under the frames of some functions. A frame under another of them counts once. */
function framedTotal(root, functions) {
  let total = 0;
  // Contexts are too deep for recursion.
  const pending = [root];
  for (const frame of pending) {
    if (functions.has(frame.fn)) total += frame.total;
    else frame.children.forEach((child) => pending.push(child));
  }
  return total;
}

/** The share of all counts that is in or under some functions. It says so if the page can only give a bound. */
function matchedShare(root, functions, hasAllFrames) {
  let own = 0;
  let greatest = 0;
  let most = 0;
  for (const fn of functions) {
    own += fn.own;
    greatest = Math.max(greatest, fn.total);
    most += fn.total;
  }
  const least = percent(Math.max(own, greatest, framedTotal(root, functions)), root.total);
  const isExact = hasAllFrames || least === percent(Math.min(most, root.total), root.total);
  return isExact ? least : `at least ${least.replace("<0.1", "0")}`;
}

/** The frames of some functions, and all frames above those. */
function framesLeadingTo(functions) {
  const found = new Set();
  for (const fn of functions) {
    for (let frame of fn.frames) {
      for (; frame && !found.has(frame); frame = frame.parent) found.add(frame);
    }
  }
  return found;
}

