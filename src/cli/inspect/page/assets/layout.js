// Lays the members of one group out in layers, from top to bottom.
//
// All the long edges from one source share a lane, so a mask that thirty layers read is one line.

/**
 * @typedef {{width: number, height: number}} Extent
 * @typedef {Extent & {item: Item | null, x: number, layer: number, above: Cell[], below: Cell[]}} Cell
 *   A member, or without an item a piece of a lane. `x` is its middle.
 * @typedef {Extent & {places: Map<Item, {x: number, y: number}>, edges: string, backEdges: string, heads: string}} Layout
 *   The corner of each member, and paths of SVG.
 */

const LAYER_GAP = 22;
const BOX_GAP = 14;
const LANE_GAP = 7;

/** @param {Item} group @param {(item: Item) => Extent} extentOf @returns {Layout} */
function layOut(group, extentOf) {
  const { order, back } = sortTopologically(group.children);
  /** @param {Item | null} item @param {number} layer @returns {Cell} */
  const newCell = (item, layer) => ({ ...(item ? extentOf(item) : { width: 0, height: 0 }), item, x: 0, layer, above: [], below: [] });
  const members = new Map(order.map((item) => [item, newCell(item, 1)]));
  const cellOf = (/** @type {Item} */ item) => /** @type {Cell} */ (members.get(item));

  /** @type {Map<Cell, Cell[]>} */
  const readers = new Map([...members.values()].map((cell) => [cell, []]));
  order.forEach((item, at) => {
    const earlier = [...item.sources].filter((source) => order.indexOf(source) < at);
    earlier.forEach((source) => readers.get(cellOf(source))?.push(cellOf(item)));
  });
  const depth = assignLayers(readers);
  // What crosses the group's border passes through a point at its top or its bottom.
  const [entry, exit] = [newCell(null, 0), newCell(null, depth + 1)];
  order.filter((item) => item.feedsOutside).forEach((item) => readers.get(cellOf(item))?.push(exit));
  readers.set(entry, order.filter((item) => item.readsOutside).map(cellOf));

  /** @type {Cell[][]} */
  const layers = Array.from({ length: depth + 2 }, () => []);
  [entry, ...members.values(), exit].forEach((cell) => layers[cell.layer].push(cell));
  for (const [source, targets] of readers) {
    let lane = source;
    for (const target of targets.sort((a, b) => a.layer - b.layer)) {
      while (lane.layer + 1 < target.layer) {
        lane = connect(lane, newCell(null, lane.layer + 1));
        layers[lane.layer].push(lane);
      }
      connect(lane, target);
    }
  }
  arrange(layers);
  return trace(layers, back.map((ends) => ends.map(cellOf)));
}

/** @param {Cell} upper @param {Cell} lower */
function connect(upper, lower) {
  upper.below.push(lower);
  lower.above.push(upper);
  return lower;
}

/** Groups can read from each other although the graph has no cycle. `back` has those edges. @param {Item[]} items */
function sortTopologically(items) {
  /** @type {Item[]} */ const order = [];
  /** @type {Item[][]} */ const back = [];
  const entered = new Set();
  const visit = (/** @type {Item} */ item) => {
    entered.add(item);
    for (const source of item.sources) {
      if (!entered.has(source)) visit(source);
      else if (!order.includes(source)) back.push([source, item]);
    }
    order.push(item);
  };
  [...items].sort((a, b) => b.position - a.position).forEach((item) => entered.has(item) || visit(item));
  return { order, back };
}

/** Puts each cell just above its first reader, and returns the last layer. @param {Map<Cell, Cell[]>} readers In order. */
function assignLayers(readers) {
  for (const [cell, targets] of readers) targets.forEach((target) => (target.layer = Math.max(target.layer, cell.layer + 1)));
  for (const [cell, targets] of [...readers].reverse()) {
    if (targets.length) cell.layer = Math.min(...targets.map((target) => target.layer)) - 1;
  }
  return most([...readers.keys()].map((cell) => cell.layer));
}

/** Sweeps down and up, moving each cell towards its neighbours. The first sweeps may also reorder a layer. @param {Cell[][]} layers */
function arrange(layers) {
  layers.forEach((layer) => spread(layer, () => ({ x: 0, weight: 1 })));
  for (let sweep = 0; sweep < 24; sweep++) {
    const [reorders, isDown] = [sweep < 7, sweep % 2 === 0];
    for (const layer of isDown ? layers : [...layers].reverse()) {
      const wishes = new Map(layer.map((cell) => [cell, wish(cell, reorders ? (isDown ? cell.above : cell.below) : [...cell.above, ...cell.below])]));
      const wishOf = (/** @type {Cell} */ cell) => wishes.get(cell) ?? { x: 0, weight: 1 };
      if (reorders) layer.sort((a, b) => wishOf(a).x - wishOf(b).x);
      spread(layer, wishOf);
    }
  }
}

