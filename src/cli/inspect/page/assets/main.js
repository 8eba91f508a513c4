// The head of the page, and the order of its sections.

/**
 * @param {Findings} report
 * @param {Part} part
 */
function showSummary({ source, losses }, part) {
  const [{ steps, timing }, roof] = [part, part.roof.rates.best];
  const [cost, kernels] = [runCost(part), steps.filter((step) => step.kind === "kernel")];
  const inputs = steps.filter((step) => step.kind === "input").map((step) => `${step.name}: ${step.detail}`);
  const given = inputs.slice(0, 4).join(", ") + (inputs.length > 4 ? ` and ${inputs.length - 4} more` : "");
  const sizes = Object.entries(part.sizes).map(([name, size]) => `${name}=${size}`);
  const isMeasured = timing.kind === "measured";
  const method = isMeasured ? `Times are medians of ${count(timing.runs, "run")} on ${timing.place}` : "Figures are";
  fill(
    byId("summary"),
    figures([
      ["ONNX nodes", source?.nodes.toLocaleString("en")],
      ["dispatches", kernels.length.toLocaleString("en")],
      ["kernels", String(new Set(kernels.map((step) => step.name)).size)],
      [`${timing.kind} time`, duration(cost.ms)],
      ["arithmetic", scaled(cost.flops, "FLOP")],
      ["rate", isMeasured && `${rounded(rate(cost.flops, cost.ms))} GFLOP/s`],
      [
        "of the roof",
        isMeasured && percent(sum(kernels.map((step) => Math.min(step.ms, roofTime(step, roof)))) / cost.ms),
      ],
      ["weights", size(part.weight_bytes)],
      ["activations", size(part.memory.arena_bytes)],
    ]),
    html(
      "p",
      "faint",
      `${method} for ${part.entry === "main" ? "" : `the entry ${part.entry} with `}${given || "no inputs"}.`,
      sizes.length > 0 && ` --dim sets ${sizes.slice(0, 6).join(", ")}.`,
    ),
    ...losses.map((loss) => html("p", "faint", `${loss}.`)),
    !isMeasured && html("p", "warning", `Times are predicted by the cost model, not measured: ${timing.reason}.`),
    part.has_guesses &&
      html(
        "p",
        "warning",
        `Data decides some sizes or conditions, so memory${isMeasured ? " rests" : " and times rest"} on guesses.`,
      ),
  );
}

/** @param {Findings} report */
function showReport(report) {
  const { description, parts } = report;
  const name = (/** @type {Part} */ part) => part.target + (description.ranks > 1 ? `, rank ${part.rank}` : "");
  const chooser = /** @type {HTMLSelectElement} */ (byId("part"));
  const choose = (/** @type {Part} */ part) => {
    chooser.selectedIndex = parts.indexOf(part);
    showSummary(report, part);
    const graphs = new Graphs(report, part);
    showKernels(part, graphs);
    showMemory(part, graphs);
    showSparsity(part);
    showOffload(part);
    showSharding(report, part, graphs, choose);
  };
  document.title = `${printable(report.file)} · Onrush`;
  fill(byId("title"), report.file);
  const origin = description.producer ? `from ${description.producer}, ` : "";
  fill(
    byId("subtitle"),
    `${origin}compiled to ${size(description.bytes)} by ${description.compiler} for ${parts.length > 1 ? "" : name(parts[0])}`,
  );
  fill(chooser, ...parts.map((part) => html("option", "", name(part)))).hidden = parts.length === 1;
  chooser.onchange = () => choose(parts[chooser.selectedIndex]);
  choose(parts.find((part) => part.timing.kind === "measured") ?? parts[0]);
}

showReport(JSON.parse(byId("report").textContent ?? ""));
