// The graph before and after fusion, side by side. Selecting a node or a kernel shows its counterpart in the other.

/** A kernel belongs in the scope of such a node, if it computes one. */
const HEAVY = /matmul|gemm|conv|einsum|softmax|attention/i;
const LONGEST_LIST = 60;

class Graphs {
  details = Object.assign(html("div", ""), { id: "details" });

  /** @param {Findings} report @param {Part} part */
  constructor({ source }, part) {
    this.part = part;
    this.nodes = source?.vertices ?? [];
    this.nodesByName = groupBy([...this.nodes.keys()].filter((at) => this.nodes[at].kind === "node"), (at) => this.nodes[at].name);
    const uses = part.steps.flatMap((step, at) => step.nodes.map((name) => ({ name, at })));
    this.usesByName = groupBy(uses, (use) => use.name);
    this.scopeOf = scoper([...(source ? this.nodesByName : this.usesByName).keys()]);

    const kernels = part.steps.filter((step) => step.kind === "kernel");
    const [nodes, steps] = [this.nodes.map((_, at) => this.nodeVertex(at)), part.steps.map((step) => this.stepVertex(step))];
    const computing = count(this.nodes.filter((node) => node.kind === "node").length, "node");
    this.before = source && new Pane("before", "Before fusion", `${computing}, without constants`, "node", nodes, (at) => this.selectNode(at, false));
    this.after = new Pane("after", "After fusion", count(kernels.length, "dispatch"), "step", steps, (at) => this.selectStep(at, false));

    const tones = new Set([...steps, ...nodes].map((vertex) => vertex.tone).filter((tone) => tone !== "port").sort());
    fill(
      byId("graphs"),
      html("div", "bar", html("h2", "", "Graph"), ...this.searchBox(), legend(tones, (tone) => (tone === "folded" ? "no kernel" : tone))),
      !source && html("p", "faint", "An artifact does not hold the graph before fusion, only the nodes of each kernel. Inspect the ONNX model to see both."),
      html("div", source ? "panes" : "panes single", this.before?.element, this.after.element, this.details),
    );
    const slowest = [...groupBy(kernels, (step) => step.name).values()].sort((a, b) => totalCost(b).ms - totalCost(a).ms)[0];
    this.selectStep(slowest ? part.steps.indexOf(slowest[0]) : 0, true);
  }

  /** The steps that compute a node. @param {number} at */
  stepsOf(at) {
    const { kind, name } = this.nodes[at];
    if (kind === "node") return (this.usesByName.get(name) ?? []).map((use) => use.at);
    return [...this.part.steps.keys()].filter((it) => this.part.steps[it].kind === kind && this.part.steps[it].name === name);
  }

  /** The nodes that a step computes. @param {Step} step */
  nodesOf({ kind, name, nodes }) {
    if (kind !== "input" && kind !== "output") return nodes.flatMap((node) => this.nodesByName.get(node) ?? []);
    return [...this.nodes.keys()].filter((at) => this.nodes[at].kind === kind && this.nodes[at].name === name);
  }

  /** @param {number} at @returns {Vertex} */
  nodeVertex(at) {
    const { kind, name, operator, type, after } = this.nodes[at];
    const common = { caption: briefType(type), after, ms: 0 };
    if (kind !== "node") return { ...common, title: name, tone: "port", signature: kind, scope: null, isPort: true };
    const kernel = this.stepsOf(at).map((it) => this.part.steps[it]).find((step) => step.kind === "kernel");
    const tone = kernel ? toneOf(kernel) : "folded";
    return { ...common, title: operator, tone, signature: `${operator} ${type}`, scope: this.scopeOf(name), isPort: false };
  }

