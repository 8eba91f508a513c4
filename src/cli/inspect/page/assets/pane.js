// One graph in a viewport that pans and zooms. Only the members of open groups are laid out and drawn.

const BOX_HEIGHT = 34;
const HEAD_HEIGHT = 20;
const PADDING = 12;
const LONGEST_TEXT = 30;

class Pane {
  scale = 1;
  /** @type {Set<number>} */ selected = new Set();
  /** @type {Set<number>} */ found = new Set();
  /** @type {Map<Item, Layout>} */ layouts = new Map();
  /** @type {Map<Item, Element>} */ boxes = new Map();
  viewport = html("div", "viewport");

  /**
   * @param {string} id
   * @param {string} title
   * @param {string} caption
   * @param {string} noun What a vertex is.
   * @param {Vertex[]} vertices
   * @param {(index: number) => void} onselect
   */
  constructor(id, title, caption, noun, vertices, onselect) {
    this.noun = noun;
    this.vertices = vertices;
    this.onselect = onselect;
    this.ms = sum(vertices.map((vertex) => vertex.ms));
    const { root, leaves } = buildTree(vertices);
    this.root = root;
    this.leaves = leaves;
    const controls = [
      button("Expand", () => this.openAll(true)),
      button("Collapse", () => this.openAll(false)),
      button("−", () => this.zoom(1 / 1.25)),
      button("+", () => this.zoom(1.25)),
    ];
    const bar = html("div", "bar", html("b", "", title), html("span", "faint", caption), ...controls);
    this.element = Object.assign(html("div", "pane", bar, this.viewport), { id });
    this.listen();
  }

  listen() {
    const { viewport } = this;
    let dragged = 0;
    viewport.onpointerdown = () => (dragged = 0);
    viewport.onpointermove = (event) => {
      if (event.buttons !== 1 || event.pointerType !== "mouse") return;
      dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
      viewport.scrollBy(-event.movementX, -event.movementY);
    };
    viewport.addEventListener("click", (event) => dragged > 5 && event.stopPropagation(), { capture: true });
    viewport.addEventListener(
      "wheel",
      (event) => {
        if (!event.ctrlKey) return;
        event.preventDefault();
        this.zoom(event.deltaY < 0 ? 1.1 : 1 / 1.1);
      },
      { passive: false },
    );
  }

  /**
   * Keeps the middle of the viewport in place.
   * @param {number} factor
   */
  zoom(factor) {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.viewport;
    const change = Math.min(2.5, Math.max(0.1, this.scale * factor)) / this.scale;
    this.scale *= change;
    this.resize();
    this.viewport.scrollTo(
      (scrollLeft + clientWidth / 2) * change - clientWidth / 2,
      (scrollTop + clientHeight / 2) * change - clientHeight / 2,
    );
  }

  resize() {
    const picture = /** @type {SVGSVGElement} */ (this.viewport.firstChild);
    picture.setAttribute("width", String(picture.viewBox.baseVal.width * this.scale));
    picture.setAttribute("height", String(picture.viewBox.baseVal.height * this.scale));
  }

  /** @param {boolean} isOpen */
  openAll(isOpen) {
    this.leaves.forEach((leaf) =>
      leaf
        .path()
        .slice(1, -1)
        .forEach((group) => (group.isOpen = isOpen)),
    );
    this.draw();
    this.centre([...this.selected]);
  }

  /**
   * Opens or closes a group, whose top stays where it is on the screen.
   * @param {Item} group
   */
  toggle(group) {
    const place = () => this.boxes.get(group)?.getBoundingClientRect() ?? new DOMRect();
    const before = place();
    group.isOpen = !group.isOpen;
    this.draw();
    const after = place();
    this.viewport.scrollBy(after.x + after.width / 2 - before.x - before.width / 2, after.y - before.y);
    /** @type {SVGElement | undefined} */ (this.boxes.get(group))?.focus({ preventScroll: true });
  }

  /**
   * Marks vertices, and with `reveals` opens their groups and scrolls to them.
   * @param {number[]} indices
   * @param {boolean} reveals
   */
  select(indices, reveals) {
    this.selected = new Set(indices);
    const groups = reveals ? indices.flatMap((index) => this.leaves[index].path().slice(0, -1)) : [];
    const changes = groups.some((group) => !group.isOpen) || this.boxes.size === 0;
    groups.forEach((group) => (group.isOpen = true));
    if (changes) this.draw();
    else this.mark();
    if (reveals) this.centre(indices);
  }

  /**
   * Scrolls to the last of some vertices, or to the closed group that holds it.
   * @param {number[]} indices
   */
  centre(indices) {
    const item = indices.length
      ? this.leaves[most(indices)].path().findLast((it) => this.boxes.has(it))
      : this.root.children[0];
    const [box, view] = [item && this.boxes.get(item)?.getBoundingClientRect(), this.viewport.getBoundingClientRect()];
    if (box)
      this.viewport.scrollBy(box.x + box.width / 2 - view.x - view.width / 2, box.y - view.y - view.height * 0.55);
  }

  mark() {
    for (const [item, box] of this.boxes) {
      box.classList.toggle("selected", !item.isOpen && item.members.some((index) => this.selected.has(index)));
      box.classList.toggle("found", !item.isOpen && item.members.some((index) => this.found.has(index)));
    }
  }

