// Lays the members of one group out in layers, from top to bottom.
//
// All the long edges from one source share a lane, so a mask that thirty layers read is one line.

/**
 * @typedef {{width: number, height: number, inlet: number, outlet: number}} Extent
 *   Edges enter and leave so far to the right of the middle.
 * @typedef {Extent & {item: Item | null, isLane: boolean, x: number, layer: number, above: Cell[], below: Cell[]}} Cell
 *   A member, a point on the group's border, or a piece of a lane. `x` is its middle.
 * @typedef {Extent & {places: Map<Item, {x: number, y: number}>, edges: string, backEdges: string, heads: string}} Layout
 *   The corner of each member, and paths of SVG.
 */

const LAYER_GAP = 22;
const BOX_GAP = 14;
const LANE_GAP = 7;

/**
 * @param {Item} group
 * @param {(item: Item) => Extent} extentOf
 * @returns {Layout}
 */
function layOut(group, extentOf) {
  const { order, back } = sortTopologically(group.children);
  /**
   * @param {Item | null} item
   * @param {number} layer
   * @returns {Cell}
   */
  const newCell = (item, layer) => {
    const { width, height, inlet, outlet } = item ? extentOf(item) : { width: 0, height: 0, inlet: 0, outlet: 0 };
    return { width, height, inlet, outlet, item, isLane: false, x: 0, layer, above: [], below: [] };
  };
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
        lane = connect(lane, { ...newCell(null, lane.layer + 1), isLane: true });
        layers[lane.layer].push(lane);
      }
      connect(lane, target);
    }
  }
  arrange(layers);
  straighten(layers);
  return trace(
    layers,
    back.map((ends) => ends.map(cellOf)),
  );
}

/**
 * @param {Cell} upper
 * @param {Cell} lower
 */
function connect(upper, lower) {
  upper.below.push(lower);
  lower.above.push(upper);
  return lower;
}

/**
 * Groups can read from each other although the graph has no cycle. `back` has those edges.
 * @param {Item[]} items
 */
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

/**
 * Puts each cell just above its first reader, and returns the last layer.
 * @param {Map<Cell, Cell[]>} readers In order.
 */
function assignLayers(readers) {
  for (const [cell, targets] of readers)
    targets.forEach((target) => (target.layer = Math.max(target.layer, cell.layer + 1)));
  for (const [cell, targets] of [...readers].reverse()) {
    if (targets.length) cell.layer = Math.min(...targets.map((target) => target.layer)) - 1;
  }
  return most([...readers.keys()].map((cell) => cell.layer));
}

/**
 * Sweeps down and up, moving each cell towards its neighbours. The first sweeps may also reorder a layer.
 * @param {Cell[][]} layers
 */
function arrange(layers) {
  layers.forEach((layer) => spread(layer, () => ({ x: 0, weight: 1 })));
  for (let sweep = 0; sweep < 24; sweep++) {
    const [reorders, isDown] = [sweep < 7, sweep % 2 === 0];
    for (const layer of isDown ? layers : [...layers].reverse()) {
      const wishes = new Map(
        layer.map((cell) => [
          cell,
          wish(cell, reorders ? (isDown ? cell.above : cell.below) : [...cell.above, ...cell.below]),
        ]),
      );
      const wishOf = (/** @type {Cell} */ cell) => wishes.get(cell) ?? { x: 0, weight: 1 };
      if (reorders) layer.sort((a, b) => wishOf(a).x - wishOf(b).x);
      spread(layer, wishOf);
    }
  }
}

/**
 * Where a cell would like to be. Lanes pull on lanes and boxes on boxes, which keeps both straight.
 * @param {Cell} cell
 * @param {Cell[]} neighbours
 */
function wish(cell, neighbours) {
  const pulls = neighbours.map((other) => (other.isLane === cell.isLane ? 8 : 1));
  const weight = sum(pulls);
  const x = sum(neighbours.map((other, at) => inLine(cell, other) * pulls[at])) / weight;
  return weight ? { x, weight } : { x: cell.x, weight: 0.1 };
}

/**
 * Where a cell would be if its edge to a neighbour were vertical.
 * @param {Cell} cell
 * @param {Cell} other
 */
function inLine(cell, other) {
  return other.x + (other.layer < cell.layer ? other.outlet - cell.inlet : other.inlet - cell.outlet);
}

/**
 * The least distance between the middles of two cells in a layer.
 * @param {Cell} a
 * @param {Cell} b
 */
