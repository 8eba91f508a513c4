// Figures as text, and text as elements. Strings enter the page only here, and only as text nodes.

/** @typedef {Node | string | false | null | undefined} Content */

/**
 * Spells out controls, and the invisible characters that reorder or hide text.
 * @param {string} text
 */
function printable(text) {
  const steering = /[\p{Cc}\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff\u{e0000}-\u{e007f}]/gu;
  return text.replace(steering, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Content[]} contents
 */
function fill(element, ...contents) {
  element.replaceChildren();
  for (const content of contents) {
    if (content) element.append(typeof content === "string" ? printable(content) : content);
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string} classes
 * @param {Content[]} contents
 */
function html(tag, classes, ...contents) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  return fill(element, ...contents);
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Content[]} contents
 */
function svg(tag, attributes, ...contents) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return fill(element, ...contents);
}

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} label
 * @param {() => void} onclick
 */
function button(label, onclick) {
  return Object.assign(html("button", "", label), { onclick });
}

/** @param {[string, Content][]} pairs */
function definitions(pairs) {
  return pairs.filter(([, value]) => value).flatMap(([term, value]) => [html("dt", "", term), html("dd", "", value)]);
}

/**
 * A row of large figures.
 * @param {[string, Content][]} pairs
 */
function figures(pairs) {
  return html(
    "dl",
    "figures",
    ...pairs.filter(([, value]) => value).map((pair) => html("div", "", ...definitions([pair]))),
  );
}

/**
 * @param {Iterable<string>} tones
 * @param {(tone: string) => string} name
 */
function legend(tones, name = (tone) => tone) {
  return html("div", "legend", ...[...tones].map((tone) => html("span", `swatch ${tone}`, name(tone))));
}

/**
 * A percentage over a bar of that length.
 * @param {number} fraction
 * @param {string} tone
 */
function shareBar(fraction, tone = "") {
  const bar = html("span", `share ${tone}`, percent(fraction));
  bar.style.setProperty("--share", percent(fraction));
  return bar;
}

/**
 * A table that a click on a heading sorts.
 * @template T
 * @param {{title: string, value: (row: T) => number | string, show?: (row: T) => Content}[]} columns
 * @param {T[]} rows
 * @param {(row: T) => void} [onclick]
 */
function table(columns, rows, onclick) {
  const classes = columns.map(({ value }) => (rows.length && typeof value(rows[0]) === "number" ? "number" : ""));
  const lines = rows.map((row) => {
    const cells = columns.map(({ value, show }, at) => html("td", classes[at], show ? show(row) : String(value(row))));
    return { row, line: Object.assign(html("tr", onclick ? "link" : "", ...cells), { onclick: () => onclick?.(row) }) };
  });
  const body = html("tbody", "");
  const headings = columns.map(({ title }, at) => html("th", classes[at], title));
  columns.forEach(({ value }, at) => {
    headings[at].onclick = () => {
      const sign = headings[at].ariaSort === "descending" ? 1 : -1;
      headings.forEach((heading) => (heading.ariaSort = null));
      headings[at].ariaSort = sign > 0 ? "ascending" : "descending";
      lines.sort((a, b) => sign * (Number(value(a.row) > value(b.row)) - Number(value(a.row) < value(b.row))));
      lines.forEach(({ line }) => body.append(line));
    };
  });
  lines.forEach(({ line }) => body.append(line));
  return html("div", "scroll", html("table", "", html("thead", "", html("tr", "", ...headings)), body));
}

/**
 * A column of figures.
 * @template T
 * @param {string} title
 * @param {(row: T) => number} value
 * @param {(value: number) => string} format
 */
function column(title, value, format) {
  return { title, value, show: (/** @type {T} */ row) => format(value(row)) };
}

/**
 * Three significant digits, or all before the point.
 * @param {number} value
 */
function rounded(value) {
  return Number.isFinite(value) ? value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0) : "–";
}

/**
 * `1.50 GFLOP`.
 * @param {number} value
 * @param {string} unit
 */
function scaled(value, unit) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(value, 1)) / 3));
  return `${power ? rounded(value / 1000 ** power) : Math.round(value)} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

/** @param {number} bytes */
function size(bytes) {
  return scaled(bytes, "B");
}

/** @param {number} ms */
function duration(ms) {
  return ms < 1 ? `${rounded(ms * 1e3)} µs` : ms < 1e3 ? `${rounded(ms)} ms` : `${rounded(ms / 1e3)} s`;
}

/**
 * In billions a second.
 * @param {number} amount
 * @param {number} ms
 */
function rate(amount, ms) {
  return ms > 0 ? amount / ms / 1e6 : 0;
}

/** @param {number} fraction */
function percent(fraction) {
  return `${(100 * (fraction || 0)).toFixed(1)}%`;
}

/**
 * `1 kernel`, `7,425 nodes`.
 * @param {number} number
 * @param {string} noun
 */
function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : noun.endsWith("ch") ? "es" : "s"}`;
}

/**
 * At most `length` characters of the end, which tells names apart.
 * @param {string} text
 * @param {number} length
 */
function tail(text, length) {
  const characters = [...printable(text)];
  return characters.length > length ? `…${characters.slice(1 - length).join("")}` : characters.join("");
}