/** Where a cell would like to be. Lanes pull on lanes and boxes on boxes, which keeps both straight. @param {Cell} cell @param {Cell[]} neighbours */
function wish(cell, neighbours) {
  const pulls = neighbours.map((other) => (!other.item === !cell.item ? 8 : 1));
  const weight = sum(pulls);
  return weight ? { x: sum(neighbours.map((other, at) => other.x * pulls[at])) / weight, weight } : { x: cell.x, weight: 0.1 };
}

/**
 * Places a layer as near to its wishes as its order and widths allow: cells that would overlap move as a block.
 * @param {Cell[]} layer
 * @param {(cell: Cell) => {x: number, weight: number}} wishOf
 */
function spread(layer, wishOf) {
  /** @type {{shift: number, weight: number, cells: Cell[]}[]} */
  const blocks = [];
  const wishes = layer.map(wishOf);
  layer.forEach((cell, at) => {
    const left = layer[at - 1];
    cell.x = left ? left.x + (left.width + cell.width) / 2 + (left.item || cell.item ? BOX_GAP : LANE_GAP) : 0;
    let block = { shift: wishes[at].x - cell.x, weight: wishes[at].weight, cells: [cell] };
    for (let last; (last = blocks[blocks.length - 1]) && last.shift > block.shift; blocks.pop()) {
      const weight = last.weight + block.weight;
      block = { shift: (last.shift * last.weight + block.shift * block.weight) / weight, weight, cells: [...last.cells, ...block.cells] };
    }
    blocks.push(block);
  });
  blocks.forEach(({ shift, cells }) => cells.forEach((cell) => (cell.x += shift)));
}

/** Gives the layers their heights, and draws the edges. @param {Cell[][]} layers @param {Cell[][]} back @returns {Layout} */
function trace(layers, back) {
  const cells = layers.flat().filter((cell) => cell.item || cell.above.length || cell.below.length);
  const left = cells.reduce((least, cell) => Math.min(least, cell.x - cell.width / 2), Infinity);
  cells.forEach((cell) => (cell.x = Math.round(cell.x - left)));
  const heights = layers.map((layer) => most(layer.map((cell) => cell.height)));
  const tops = heights.map((_, layer) => sum(heights.slice(0, layer)) + layer * LAYER_GAP);

  const layout = { places: new Map(), edges: "", backEdges: "", heads: "", width: 0, height: tops[tops.length - 1] };
  layout.width = most(cells.map((cell) => cell.x + cell.width / 2)) + (back.length ? 24 : 0);
  for (const cell of cells) {
    const [top, bottom] = [tops[cell.layer], tops[cell.layer] + heights[cell.layer]];
    if (cell.item) layout.places.set(cell.item, { x: cell.x - cell.width / 2, y: top });
    if (cell.below.length) layout.edges += `M${cell.x} ${top + cell.height}V${bottom}`;
    for (const upper of cell.above) {
      // An edge enters a box on the side that it comes from.
      const reach = cell.item && !cell.item.isOpen ? cell.width / 2 - 12 : 0;
      const pull = cell.above.length > 1 ? 0.4 : 0;
      const x = Math.abs(upper.x - cell.x) < reach / 2 ? upper.x : cell.x + Math.max(-reach, Math.min(reach, (upper.x - cell.x) * pull));
      const [start, end] = [top - LAYER_GAP, cell.item ? top - 4 : top];
      layout.edges += `M${upper.x} ${start}C${upper.x} ${start + 12} ${x} ${end - 12} ${x} ${end}`;
      if (cell.item) layout.heads += `M${x} ${top}l-3 -5h6z`;
    }
  }
  for (const [from, to] of back) {
    const [[x1, y1], [x2, y2]] = [from, to].map((cell) => [cell.x + cell.width / 2, tops[cell.layer] + 16]);
    layout.backEdges += `M${x1} ${y1}C${layout.width} ${y1} ${layout.width} ${y2} ${x2} ${y2}`;
    layout.heads += `M${x2} ${y2}l5 -3v6z`;
  }
  return layout;
}