function distance(a, b) {
  return (a.width + b.width) / 2 + (a.item || b.item ? BOX_GAP : LANE_GAP);
}

/**
 * Makes each lane, and each unbranched chain of boxes, vertical if there is room.
 * @param {Cell[][]} layers
 */
function straighten(layers) {
  const alike = (/** @type {Cell} */ cell, /** @type {Cell[]} */ others) =>
    others.filter((other) => other.isLane === cell.isLane);
  const next = (/** @type {Cell} */ cell) => {
    const [lower, ...others] = alike(cell, cell.below);
    return lower && others.length === 0 && alike(lower, lower.above).length === 1 ? lower : undefined;
  };
  const firsts = layers.flat().filter((cell) => !cell.above.some((upper) => next(upper) === cell));
  // A chain that moves may make room for another.
  for (const first of [...firsts, ...firsts, ...firsts]) {
    const links = [];
    for (let cell = first, shift = 0, lower; ; shift += cell.outlet - lower.inlet, cell = lower) {
      links.push({ cell, shift });
      if (!(lower = next(cell))) break;
    }
    let [low, high] = [-Infinity, Infinity];
    for (const { cell, shift } of links) {
      const layer = layers[cell.layer];
      const [left, right] = [-1, 1].map((side) => layer[layer.indexOf(cell) + side]);
      if (left) low = Math.max(low, left.x + distance(left, cell) - shift);
      if (right) high = Math.min(high, right.x - distance(cell, right) - shift);
    }
    const x = Math.max(low, Math.min(high, sum(links.map(({ cell, shift }) => cell.x - shift)) / links.length));
    if (low <= high) links.forEach(({ cell, shift }) => (cell.x = x + shift));
  }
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
    cell.x = left ? left.x + distance(left, cell) : 0;
    let block = { shift: wishes[at].x - cell.x, weight: wishes[at].weight, cells: [cell] };
    for (let last; (last = blocks[blocks.length - 1]) && last.shift > block.shift; blocks.pop()) {
      const weight = last.weight + block.weight;
      block = {
        shift: (last.shift * last.weight + block.shift * block.weight) / weight,
        weight,
        cells: [...last.cells, ...block.cells],
      };
    }
    blocks.push(block);
  });
  blocks.forEach(({ shift, cells }) => cells.forEach((cell) => (cell.x += shift)));
}

/**
 * Gives the layers their heights, and draws the edges.
 * @param {Cell[][]} layers
 * @param {Cell[][]} back
 * @returns {Layout}
 */
function trace(layers, back) {
  const cells = layers.flat().filter((cell) => cell.item || cell.above.length || cell.below.length);
  const left = cells.reduce((least, cell) => Math.min(least, cell.x - cell.width / 2), Infinity);
  cells.forEach((cell) => (cell.x = Math.round(cell.x - left)));
  const heights = layers.map((layer) => most(layer.map((cell) => cell.height)));
  const tops = heights.map((_, layer) => sum(heights.slice(0, layer)) + layer * LAYER_GAP);

  const width = most(cells.map((cell) => cell.x + cell.width / 2)) + (back.length ? 24 : 0);
  const [inlet, outlet] = [layers[0][0], layers[layers.length - 1][0]].map((end) =>
    cells.includes(end) ? end.x - width / 2 : 0,
  );
  const layout = {
    places: new Map(),
    edges: "",
    backEdges: "",
    heads: "",
    width,
    height: tops[tops.length - 1],
    inlet,
    outlet,
  };
  for (const cell of cells) {
    const [top, bottom] = [tops[cell.layer], tops[cell.layer] + heights[cell.layer]];
    if (cell.item) layout.places.set(cell.item, { x: cell.x - cell.width / 2, y: top });
    if (cell.below.length) layout.edges += `M${cell.x + cell.outlet} ${top + cell.height}V${bottom}`;
    for (const upper of cell.above) {
      // Of several edges, each enters a box on the side that it comes from.
      const [from, reach] = [upper.x + upper.outlet, cell.item && !cell.item.isOpen ? cell.width / 2 - 12 : 0];
      const lean = (from - cell.x) * (Math.abs(from - cell.x) < reach / 2 ? 1 : cell.above.length > 1 ? 0.4 : 0);
      const x = cell.x + cell.inlet + Math.max(-reach, Math.min(reach, lean));
      const [start, end] = [top - LAYER_GAP, cell.item ? top - 4 : top];
      layout.edges += `M${from} ${start}C${from} ${start + 12} ${x} ${end - 12} ${x} ${end}`;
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
