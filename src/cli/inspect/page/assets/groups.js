// Turns a flat graph into a tree of groups, none of which has too many members to take in.
//
// The scopes in the names come first. Within a crowded group, what repeats is gathered, and then what is adjacent.

/**
 * @typedef {object} Vertex What one box shows.
 * @property {string} title
 * @property {string} caption
 * @property {string} tone
 * @property {string} signature Equal for vertices that do the same.
 * @property {string[] | null} scope Null if its name has none.
 * @property {boolean} isPort
 * @property {boolean} [isInferred] Whether its tone is.
 * @property {number[]} after
 * @property {number} ms
 */

/** A vertex, or a group. */
class Item {
  /** @type {Item | null} */ parent = null;
  /** @type {Set<Item>} The siblings that it reads from. */ sources = new Set();
  /** @type {Item[]} */ children = [];
  /** @type {Vertex | null} */ vertex = null;
  readsOutside = false;
  feedsOutside = false;
  isOpen = false;

  /**
   * @param {string} title
   * @param {string} signature
   * @param {number[]} members The vertices in it.
   */
  constructor(title, signature, members) {
    this.title = title;
    this.signature = signature;
    this.members = members.sort((a, b) => a - b);
    this.position = members[members.length >> 1];
  }

  /**
   * @param {string} title
   * @param {Item[]} children
   */
  static group(title, children) {
    // Groups that differ only in their numbers, as layers do, count as repeats.
    const item = new Item(
      title,
      title.replace(/\d+/g, "#"),
      children.flatMap((child) => child.members),
    );
    item.children = children;
    return item;
  }

  /**
   * From the root down to this.
   * @returns {Item[]}
   */
  path() {
    return this.parent ? [...this.parent.path(), this] : [this];
  }
}

const CROWD = 24;
/** A plain chain of repeats is easy to read, and may be longer. */
const LONGEST_CHAIN = 64;
const LONGEST_PERIOD = 1024;
const DEEPEST_SCOPE = 12;

/**
 * The scopes of a name such as `/encoder/layer.0/MatMul` or `encoder.0.matmul`.
 * @param {string[]} names All of them.
 */
function scoper(names) {
  const separator = ["/", "."].find((it) => 2 * names.filter((name) => name.includes(it)).length > names.length);
  return (/** @type {string} */ name) =>
    separator && name.includes(separator)
      ? name.split(separator).filter(Boolean).slice(0, -1).slice(0, DEEPEST_SCOPE)
      : null;
}

/**
 * @param {Vertex[]} vertices
 * @returns {{root: Item, leaves: Item[]}}
 */
function buildTree(vertices) {
  const users = usersOf(vertices);
  const leaves = vertices.map((vertex, index) =>
    Object.assign(new Item(vertex.title, vertex.signature, [index]), { vertex }),
  );
  const scopes = inferScopes(vertices, users);
  const crossings = countCrossings(users);

  /**
   * @param {Item[]} items
   * @param {number} depth
   * @returns {Item[]}
   */
  function nest(items, depth) {
    const children = [...groupBy(items, (item) => scopes[item.members[0]][depth])].flatMap(([name, members]) => {
      if (name === undefined || members.length === 1) return members;
      const inner = nest(members, depth + 1);
      if (inner.length > 1) return [Item.group(name, inner)];
      return [Item.group(`${name}/${inner[0].title}`, inner[0].children)];
    });
    // A port stands beside what it feeds or is fed by.
    for (const item of children.filter((child) => child.vertex?.isPort)) {
      item.position =
        (users[item.members[0]][0] ?? item.vertex?.after[0] ?? 0) + (users[item.members[0]].length ? -0.5 : 0.5);
    }
    return thin(
      children.sort((a, b) => a.position - b.position),
      crossings,
    );
  }

  const root = Item.group("", nest(leaves, 0));
  root.isOpen = true;
  adopt(root);
  liftEdges(leaves);
  return { root, leaves };
}

/**
 * A vertex without a scope takes what its neighbours have in common.
 * @param {Vertex[]} vertices
 * @param {number[][]} users
 */
function inferScopes(vertices, users) {
  // The caches of a decoder belong in their layers, but a few ports are best seen at the top.
  const hidesPorts = vertices.filter((vertex) => vertex.isPort).length > 8;
  const scopes = vertices.map((vertex) => (vertex.isPort && !hidesPorts ? [] : vertex.scope));
  const common = (/** @type {number[]} */ neighbours) => {
    const [first, ...others] = neighbours.flatMap((index) => (scopes[index] ? [scopes[index]] : []));
    const end = first?.findIndex((name, depth) => others.some((other) => other[depth] !== name));
    return first ? first.slice(0, end < 0 ? undefined : end) : null;
  };
  for (let index = vertices.length - 1; index >= 0; index--) scopes[index] ??= common(users[index]);
  return vertices.map((vertex, index) => (scopes[index] ??= common(vertex.after) ?? []));
}

/**
 * For each vertex, how many earlier results are still wanted there.
 * @param {number[][]} users
 */
function countCrossings(users) {
  const ending = groupBy(
    users.filter((readers) => readers.length),
    most,
  );
  let live = 0;
  return users.map((readers, index) => {
    const before = live;
    live += Number(readers.length > 0) - (ending.get(index)?.length ?? 0);
    return before;
  });
}

/**
 * Regroups siblings until they are no crowd.
 * @param {Item[]} items
 * @param {number[]} crossings
 * @returns {Item[]}
 */