  /** @param {Step} step @returns {Vertex} */
  stepVertex(step) {
    const { kind, name, nodes, after, ms, flops, bytes } = step;
    const operator = (/** @type {string} */ node) => this.nodes[this.nodesByName.get(node)?.[0] ?? -1]?.operator ?? node.replace(/.*\//, "");
    const [tone, anchor] = [toneOf(step), nodes.find((node) => HEAVY.test(operator(node))) ?? nodes[nodes.length - 1] ?? ""];
    const work = anchor && tail(operator(anchor), 18) + (nodes.length > 1 ? ` +${nodes.length - 1}` : "");
    const cost = step.calls === 0 ? "not run" : kind === "kernel" ? duration(ms) : size(bytes);
    const caption = tone === "port" ? briefType(step.detail) : [work, cost].filter(Boolean).join(" · ");
    const signature = tone === "port" ? kind : `${name} ${flops}`;
    return { title: name, caption, tone, signature, scope: this.scopeOf(anchor), isPort: tone === "port", after, ms };
  }

  /** @param {number} at @param {boolean} reveals Whether it may be out of sight. */
  selectStep(at, reveals) {
    const [{ steps, weights, timing }, roof] = [this.part, this.part.roof.rates.best];
    const [step, nodes] = [steps[at], this.nodesOf(steps[at])];
    this.after.select([at], reveals);
    this.before?.select(nodes, true);
    const isKernel = step.kind === "kernel" && step.calls > 0;
    const isMeasured = isKernel && timing.kind === "measured";
    const bound = step.flops / roof.gflops > step.bytes / roof.gb_per_s ? "arithmetic" : "memory";
    fill(
      this.details,
      html("h2", `swatch ${toneOf(step)}`, step.name),
      html("dl", "", ...definitions([
        [toneOf(step) === "port" ? step.kind : "among", step.detail],
        [`${timing.kind} time`, isKernel && `${duration(step.ms)}, ${percent(step.ms / runCost(this.part).ms)} of a run`],
        ["calls", step.calls !== 1 && toneOf(step) !== "port" && String(step.calls)],
        ["arithmetic", isKernel && scaled(step.flops, "FLOP") + (isMeasured ? `, ${rounded(rate(step.flops, step.ms))} GFLOP/s` : "")],
        ["traffic", step.bytes > 0 && size(step.bytes) + (isMeasured ? `, ${rounded(rate(step.bytes, step.ms))} GB/s` : "")],
        ["roof", isKernel && (isMeasured ? `${percent(roofTime(step, roof) / step.ms)} of the peak for ${bound}` : `bound by ${bound}`)],
      ])),
      ...list(`computes ${count(step.nodes.length, "node")}`, step.nodes, (name) => {
        const node = this.nodesByName.get(name)?.[0];
        return node === undefined ? name : this.nodeLink(node);
      }),
      ...list("weights", step.weights.map((id) => weights[id]), (it) => `${it.name}: ${it.dtype}, ${size(it.size)}`),
      ...list("reads from", [...new Set(step.after)], (it) => this.stepLink(it)),
      ...list("read by", [...steps.keys()].filter((it) => steps[it].after.includes(at)), (it) => this.stepLink(it)),
    );
  }

  /** @param {number} at @param {boolean} reveals */
  selectNode(at, reveals) {
    const [node, steps] = [this.nodes[at], this.stepsOf(at)];
    this.before?.select([at], reveals);
    this.after.select(steps, steps.length > 0);
    fill(
      this.details,
      html("h2", "", node.operator),
      html("dl", "", ...definitions([["name", node.name], ["type", node.type]])),
      steps.length === 0 && html("p", "", "No kernel names this node: it was folded, rewritten or merged with another, or it only moves indices."),
      ...list("computed by", node.kind === "node" ? steps : [], (it) => this.stepLink(it)),
      ...list("weights", node.weights, ([name, type]) => `${name}: ${type}`),
      ...list("reads from", [...new Set(node.after)], (it) => this.nodeLink(it)),
      ...list("read by", [...this.nodes.keys()].filter((it) => this.nodes[it].after.includes(at)), (it) => this.nodeLink(it)),
    );
  }

  /** @param {number} at */
  nodeLink(at) {
    const { operator, name } = this.nodes[at];
    return Object.assign(html("a", "", html("b", "", operator), " ", name), { onclick: () => this.selectNode(at, true) });
  }

  /** @param {number} at */
  stepLink(at) {
    const { title, caption, tone } = this.after.vertices[at];
    return Object.assign(html("a", `swatch ${tone}`, html("b", "", title), " ", caption), { onclick: () => this.selectStep(at, true) });
  }

  /** Selects a step from elsewhere on the page. @param {number} at */
  show(at) {
    byId("graphs").scrollIntoView({ block: "nearest" });
    this.selectStep(at, true);
  }

  /** Typing marks and lists what has every word, and Enter goes from one to the next. */
  searchBox() {
    const input = Object.assign(html("input", ""), { id: "search", type: "search", placeholder: "Find a node, operator, kernel or weight" });
    const status = Object.assign(html("span", "faint"), { id: "matches" });
    /** @type {(() => void)[]} */
    let matches = [];
    let next = 0;
    input.oninput = () => {
      const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
      const has = (/** @type {string[]} */ texts) => words.length > 0 && words.every((word) => texts.some((it) => it.toLowerCase().includes(word)));
      const { steps, weights } = this.part;
      const nodes = [...this.nodes.entries()].filter(([, it]) => has([it.name, it.operator, ...it.weights.map(([name]) => name)])).map(([at]) => at);
      const found = [...steps.entries()].filter(([, it]) => has([it.name, ...it.nodes, ...it.weights.map((id) => weights[id].name)])).map(([at]) => at);
      if (this.before) Object.assign(this.before, { found: new Set(nodes) }).mark();
      Object.assign(this.after, { found: new Set(found) }).mark();
      matches = [...nodes.map((at) => () => this.selectNode(at, true)), ...found.map((at) => () => this.selectStep(at, true))];
      next = 0;
      fill(status, words.length > 0 && `${this.before ? `${count(nodes.length, "node")}, ` : ""}${count(found.length, "step")}`);
      fill(this.details, ...list("nodes", nodes, (at) => this.nodeLink(at)), ...list("steps", found, (at) => this.stepLink(at)));
    };
    input.onkeydown = (event) => void (event.key === "Enter" && matches[next++ % matches.length]?.());
    return [input, status];
  }
}

/**
 * A heading and its list, or nothing.
 * @template T
 * @param {string} heading
 * @param {T[]} items
 * @param {(item: T) => Content} show
 */
function list(heading, items, show) {
  const more = items.length > LONGEST_LIST && html("li", "faint", `and ${items.length - LONGEST_LIST} more`);
  const lines = items.slice(0, LONGEST_LIST).map((item) => html("li", "", show(item)));
  return items.length ? [html("h3", "", heading), html("ul", "", ...lines, more)] : [];
}

/** `f32[bat, seq, 384]`, which fits in a box. @param {string} type */
function briefType(type) {
  const short = (/** @type {string} */ name) => (name.length > 5 ? name.slice(0, name.startsWith("past") ? 4 : 3) : name);
  return type.replace(/^(b?f|u|i)[a-z]*(?=\d)/, "$1").replace(/\[.*/, (shape) => shape.replace(/[A-Za-z_]{6,}/g, short));
}
