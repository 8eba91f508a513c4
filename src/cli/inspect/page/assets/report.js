// The report that the page draws. `../mod.rs` writes it. Every string in it may come from the model.

/**
 * @typedef {object} Findings
 * @property {string} file
 * @property {Description} description What `onrush inspect --json` prints.
 * @property {{vertices: SourceVertex[], nodes: number} | null} source
 * @property {string[]} losses
 * @property {{candidates: {shard: string, ms: number[], memory_bytes: number, fits: boolean}[]} | null} choice
 * @property {Prediction | null} prediction
 * @property {Part[]} parts
 *
 * @typedef {object} Description
 * @property {string} compiler
 * @property {string} producer
 * @property {number} bytes
 * @property {number} ranks
 * @property {string} [shard]
 *
 * @typedef {object} SourceVertex
 * @property {"input" | "node" | "output"} kind
 * @property {string} name
 * @property {string} operator
 * @property {string} type
 * @property {number[]} after
 * @property {[string, string][]} weights
 *
 * @typedef {object} Part
 * @property {string} target
 * @property {number} rank
 * @property {string} entry
 * @property {Record<string, number>} sizes
 * @property {Step[]} steps
 * @property {Memory} memory
 * @property {boolean} has_guesses
 * @property {{kind: "measured", runs: number, place: string, moves: Move[]} | {kind: "predicted", reason: string}} timing
 * @property {{rates: {best: Roof}, basis: string}} roof
 * @property {[name: string, dtype: string, bytes: number][]} weights
 * @property {number} weight_bytes
 * @property {Budget | null} budget
 * @property {SparsityNote[]} sparsity
 *
 * @typedef {{calls: number, flops: number, bytes: number, ms: number}} Cost Over one run.
 * @typedef {Cost & {kernel: string}} Move
 * @typedef {Cost & {kind: StepKind, name: string, nodes: string[], detail: string, after: number[], weights: number[]}} Step
 * @typedef {"input" | "kernel" | "move" | "collective" | "output"} StepKind
 * @typedef {{gflops: number, gb_per_s: number}} Roof
 * @typedef {{activations: number[], results: number[], staging: number[], arena_bytes: number, unshared_bytes: number}} Memory
 * @typedef {{weight: string, elements: number, zeros: number, pattern: string, choice: string, reason: string}} SparsityNote
 *
 * @typedef {object} Prediction
 * @property {string} cluster
 * @property {string} entry
 * @property {number} ms
 * @property {RankRow[]} rows
 * @property {string[]} notes
 *
 * @typedef {object} RankRow
 * @property {number[]} ranks
 * @property {number} compute_ms
 * @property {number} waiting_ms
 * @property {number} weight_bytes
 * @property {number} activation_bytes
 * @property {number} state_bytes
 * @property {number} sent_bytes
 * @property {number} artifact_share
 * @property {Record<string, number>} collectives
 *
 * @typedef {object} Budget
 * @property {"host" | "device"} memory
 * @property {number} bytes
 * @property {number} threads
 * @property {number} streamed_bytes
 * @property {number} by_row_bytes
 * @property {({name: string, peak: number} & Record<string, number>)[]} entries
 * @property {{name: string, needs: number | null}[]} left_out
 */

/**
 * @param {Cost[]} costs
 * @returns {Cost}
 */
function totalCost(costs) {
  const total = (/** @type {keyof Cost} */ key) => sum(costs.map((cost) => cost[key]));
  return { calls: total("calls"), flops: total("flops"), bytes: total("bytes"), ms: total("ms") };
}

/**
 * All that takes time in a run.
 * @param {Part} part
 * @returns {Cost}
 */
function runCost(part) {
  return totalCost([...part.steps.filter((step) => step.kind === "kernel"), ...movesOf(part)]);
}

/**
 * The steps that only move bytes, by kind.
 * @param {Part} part
 * @returns {Move[]}
 */
function movesOf({ steps, timing }) {
  if (timing.kind === "measured") return timing.moves;
  const kinds = groupBy(
    steps.filter((step) => step.kind === "move" && step.calls > 0),
    (step) => step.name,
  );
  return [...kinds].map(([kernel, some]) => ({ ...totalCost(some), kernel }));
}

/**
 * The class that colours a step.
 * @param {{kind: StepKind, name: string}} step
 */
function toneOf({ kind, name }) {
  if (kind === "input" || kind === "output") return "port";
  return kind === "kernel" ? (/^[a-z]+/.exec(name)?.[0] ?? "map") : kind;
}

/**
 * The least time that the roof allows, in milliseconds.
 * @param {Cost} cost
 * @param {Roof} roof
 */
function roofTime({ flops, bytes }, roof) {
  return Math.max(flops / roof.gflops, bytes / roof.gb_per_s) / 1e6;
}

/**
 * For each vertex of a graph, those that read from it.
 * @param {{after: number[]}[]} vertices
 */
function usersOf(vertices) {
  /** @type {number[][]} */
  const users = vertices.map(() => []);
  vertices.forEach((vertex, index) => vertex.after.forEach((source) => users[source].push(index)));
  return users;
}

/** @param {number[]} numbers */
function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

/**
 * The greatest, or 0. Spreading a long list into `Math.max` would overflow the stack.
 * @param {number[]} numbers
 */
function most(numbers) {
  return numbers.reduce((greatest, number) => Math.max(greatest, number), 0);
}

/**
 * @template T, K
 * @param {Iterable<T>} items
 * @param {(item: T) => K} key
 * @returns {Map<K, T[]>}
 */
function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const group = key(item);
    if (!groups.has(group)) groups.set(group, []);
    groups.get(group).push(item);
  }
  return groups;
}
