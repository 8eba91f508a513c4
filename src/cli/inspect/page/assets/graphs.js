// The graph before and after fusion, side by side. Selecting a node or a kernel shows its counterpart in the other.

const LONGEST_LIST = 60;

class Graphs {
  details = Object.assign(html("div", ""), { id: "details" });

  /**
   * @param {Findings} report
   * @param {Part} part
   */
  constructor({ source }, part) {
    this.part = part;
    this.nodes = source?.vertices ?? [];
    this.nodesByName = groupBy(
      [...this.nodes.keys()].filter((at) => this.nodes[at].kind === "node"),
      (at) => this.nodes[at].name,
    );
    this.matches = matchSteps(this.nodes, part.steps);
    /** @type {boolean[]} Whether each node only computes with sizes. */
    this.isOfShapes = [];
    this.nodes.forEach(({ operator, type, after }, at) => {
      const follows = operator === "Shape" || after.every((source) => this.isOfShapes[source]);
      this.isOfShapes.push(follows && type === "" && this.matches[at].steps.length === 0);
    });
    this.scopeOf = scoper(source ? [...this.nodesByName.keys()] : part.steps.flatMap((step) => step.nodes));

    const kernels = part.steps.filter((step) => step.kind === "kernel");
    const [nodes, steps] = [
      this.nodes.map((_, at) => this.nodeVertex(at)),
      part.steps.map((step) => this.stepVertex(step)),
    ];
    const computing = count(this.nodes.filter((node) => node.kind === "node").length, "node");
    this.before =
      source && new Pane("before", "Before fusion", computing, "node", nodes, (at) => this.selectNode(at, false));
    this.after = new Pane("after", "After fusion", count(kernels.length, "dispatch"), "step", steps, (at) =>
      this.selectStep(at, false),
    );

    const tones = new Set(
      [...steps, ...nodes]
        .map((vertex) => vertex.tone)
        .filter((tone) => tone !== "port")
        .sort(),
    );
    fill(
      byId("graphs"),
      html(
        "div",
        "bar",
        html("h2", "", "Graph"),
        ...this.searchBox(),
        legend(tones, (tone) => (tone === "folded" ? "no kernel" : tone)),
      ),
      !source &&
        html(
          "p",
          "faint",
          "An artifact does not hold the graph before fusion, only the nodes of each kernel. Inspect the ONNX model to see both.",
        ),
      html("div", source ? "panes" : "panes single", this.before?.element, this.after.element, this.details),
    );
    // The page opens on the slowest kernel, and prefers one that repeats, since that shows a typical layer.
    const bySpeed = [...groupBy(kernels, (step) => step.name).values()].sort(
      (a, b) => totalCost(b).ms - totalCost(a).ms,
    );
    const first = bySpeed.slice(0, 3).find((some) => some.length > 1) ?? bySpeed[0];
    this.selectStep(first ? part.steps.indexOf(first[0]) : 0, true);
  }

  /**
   * @param {number} at
   * @returns {Vertex}
   */
  nodeVertex(at) {
    const { kind, name, operator, type, after } = this.nodes[at];
    const common = { caption: briefType(type), after, ms: 0 };
    if (kind !== "node") return { ...common, title: name, tone: "port", signature: kind, scope: null, isPort: true };
    const kernel = this.matches[at].steps.map((it) => this.part.steps[it]).find((step) => step.kind === "kernel");
    const tone = kernel ? toneOf(kernel) : "folded";
    // Half of an export can be arithmetic on shapes. Each scope keeps that in a group, with no edges that lead into it.
    const scope = this.scopeOf(name);
    if (scope && this.isOfShapes[at]) {
      return {
        ...common,
        after: operator === "Shape" ? [] : after,
        title: operator,
        tone,
        signature: operator,
        scope: [...scope, "shapes"],
        isPort: false,
      };
    }
    return {
      ...common,
      title: operator,
      tone,
      isInferred: this.matches[at].isInferred,
      signature: `${operator} ${type}`,
      scope,
      isPort: false,
    };
  }