function thin(items, crossings) {
  if (items.length <= CROWD) return items;
  const ports = items.filter((item) => item.vertex?.isPort);
  if (ports.length > 0 && ports.length <= 8)
    return [
      ...ports,
      ...thin(
        items.filter((it) => !it.vertex?.isPort),
        crossings,
      ),
    ];
  const gathered = gatherRepeats(items, crossings);
  if (gathered.length <= CROWD) return gathered;
  /** @type {Item[][]} */
  const runs = [];
  gathered.forEach((item, at) =>
    item.vertex && gathered[at - 1]?.vertex ? runs[runs.length - 1].push(item) : runs.push([item]),
  );
  const wrapped = runs.flatMap((run) => (run.length < 4 ? run : cut(run, crossings)));
  return wrapped.length <= CROWD ? wrapped : cut(wrapped, crossings);
}

/**
 * Cuts siblings into a few stretches, where the fewest values cross.
 * @param {Item[]} items
 * @param {number[]} crossings
 */
function cut(items, crossings) {
  const length = Math.max(CROWD, Math.ceil(items.length / 8));
  const width = (/** @type {number} */ at) => crossings[items[at].members[0]];
  const stretches = [];
  for (let start = 0, end = 0; start < items.length; start = end) {
    end = Math.min(start + length, items.length);
    if (end < items.length) {
      for (let at = end - 1; at > start + length / 2; at--) if (width(at) < width(end)) end = at;
    }
    const stretch = items.slice(start, end);
    stretches.push(stretch.length > 1 ? Item.group(span(stretch), thin(stretch, crossings)) : stretch[0]);
  }
  return stretches;
}

/**
 * `Conv … Relu`.
 * @param {Item[]} items
 */
function span(items) {
  return `${items[0].title.split(" … ")[0]} … ${items[items.length - 1].title.split(" … ").pop()}`;
}

/**
 * Gathers each run of like blocks into a group, the longest first.
 * @param {Item[]} items
 * @param {number[]} crossings
 * @returns {Item[]}
 */
function gatherRepeats(items, crossings, depth = 0) {
  const repeat = depth < 16 && longestRepeat(items.map((item) => item.signature));
  if (!repeat) return items;
  const { period, times, slack } = repeat;
  let { start } = repeat;
  // A block should begin where the fewest values cross.
  const width = (/** @type {number} */ at) => crossings[items[at + period].members[0]];
  for (let at = repeat.start + 1; at <= repeat.start + slack; at++) if (width(at) <= width(start)) start = at;

  const blocks = Array.from({ length: times }, (_, turn) => {
    const block = items.slice(start + turn * period, start + (turn + 1) * period);
    return period === 1 ? block[0] : Item.group(`block ${turn + 1} of ${times}`, thin(block, crossings));
  });
  const title = `${times} × ${period === 1 ? blocks[0].title.replace(/\d+/g, "#") : span(items.slice(start, start + period))}`;
  return [
    ...gatherRepeats(items.slice(0, start), crossings, depth + 1),
    Item.group(title, times <= LONGEST_CHAIN ? blocks : chain(blocks)),
    ...gatherRepeats(items.slice(start + times * period), crossings, depth + 1),
  ];
}

/**
 * Cuts a long chain of repeats into equal lengths.
 * @param {Item[]} blocks
 * @returns {Item[]}
 */
function chain(blocks) {
  if (blocks.length <= LONGEST_CHAIN) return blocks;
  const length = Math.ceil(Math.sqrt(blocks.length));
  const pieces = groupBy(blocks.keys(), (at) => Math.floor(at / length)).values();
  return chain(
    [...pieces].map((ats) =>
      Item.group(
        `${ats[0] + 1} to ${ats[ats.length - 1] + 1}`,
        ats.map((at) => blocks[at]),
      ),
    ),
  );
}

/**
 * The run of repeats that covers the most, with the shortest period.
 * @param {string[]} signatures
 */
function longestRepeat(signatures) {
  const numbers = new Map(signatures.map((signature, at) => [signature, at]));
  const codes = signatures.map((signature) => numbers.get(signature));
  let best = null;
  for (let period = 1; period <= Math.min(codes.length / 2, LONGEST_PERIOD); period++) {
    for (let start = 0, at = 0; at + period <= codes.length; at++) {
      if (codes[at] === codes[at + period]) continue;
      const length = at - start + period;
      const times = Math.floor(length / period);
      if (times > 1 && times * period > (best ? best.times * best.period : period === 1 ? 3 : 5)) {
        best = { start, period, times, slack: length % period };
      }
      start = at + 1;
    }
  }
  return best;
}

/** @param {Item} group */
function adopt(group) {
  for (const child of group.children) {
    child.parent = group;
    adopt(child);
  }
}

/**
 * An edge joins the two siblings that hold its ends, and passes the borders of the groups below them.
 * @param {Item[]} leaves
 */
function liftEdges(leaves) {
  const paths = leaves.map((leaf) => leaf.path());
  leaves.forEach((leaf, index) => {
    for (const source of leaf.vertex?.after.filter((other) => other !== index) ?? []) {
      const [from, to] = [paths[source], paths[index]];
      const depth = from.findIndex((item, at) => item !== to[at]);
      to[depth].sources.add(from[depth]);
      from.slice(depth + 1).forEach((item) => (item.feedsOutside = true));
      to.slice(depth + 1).forEach((item) => (item.readsOutside = true));
    }
  });
}