  draw() {
    const { scrollLeft, scrollTop } = this.viewport;
    this.layouts.clear();
    this.boxes.clear();
    const { width, height } = this.layout(this.root);
    const viewBox = `${-2 * PADDING} 0 ${width + 4 * PADDING} ${height}`;
    fill(this.viewport, svg("svg", { viewBox }, this.members(this.root, 0, 0)));
    this.resize();
    this.mark();
    this.viewport.scrollTo(scrollLeft, scrollTop);
  }

  /**
   * @param {Item} group
   * @returns {Layout}
   */
  layout(group) {
    const layout = this.layouts.get(group) ?? layOut(group, (item) => this.extent(item));
    this.layouts.set(group, layout);
    return layout;
  }

  /**
   * @param {Item} item
   * @returns {Extent}
   */
  extent(item) {
    const [title, caption] = this.texts(item);
    const width = 2 * Math.ceil(Math.max(7.2 * title.length, 5.8 * caption.length, 40) / 2) + 20;
    if (!item.isOpen) return { width, height: BOX_HEIGHT, inlet: 0, outlet: 0 };
    const inner = this.layout(item);
    return {
      ...inner,
      width: Math.max(inner.width + 2 * PADDING, 7.2 * title.length + 30),
      height: inner.height + HEAD_HEIGHT,
    };
  }

  /**
   * The two lines in a box.
   * @param {Item} item
   */
  texts({ vertex, title, members, isOpen }) {
    if (vertex) return [tail(title, LONGEST_TEXT), tail(vertex.caption, LONGEST_TEXT + 6)];
    const inner = members.map((index) => this.vertices[index]).filter((it) => !it.isPort);
    const ms = sum(inner.map((it) => it.ms));
    const more = this.ms
      ? `${duration(ms)} · ${percent(ms / this.ms)}`
      : tail(inner.at(-1)?.caption ?? "", LONGEST_TEXT);
    const caption = [count(inner.length, this.noun), more].filter(Boolean).join(" · ");
    return [`${isOpen ? "▾" : "▸"} ${tail(title, LONGEST_TEXT + 6)}`, caption];
  }

  /**
   * @param {Item} group
   * @param {number} x
   * @param {number} y
   * @returns {Element}
   */
  members(group, x, y) {
    const { places, edges, backEdges, heads } = this.layout(group);
    const paths = [
      ["edges", edges],
      ["edges back", backEdges],
      ["heads", heads],
    ].filter(([, d]) => d);
    const boxes = [...places].map(([item, place]) => this.box(item, place));
    return svg(
      "g",
      { transform: `translate(${x} ${y})` },
      ...paths.map(([name, d]) => svg("path", { class: name, d })),
      ...boxes,
    );
  }

  /**
   * @param {Item} item
   * @param {{x: number, y: number}} place
   */
  box(item, { x, y }) {
    const [{ width, height }, [title, caption]] = [this.extent(item), this.texts(item)];
    const tone = item.vertex?.tone ?? (item.isOpen ? "open" : "group");
    const face = svg("rect", { class: "face", width, height, rx: tone === "port" ? height / 2 : 5 });
    const box = svg("g", {
      class: `box ${tone}${item.vertex?.isInferred ? " inferred" : ""}`,
      transform: `translate(${x} ${y})`,
      tabindex: 0,
      role: "button",
    });
    const text = (/** @type {string} */ name, /** @type {number} */ y, /** @type {string} */ line) =>
      svg("text", { class: name, x: width / 2, y, "text-anchor": "middle" }, line);
    let handle = box;
    if (item.isOpen) {
      handle = svg("rect", { class: "head", width, height: HEAD_HEIGHT, rx: 5 });
      const label = svg("text", { class: "strong", x: 8, y: 14, "pointer-events": "none" }, title);
      fill(box, face, handle, label, this.members(item, (width - this.layout(item).width) / 2, HEAD_HEIGHT));
    } else {
      const sheet = !item.vertex && svg("rect", { class: "sheet", x: 3, y: -3, width, height, rx: 5 });
      fill(
        box,
        sheet,
        face,
        text("strong", caption ? 14 : 21, title),
        text("small", 26, caption),
        ...this.strip(item, width),
      );
    }
    const act = (/** @type {Event} */ event) => {
      event.stopPropagation();
      if (item.vertex) this.onselect(item.members[0]);
      else this.toggle(item);
    };
    handle.addEventListener("click", act);
    box.addEventListener("keydown", (event) => event.key === "Enter" && act(event));
    this.boxes.set(item, box);
    return box;
  }

  /**
   * Along the bottom of a closed group, what it is made of: by time if there are times.
   * @param {Item} item
   * @param {number} width
   */
  strip(item, width) {
    const inner = item.vertex ? [] : item.members.map((index) => this.vertices[index]).filter((it) => !it.isPort);
    const weigh = (/** @type {Vertex[]} */ some) => (this.ms ? sum(some.map((it) => it.ms)) : some.length);
    let x = 4;
    return [...groupBy(inner, (vertex) => vertex.tone)].sort().map(([tone, some]) => {
      const length = ((width - 8) * weigh(some)) / (weigh(inner) || 1);
      return svg("rect", {
        class: `part ${tone}`,
        x: (x += length) - length,
        y: BOX_HEIGHT - 4.5,
        width: length,
        height: 3,
      });
    });
  }
}
