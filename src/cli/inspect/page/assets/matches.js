// Joins the nodes of the model to the steps of the plan.

/** A kernel belongs in the scope of such a node, if it computes one. */
const HEAVY = /matmul|gemm|conv|einsum|softmax|attention/i;

/**
 * Which steps compute each node. A step names its nodes, but a rewrite, such as the one that makes attention, keeps only
 * one name of those that it replaces. The others are inferred from their neighbours.
 * @param {SourceVertex[]} nodes
 * @param {Step[]} steps
 * @returns {{steps: number[], isInferred: boolean}[]}
 */
function matchSteps(nodes, steps) {
  const keys = (/** @type {Step} */ step) =>
    toneOf(step) === "port" ? [`${step.kind} ${step.name}`] : step.nodes.map((name) => `node ${name}`);
  const named = groupBy(
    steps.flatMap((step, at) => keys(step).map((key) => ({ key, at }))),
    (use) => use.key,
  );
  const matches = nodes.map(({ kind, name }) => ({
    steps: (named.get(`${kind} ${name}`) ?? []).map((use) => use.at),
    isInferred: false,
  }));
  const users = usersOf(nodes);
  // A node without a type only works on shapes or constants.
  const isOpen = (/** @type {number} */ at) =>
    nodes[at].kind === "node" && nodes[at].type !== "" && matches[at].steps.length === 0;
  const infer = (/** @type {number} */ at, /** @type {number[]} */ neighbours) => {
    const kernels = new Set(
      neighbours.flatMap((it) => matches[it].steps).filter((it) => steps[it].kind !== "collective"),
    );
    if (kernels.size === 1 && steps[[...kernels][0]].kind === "kernel")
      matches[at] = { steps: [...kernels], isInferred: true };
  };

  // Products of one value with several weights are merged into one, and their biases with them.
  nodes.forEach(({ operator, after, weights }, at) => {
    if (!isOpen(at) || weights.length === 0 || after.length !== 1) return;
    if (HEAVY.test(operator))
      infer(
        at,
        users[after[0]].filter((it) => nodes[it].operator === operator),
      );
    else if (HEAVY.test(nodes[after[0]].operator)) infer(at, after);
  });
  for (let at = nodes.length - 1; at >= 0; at--) {
    if (isOpen(at) && nodes[at].weights.length === 0 && !users[at].some(isOpen)) infer(at, users[at]);
  }
  return matches;
}
