// The bytes that are live at each step of the plan.

const MEMORY_KINDS = new Map([
  ["activations", "activations"],
  ["results", "outputs and caches"],
  ["staging", "streamed weights"],
]);

/**
 * @param {Part} part
 * @param {Graphs} graphs
 */
function showMemory(part, graphs) {
  const { steps, memory } = part;
  const shown = [...steps.keys()].filter((at) => toneOf(steps[at]) !== "port");
  const series = /** @type {const} */ (["activations", "results", "staging"])
    .map((kind) => ({ kind, bytes: shown.map((at) => memory[kind][at]) }))
    .filter(({ bytes }) => most(bytes) > 0);
  const totals = shown.map((_, place) => sum(series.map(({ bytes }) => bytes[place])));
  const peak = most(totals);

  const readout = html("p", "faint");
  const describe = (/** @type {number} */ place) => {
    const { name, nodes } = steps[shown[place]];
    const parts = series.map(({ kind, bytes }) => `${size(bytes[place])} of ${MEMORY_KINDS.get(kind)}`);
    fill(
      readout,
      `Step ${place + 1}, ${name}${nodes.length ? ` (${tail(nodes[nodes.length - 1], 70)})` : ""}: ${parts.join(", ")}.`,
    );
  };
  fill(
    byId("memory"),
    html(
      "div",
      "bar",
      html("h2", "", "Memory"),
      legend(
        series.map(({ kind }) => kind),
        (kind) => MEMORY_KINDS.get(kind) ?? kind,
      ),
    ),
    figures([
      ["live at the peak", size(peak)],
      ["live activations at most", size(most(memory.activations))],
      ["their slots", size(memory.arena_bytes)],
      ["if none shared a slot", size(memory.unshared_bytes)],
      ["weights", size(part.weight_bytes)],
    ]),
    peak > 0 && memoryChart(series, totals, describe, (place) => graphs.show(shown[place])),
    readout,
  );
}

/**
 * Stacked areas, with a column for each step. A cursor starts at the peak and follows the pointer.
 * @param {{kind: string, bytes: number[]}[]} series
 * @param {number[]} totals
 * @param {(place: number) => void} onhover
 * @param {(place: number) => void} onclick
 */
function memoryChart(series, totals, onhover, onclick) {
  const [width, height, left, right, top, bottom] = [1400, 210, 60, 1390, 8, 188];
  const [unit, stride] = [roundStep(most(totals) / 4), Math.max(1, roundStep(totals.length / 12))];
  const lines = Math.ceil(most(totals) / unit);
  const x = (/** @type {number} */ place) => left + ((right - left) * place) / totals.length;
  const y = (/** @type {number} */ bytes) => bottom - ((bottom - top) * bytes) / (lines * unit);

  // The tallest stack is drawn first, and each lower one over it.
  const stack = [...totals];
  const areas = [...series].reverse().map(({ kind, bytes }) => {
    const outline = stack.map((total, place) => `V${y(total).toFixed(1)}H${x(place + 1).toFixed(1)}`).join("");
    bytes.forEach((own, place) => (stack[place] -= own));
    const floor = stack
      .map((total, place) => `V${y(total).toFixed(1)}H${x(place).toFixed(1)}`)
      .reverse()
      .join("");
    return svg("path", { class: `area ${kind}`, d: `M${left} ${bottom}${outline}${floor}z` });
  });
  const levels = Array.from({ length: lines + 1 }, (_, line) => line * unit).flatMap((bytes) => [
    svg("path", { class: "grid", d: `M${left} ${y(bytes)}H${right}` }),
    svg("text", { class: "small", x: left - 5, y: y(bytes) + 4, "text-anchor": "end" }, size(bytes)),
  ]);
  const numbers = [...totals.keys()]
    .filter((place) => (place + 1) % stride === 0)
    .map((place) => {
      return svg(
        "text",
        { class: "small", x: x(place + 0.5), y: bottom + 14, "text-anchor": "middle" },
        String(place + 1),
      );
    });
  const cursor = svg("path", { class: "cursor" });
  const chart = svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Memory by step" },
    ...levels,
    ...numbers,
    ...areas,
    cursor,
  );

  const point = (/** @type {number} */ place) => {
    cursor.setAttribute("d", `M${x(place + 0.5)} ${top}V${bottom}`);
    onhover(place);
  };
  const columnAt = (/** @type {MouseEvent} */ event) => {
    const frame = chart.getBoundingClientRect();
    const fraction = (((event.clientX - frame.x) * width) / frame.width - left) / (right - left);
    return Math.max(0, Math.min(totals.length - 1, Math.floor(fraction * totals.length)));
  };
  chart.onpointermove = (event) => point(columnAt(event));
  chart.onclick = (event) => onclick(columnAt(event));
  point(totals.indexOf(most(totals)));
  return chart;
}

/**
 * The least of 1, 2, 5, 10, 20, ... that is at least the value.
 * @param {number} value
 */
function roundStep(value) {
  const decade = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return ([1, 2, 5].find((factor) => factor * decade >= value) ?? 10) * decade;
}