  /**
   * @param {Step} step
   * @returns {Vertex}
   */
  stepVertex(step) {
    const { kind, name, nodes, after, ms, flops, bytes } = step;
    const operator = (/** @type {string} */ node) =>
      this.nodes[this.nodesByName.get(node)?.[0] ?? -1]?.operator ?? node.replace(/.*\//, "");
    const [tone, anchor] = [
      toneOf(step),
      nodes.find((node) => HEAVY.test(operator(node))) ?? nodes[nodes.length - 1] ?? "",
    ];
    const scope = this.scopeOf(anchor);
    const work =
      anchor && tail(scope?.at(-1) ?? operator(anchor), 18) + (nodes.length > 1 ? ` +${nodes.length - 1}` : "");
    const cost = step.calls === 0 ? "not run" : kind === "kernel" ? duration(ms) : size(bytes);
    const caption = tone === "port" ? briefType(step.detail) : [work, cost].filter(Boolean).join(" · ");
    const signature = tone === "port" ? kind : `${name} ${flops}`;
    return { title: name, caption, tone, signature, scope, isPort: tone === "port", after, ms };
  }

  /**
   * @param {number} at
   * @param {boolean} reveals Whether it may be out of sight.
   */
  selectStep(at, reveals) {
    const [{ steps, weights, timing }, roof] = [this.part, this.part.roof.rates.best];
    const [step, nodes] = [steps[at], [...this.nodes.keys()].filter((it) => this.matches[it].steps.includes(at))];
    this.after.select([at], reveals);
    this.before?.select(nodes, true);
    const isKernel = step.kind === "kernel" && step.calls > 0;
    const isMeasured = isKernel && timing.kind === "measured";
    const bound = step.flops / roof.gflops > step.bytes / roof.gb_per_s ? "arithmetic" : "memory";
    fill(
      this.details,
      html("h2", `swatch ${toneOf(step)}`, step.name),
      html(
        "dl",
        "",
        ...definitions([
          [toneOf(step) === "port" ? step.kind : "among", step.detail],
          [
            `${timing.kind} time`,
            isKernel && `${duration(step.ms)}, ${percent(step.ms / runCost(this.part).ms)} of a run`,
          ],
          ["calls", step.calls !== 1 && toneOf(step) !== "port" && String(step.calls)],
          [
            "arithmetic",
            isKernel &&
              scaled(step.flops, "FLOP") + (isMeasured ? `, ${rounded(rate(step.flops, step.ms))} GFLOP/s` : ""),
          ],
          [
            "traffic",
            step.bytes > 0 && size(step.bytes) + (isMeasured ? `, ${rounded(rate(step.bytes, step.ms))} GB/s` : ""),
          ],
          [
            "roof",
            isKernel &&
              (isMeasured
                ? `${percent(roofTime(step, roof) / step.ms)} of the peak for ${bound}`
                : `bound by ${bound}`),
          ],
        ]),
      ),
      ...list(`computes ${count(step.nodes.length, "node")}`, step.nodes, (name) => {
        const node = this.nodesByName.get(name)?.[0];
        return node === undefined ? name : this.nodeLink(node);
      }),
      ...list(
        "and by inference",
        nodes.filter((it) => this.matches[it].isInferred),
        (it) => this.nodeLink(it),
      ),
      ...list(
        "weights",
        step.weights.map((id) => weights[id]),
        ([name, dtype, bytes]) => `${name}: ${dtype}, ${size(bytes)}`,
      ),
      ...list("reads from", [...new Set(step.after)], (it) => this.stepLink(it)),
      ...list(
        "read by",
        [...steps.keys()].filter((it) => steps[it].after.includes(at)),
        (it) => this.stepLink(it),
      ),
    );
  }

  /**
   * @param {number} at
   * @param {boolean} reveals
   */
  selectNode(at, reveals) {
    const [node, { steps, isInferred }] = [this.nodes[at], this.matches[at]];
    this.before?.select([at], reveals);
    this.after.select(steps, steps.length > 0);
    fill(
      this.details,
      html("h2", "", node.operator),
      html(
        "dl",
        "",
        ...definitions([
          ["name", node.name],
          ["type", node.type],
        ]),
      ),
      steps.length === 0 &&
        html(
          "p",
          "",
          "No kernel is known to compute this node. It was folded or merged with another, or it only moves indices.",
        ),
      ...list(isInferred ? "computed, by inference, in" : "computed by", node.kind === "node" ? steps : [], (it) =>
        this.stepLink(it),
      ),
      ...list("weights", node.weights, ([name, type]) => `${name}: ${type}`),
      ...list("reads from", [...new Set(node.after)], (it) => this.nodeLink(it)),
      ...list(
        "read by",
        [...this.nodes.keys()].filter((it) => this.nodes[it].after.includes(at)),
        (it) => this.nodeLink(it),
      ),
    );
  }

  /** @param {number} at */
  nodeLink(at) {
    const { operator, name } = this.nodes[at];
    return Object.assign(html("a", "", html("b", "", operator), " ", tail(name, 36)), {
      onclick: () => this.selectNode(at, true),
    });
  }

  /** @param {number} at */
  stepLink(at) {
    const { title, caption, tone } = this.after.vertices[at];
    return Object.assign(html("a", `swatch ${tone}`, html("b", "", title), " ", caption), {
      onclick: () => this.selectStep(at, true),
    });
  }

  /**
   * Selects a step from elsewhere on the page.
   * @param {number} at
   */
  show(at) {
    byId("graphs").scrollIntoView({ block: "nearest" });
    this.selectStep(at, true);
  }

  /** Typing marks and lists what has every word, and Enter goes from one to the next. */
  searchBox() {
    const input = Object.assign(html("input", ""), {
      id: "search",
      type: "search",
      placeholder: "Find a node, kernel or weight",
    });
    const status = Object.assign(html("span", "faint"), { id: "matches" });
    /** @type {(() => void)[]} */
    let matches = [];
    let next = 0;
    input.oninput = () => {
      const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
      const has = (/** @type {string[]} */ texts) =>
        words.length > 0 && words.every((word) => texts.some((it) => it.toLowerCase().includes(word)));
      const { steps, weights } = this.part;
      const nodes = [...this.nodes.entries()]
        .filter(([, it]) => has([it.name, it.operator, ...it.weights.map(([name]) => name)]))
        .map(([at]) => at);
      const found = [...steps.entries()]
        .filter(([, it]) => has([it.name, ...it.nodes, ...it.weights.map((id) => weights[id][0])]))
        .map(([at]) => at);
      if (this.before) Object.assign(this.before, { found: new Set(nodes) }).mark();
      Object.assign(this.after, { found: new Set(found) }).mark();
      matches = [
        ...nodes.map((at) => () => this.selectNode(at, true)),
        ...found.map((at) => () => this.selectStep(at, true)),
      ];
      next = 0;
      fill(
        status,
        words.length > 0 && `${this.before ? `${count(nodes.length, "node")}, ` : ""}${count(found.length, "step")}`,
      );
      fill(
        this.details,
        ...list("nodes", nodes, (at) => this.nodeLink(at)),
        ...list("steps", found, (at) => this.stepLink(at)),
      );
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

/**
 * `f32[bat, seq, 384]`, which fits in a box.
 * @param {string} type
 */
function briefType(type) {
  const short = (/** @type {string} */ name) =>
    name.length > 5 ? name.slice(0, name.startsWith("past") ? 4 : 3) : name;
  return type
    .replace(/^(b?f|u|i)[a-z]*(?=\d)/, "$1")
    .replace(/\[.*/, (shape) => shape.replace(/[A-Za-z_]{6,}/g, short));
}
