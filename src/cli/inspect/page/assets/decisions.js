// What the compiler decided about zeros, a memory budget and ranks.

/** What a budget's room goes to, by the report's name for it. */
const PURPOSES = new Map([
  ["weights", "resident weights"],
  ["staging", "staging"],
  ["arena", "activations"],
  ["state", "state"],
  ["inputs", "inputs"],
  ["outputs", "outputs"],
  ["threads", "stacks and scratch"],
  ["tokenizer", "tokenizer"],
  ["code", "code"],
  ["manifest", "manifest"],
  ["program", "program and libraries"],
]);

/**
 * @param {string} id
 * @param {string} title
 * @param {string} summary
 * @param {Content[]} contents
 */
function showDecision(id, title, summary, ...contents) {
  fill(byId(id), html("div", "bar", html("h2", "", title), html("span", "faint", summary)), ...contents);
}

/** @param {Part} part */
function showSparsity({ sparsity }) {
  if (sparsity.length === 0) return showDecision("sparsity", "Sparsity", "No weight is noted as having many zeros.");
  const choices = [...groupBy(sparsity, (note) => note.choice)].map(([choice, notes]) => `${notes.length} ${choice}`);
  showDecision(
    "sparsity",
    "Sparsity",
    `${count(sparsity.length, "weight")} with many zeros: ${choices.join(", ")}.`,
    table(
      [
        { title: "weight", value: (note) => note.weight },
        { title: "elements", value: (note) => note.elements, show: (note) => note.elements.toLocaleString("en") },
        {
          title: "zeros",
          value: (note) => note.zeros / note.elements,
          show: (note) => shareBar(note.zeros / note.elements, "sparse"),
        },
        { title: "pattern", value: (note) => note.pattern },
        { title: "stored", value: (note) => note.choice },
        { title: "because", value: (note) => note.reason },
      ],
      sparsity,
    ),
  );
}

/** @param {Part} part */
function showOffload({ budget, steps }) {
  if (!budget) return showDecision("offload", "Offload", "There is no memory budget, so every weight stays in memory.");
  const place = budget.memory === "host" ? `with ${count(budget.threads, "thread")}` : "on the GPU";
  const moved = (/** @type {string} */ name) =>
    totalCost(steps.filter((step) => step.kind === "move" && step.name === name)).bytes;
  const entries = budget.entries.flatMap(({ name, peak, ...parts }) => [
    html("h3", "", `entry ${name} takes at most ${size(peak)}`),
    table(
      [
        { title: "for", value: ([purpose]) => purpose },
        column("size", ([, bytes]) => bytes, size),
        {
          title: "of the budget",
          value: ([, bytes]) => bytes,
          show: ([, bytes]) => shareBar(bytes / budget.bytes, "staging"),
        },
      ],
      [...PURPOSES]
        .map(([key, purpose]) => /** @type {const} */ ([purpose, parts[key]]))
        .filter(([, bytes]) => bytes > 0),
    ),
  ]);
  const leftOut = budget.left_out.map(({ name, needs }) => {
    return html(
      "p",
      "",
      `The entry ${name} is left out: ${needs === null ? "its sizes have no bound" : `it needs ${size(needs)}`}.`,
    );
  });
  showDecision(
    "offload",
    "Offload",
    `Where the room goes ${place}, at the largest sizes that the artifact allows.`,
    figures([
      ["budget", size(budget.bytes)],
      ["weights streamed", size(budget.streamed_bytes)],
      ["tables read by row", size(budget.by_row_bytes)],
      ["cache fetched in a run", moved("fetch") > 0 && size(moved("fetch"))],
    ]),
    ...entries,
    ...leftOut,
  );
}

/**
 * @param {Findings} report
 * @param {Part} part
 * @param {Graphs} graphs
 * @param {(part: Part) => void} choose
 */
function showSharding({ description, parts, prediction, choice }, part, graphs, choose) {
  if (!prediction) return showDecision("sharding", "Sharding", "The model runs as one rank.");
  const call = prediction.entry === "main" ? "A run" : `A step of ${prediction.entry}`;
  const started = (/** @type {RankRow} */ row) =>
    Object.entries(row.collectives)
      .map(([name, times]) => `${times} ${name}`)
      .join(", ");
  showDecision(
    "sharding",
    "Sharding",
    `${description.shard} over ${count(description.ranks, "rank")}. ${call} is predicted to take ${duration(prediction.ms)} on ${prediction.cluster}.`,
    table(
      [
        { title: "ranks", value: (row) => row.ranks.join(", ") },
        column("compute", (row) => row.compute_ms, duration),
        column("waiting", (row) => row.waiting_ms, duration),
        column("weights", (row) => row.weight_bytes, size),
        column("activations", (row) => row.activation_bytes, size),
        column("state", (row) => row.state_bytes, size),
        column("sent", (row) => row.sent_bytes, size),
        { title: "of the artifact", value: (row) => row.artifact_share, show: (row) => shareBar(row.artifact_share) },
        { title: "collectives", value: started },
      ],
      prediction.rows,
      (row) => choose(parts.find((it) => it.target === part.target && it.rank === row.ranks[0]) ?? part),
    ),
    ...prediction.notes.map((note) => html("p", "faint", note)),
    choice && html("h3", "", "what auto tried, the chosen split first"),
    choice &&
      table(
        [
          { title: "split", value: (it) => it.shard },
          { title: "predicted time", value: (it) => it.ms[0], show: (it) => it.ms.map(duration).join(", ") },
          column("memory of a rank", (it) => it.memory_bytes, size),
          { title: "fits", value: (it) => (it.fits ? "yes" : "no") },
        ],
        choice.candidates,
      ),
    html("h3", "", `collectives of rank ${part.rank}`),
    table(
      [
        {
          title: "collective",
          value: (step) => step.name,
          show: (step) => html("span", "swatch collective", step.name),
        },
        { title: "among", value: (step) => step.detail },
        { title: "calls", value: (step) => step.calls },
        column("data", (step) => step.bytes, size),
        { title: "for", value: (step) => step.nodes.join(", ") },
      ],
      part.steps.filter((step) => step.kind === "collective"),
      (step) => graphs.show(part.steps.indexOf(step)),
    ),
  );
}
