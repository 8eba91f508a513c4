// Each kernel's time and rates: as a table, and as a point under the roofline.

/** @typedef {Cost & {name: string, tone: string, first: number, nodes: string[]}} KernelRow `first` is a step, or -1. */

/**
 * @param {Part} part
 * @param {Graphs} graphs
 */
function showKernels(part, graphs) {
  const [{ steps, timing }, roof] = [part, part.roof.rates.best];
  const dispatches = groupBy(
    steps.filter((step) => step.kind === "kernel" && step.calls > 0),
    (step) => step.name,
  );
  /** @type {KernelRow[]} */
  const kernels = [...dispatches].map(([name, some]) => {
    return { ...totalCost(some), name, tone: toneOf(some[0]), first: steps.indexOf(some[0]), nodes: some[0].nodes };
  });
  const moves = movesOf(part).map((it) => ({ ...it, name: it.kernel, tone: "move", first: -1, nodes: [] }));
  const rows = [...kernels, ...moves].sort((a, b) => b.ms - a.ms);
  const total = runCost(part).ms;
  const show = (/** @type {KernelRow} */ row) => void (row.first >= 0 && graphs.show(row.first));

  const listed = table(
    [
      { title: "kernel", value: (row) => row.name, show: (row) => html("span", `swatch ${row.tone}`, row.name) },
      { title: "calls", value: (row) => row.calls },
      column(timing.kind === "measured" ? "time" : "predicted time", (row) => row.ms, duration),
      { title: "share", value: (row) => row.ms, show: (row) => shareBar(row.ms / total, row.tone) },
      column("GFLOP/s", (row) => rate(row.flops, row.ms), rounded),
      column("GB/s", (row) => rate(row.bytes, row.ms), rounded),
      column("FLOP/B", (row) => row.flops / (row.bytes || 1), rounded),
      ...(timing.kind === "measured"
        ? [
            column(
              "of roof",
              (row) => roofTime(row, roof) / row.ms,
              (it) => `${(100 * it).toFixed(0)}%`,
            ),
          ]
        : []),
      {
        title: "first computes",
        value: (row) => row.nodes.join(", "),
        show: (row) => html("span", "clipped", row.nodes.join(", ")),
      },
    ],
    rows,
    show,
  );

  fill(
    byId("kernels"),
    html(
      "div",
      "bar",
      html("h2", "", "Kernels"),
      html(
        "span",
        "faint",
        `Layers of one shape share a kernel. The roof: ${part.roof.basis}. Data in a cache can beat its slope, and work that Winograd or zeros save its top.`,
      ),
    ),
    html(
      "div",
      "split",
      roofline(
        rows.filter((row) => row.flops > 0 && row.bytes > 0 && row.ms > 0),
        part,
        show,
      ),
      listed,
    ),
  );
}

/**
 * Both axes are logarithmic, and a point's area is its kernel's time.
 * @param {KernelRow[]} rows
 * @param {Part} part
 * @param {(row: KernelRow) => void} show
 */
function roofline(rows, part, show) {
  const [{ timing }, roof, total] = [part, part.roof.rates.best, runCost(part).ms];
  const [width, height, left, right, top, bottom] = [520, 372, 46, 508, 10, 336];
  const ridge = roof.gflops / roof.gb_per_s;
  const points = rows.map((row) => ({ row, intensity: row.flops / row.bytes, gflops: rate(row.flops, row.ms) }));
  const xs = logAxis([ridge / 8, ridge * 4, ...points.map((it) => it.intensity)], left, right);
  const ys = logAxis([roof.gflops / 10, roof.gflops * 1.3, ...points.map((it) => it.gflops)], bottom, top);

  const label = (
    /** @type {number} */ x,
    /** @type {number} */ y,
    /** @type {string} */ anchor,
    /** @type {string} */ text,
    more = {},
  ) => svg("text", { class: "small", x, y, "text-anchor": anchor, ...more }, text);
  const start = Math.max(xs.ticks[0], ys.ticks[0] / roof.gb_per_s);
  const [x0, y0, x1, y1] = [xs.at(start), ys.at(start * roof.gb_per_s), xs.at(ridge), ys.at(roof.gflops)];
  const slant = `rotate(${(Math.atan2(y1 - y0, x1 - x0) * 180) / Math.PI} ${x0} ${y0})`;
  const circles = points.map(({ row, intensity, gflops }) => {
    const hint = `${row.name}: ${duration(row.ms)}, ${rounded(gflops)} GFLOP/s, ${rounded(intensity)} FLOP/B`;
    const place = { cx: xs.at(intensity), cy: ys.at(gflops), r: 3 + 20 * Math.sqrt(row.ms / total) };
    return Object.assign(
      svg("circle", { class: `point ${row.tone} ${timing.kind}`, ...place }, svg("title", {}, hint)),
      { onclick: () => show(row) },
    );
  });
  return svg(
    "svg",
    { id: "roofline", class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Roofline" },
    ...xs.ticks.flatMap((it) => [
      svg("path", { class: "grid", d: `M${xs.at(it)} ${top}V${bottom}` }),
      label(xs.at(it), bottom + 14, "middle", String(it)),
    ]),
    ...ys.ticks.flatMap((it) => [
      svg("path", { class: "grid", d: `M${left} ${ys.at(it)}H${right}` }),
      label(left - 5, ys.at(it) + 4, "end", String(it)),
    ]),
    label((left + right) / 2, height - 5, "middle", "operations per byte"),
    label(-(top + bottom) / 2, 10, "middle", `GFLOP/s, ${timing.kind}`, { transform: "rotate(-90)" }),
    svg("path", { class: "roof", d: `M${x0} ${y0}L${x1} ${y1}H${right}` }),
    label(x1, y1 - 6, "start", `${rounded(roof.gflops)} GFLOP/s`),
    label(x0 + 16, y0 - 6, "start", `${rounded(roof.gb_per_s)} GB/s`, { transform: slant }),
    ...circles,
  );
}

/**
 * Whole decades that cover the values, at most five; what lies below sits on the edge.
 * @param {number[]} values
 * @param {number} from
 * @param {number} to
 */
function logAxis(values, from, to) {
  const logs = values.map(Math.log10).sort((a, b) => a - b);
  const high = Math.ceil(logs[logs.length - 1]);
  const low = Math.max(Math.floor(logs[0]), high - 5);
  return {
    ticks: Array.from({ length: high - low + 1 }, (_, step) => Number(`1e${low + step}`)),
    at: (/** @type {number} */ value) => from + ((to - from) * Math.max(0, Math.log10(value) - low)) / (high - low),
  };
}
