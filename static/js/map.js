// The map page: colours and legend, the selection's panel, and its edits with undo.

import { MapCanvas } from "./map-canvas.js";
import { attachGestures } from "./map-gestures.js";
import { buildJsonPost, fetchResponse } from "./requests.js";

// As in webapp/labelling/map/colouring.py.
const [MISSING, EXCLUDED] = [-1, -2];
const MISSING_COLOUR = "#8f9a99";
// The first eight remain distinct with the common colour vision deficiencies, on both themes.
const PALETTE = ["#2b83d6", "#e69f00", "#009e73", "#d6452f", "#cc79a7", "#6fcbf0", "#7b52c7", "#d9cf2e", "#96603a", "#8fd18a"];
const MAX_LEGEND_ENTRIES = 100;
const PAGE_SIZE = 60;

const root = document.querySelector("[data-map]");
const findElement = (selector) => root.querySelector(selector);
const formatCount = (count) => count.toLocaleString("en");

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const buildUrl = (url, parameters = {}) => `${url}?${new URLSearchParams({ version: root.dataset.version, ...parameters })}`;

async function sendRequest(url, options) {
  const response = await fetchResponse(url, options);
  if (response.ok && !response.redirected) return response;
  const body = await response.json().catch(() => ({}));
  throw new Error(body.message ?? "That did not work. Reload the page.");
}

const fetchJson = async (url, parameters) => (await sendRequest(buildUrl(url, parameters))).json();

function postSelection(action, fields) {
  const { selectionUrl, version } = root.dataset;
  return sendRequest(selectionUrl, buildJsonPost({ action, version, ...fields }));
}

function getScaleColour(fraction) {
  return `oklch(${0.48 + 0.4 * fraction} 0.16 ${295 - 195 * fraction})`;
}

// Returns a colour for each of `colouring.names`. A numeric scale is by rank, so that an outlier cannot flatten it.
function buildPalette({ names, is_continuous: isContinuous }) {
  return names.map((_, code) => {
    if (isContinuous) return getScaleColour(Math.round((63 * code) / (names.length - 1)) / 63);
    return PALETTE[code] ?? `hsl(${(code * 137.5) % 360} 62% ${42 + 11 * (code % 3)}%)`;
  });
}

class MapPage {
  // The requests that reverse this page's edits, oldest first.
  undoStack = [];
  selectedIndices = [];
  shownCount = 0;
  isBusy = false;
  panel = findElement("[data-selection-panel]");
  columnSelect = findElement("[data-column]");
  modeButton = findElement("[data-select-mode]");

  async start() {
    const layout = await fetchJson(root.dataset.positionsUrl);
    this.map = new MapCanvas(findElement("canvas"), layout, (sheet) => buildUrl(root.dataset.spritesUrl, { sheet }));
    this.map.showsThumbnails = findElement("[data-thumbnails]").checked;
    await this.loadColouring();
    attachGestures(this.map, {
      selectImages: (indices) => this.runTask(() => this.selectImages(indices)),
      isSelectMode: () => this.modeButton.ariaPressed === "true",
    });
    this.attachControls();
  }

  async runTask(task) {
    try {
      await task();
    } catch (error) {
      this.showMessage(error.message, { isError: true });
    }
  }

  attachControls() {
    const listen = (target, name, handler) => target.addEventListener(name, (event) => this.runTask(() => handler(event)));
    const { map, modeButton } = this;
    listen(this.columnSelect, "change", () => this.loadColouring());
    listen(document, "labels-changed", () => this.loadColouring());
    listen(findElement("[data-thumbnails]"), "change", ({ target }) => {
      map.showsThumbnails = target.checked;
      map.requestDraw();
    });
    listen(modeButton, "click", () => (modeButton.ariaPressed = String(modeButton.ariaPressed !== "true")));
    for (const button of root.querySelectorAll("[data-zoom-factor]")) {
      listen(button, "click", () => map.zoomBy(Number(button.dataset.zoomFactor)));
    }
    listen(findElement("[data-reset-view]"), "click", () => map.resetView());
    listen(findElement("[data-clear]"), "click", () => this.selectImages([]));
    listen(findElement("[data-more]"), "click", () => this.showMoreImages());
    listen(findElement("[data-dismiss]"), "click", () => (findElement(".map-message").hidden = true));
    listen(findElement("[data-undo]"), "click", () => this.undoEdit());
    listen(this.panel, "change", () => this.describeSelection());
    listen(this.panel, "submit", (event) => {
      event.preventDefault();
      return this.editSelection(event.submitter.value);
    });
    listen(document, "keydown", (event) => {
      const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z";
      return isUndo && !event.target.matches("input[list]") && this.undoEdit();
    });
    listen(document, "click", ({ target }) => {
      const button = target.closest("[data-show-column]");
      return button && this.showColumn(button.dataset.showColumn, [...button.children].map((data) => data.value));
    });
    // An updated list must not replace one that the user has started on.
    listen(document, "htmx:oobBeforeSwap", ({ detail }) => {
      if (detail.target.querySelector("[data-decided]")) detail.shouldSwap = false;
    });
  }

  async loadColouring() {
    const column = this.columnSelect.value;
    const colouring = await fetchJson(root.dataset.colouringUrl, { column });
    if (column !== this.columnSelect.value) return;
    const palette = buildPalette(colouring);
    this.colouring = { ...colouring, missingName: column === "class" ? "No label" : "No value" };
    const colours = colouring.codes.map((code) => (code === EXCLUDED ? null : (palette[code] ?? MISSING_COLOUR)));
    this.map.setColours(colours, (index) => this.getValueName(colouring.codes[index]));
    this.renderLegend(palette);
    this.describeSelection();
  }

  getValueName = (code) => this.colouring.names[code] ?? this.colouring.missingName;

  // Returns [code, count] pairs, the most frequent first.
  countValues(codes) {
    const counts = new Map();
    for (const code of codes) if (code !== EXCLUDED) counts.set(code, (counts.get(code) ?? 0) + 1);
    return [...counts].sort((first, second) => second[1] - first[1]);
  }

  renderLegend(palette) {
    const { names, codes, is_continuous: isContinuous } = this.colouring;
    const counts = this.countValues(codes).filter(([code]) => !isContinuous || code === MISSING);
    const listed = counts.slice(0, MAX_LEGEND_ENTRIES).sort(([first], [second]) => (first >>> 0) - (second >>> 0));
    const children = listed.map(([code, count]) => {
      const swatch = createElement("i");
      swatch.style.background = palette[code] ?? MISSING_COLOUR;
      const name = createElement("span", { className: "truncate grow" }, this.getValueName(code));
      const onclick = () => this.runTask(() => this.selectCodes([code]));
      return createElement("button", { title: "Select these images", onclick }, swatch, name, createElement("small", {}, formatCount(count)));
    });
    if (counts.length > listed.length) {
      children.push(createElement("p", { className: "help" }, `and ${formatCount(counts.length - listed.length)} more`));
    }
    if (isContinuous) {
      const scale = createElement("div", { className: "map-scale" });
      scale.style.background = `linear-gradient(to right, ${[0, 0.25, 0.5, 0.75, 1].map(getScaleColour)})`;
      const ticks = [0, names.length >> 1, names.length - 1].map((code) => createElement("span", {}, names[code]));
      children.unshift(scale, createElement("p", { className: "row spread small" }, ...ticks));
    }
    findElement("[data-legend]").replaceChildren(...children);
  }

  async showColumn(column, values) {
    this.columnSelect.value = column;
    await this.loadColouring();
    this.map.resetView();
    root.scrollIntoView({ block: "nearest" });
    await this.selectCodes(values.map((value) => this.colouring.names.indexOf(value)).filter((code) => code >= 0));
  }

  selectCodes(selectedCodes) {
    const { codes } = this.colouring;
    return this.selectImages([...codes.keys()].filter((index) => selectedCodes.includes(codes[index])));
  }

  async selectImages(indices) {
    const hadFocus = document.activeElement.closest(".map-panel");
    [this.selectedIndices, this.shownCount] = [indices, 0];
    this.map.setSelection(indices);
    this.panel.hidden = !indices.length;
    findElement("[data-legend-panel]").hidden = indices.length > 0;
    this.panel.querySelector(".gallery").replaceChildren();
    // The focused control has been hidden with its panel.
    if (hadFocus) (indices.length ? findElement("[data-clear]") : this.columnSelect).focus({ preventScroll: true });
    this.describeSelection();
    if (indices.length) await this.showMoreImages();
  }

  async showMoreImages() {
    const selection = this.selectedIndices;
    const indices = selection.slice(this.shownCount, (this.shownCount += PAGE_SIZE));
    findElement("[data-more]").hidden = this.shownCount >= selection.length;
    const html = await (await postSelection("inspect", { indices })).text();
    if (selection === this.selectedIndices) this.panel.querySelector(".gallery").insertAdjacentHTML("beforeend", html);
  }

  listCheckedIndices() {
    const unchecked = new Set([...this.panel.querySelectorAll("[type=checkbox]:not(:checked)")].map((box) => Number(box.value)));
    return this.selectedIndices.filter((index) => !unchecked.has(index));
  }

  describeSelection() {
    const indices = this.listCheckedIndices();
    const counts = this.colouring.is_continuous ? [] : this.countValues(indices.map((index) => this.colouring.codes[index]));
    const parts = counts.slice(0, 3).map(([code, count]) => `${this.getValueName(code)}: ${formatCount(count)}`);
    findElement("[data-selection-title]").textContent = `${formatCount(indices.length)} selected`;
    findElement("[data-selection-summary]").textContent = parts.join(" · ") + (counts.length > 3 ? " · …" : "");
  }

  async sendEdit(action, fields, updateUndoStack) {
    if (this.isBusy) return;
    this.isBusy = true;
    this.panel.ariaBusy = "true";
    this.showMessage("Saving…");
    try {
      const result = await (await postSelection(action, fields)).json();
      updateUndoStack(result);
      this.isBusy = false;
      this.showMessage(result.message);
      await Promise.all([this.selectImages([]), this.loadColouring()]);
    } finally {
      [this.isBusy, this.panel.ariaBusy] = [false, null];
    }
  }

  editSelection(action) {
    const indices = this.listCheckedIndices();
    if (!indices.length) throw new Error("Nothing was changed. Tick at least one image.");
    return this.sendEdit(action, { indices, label: this.panel.elements.label.value }, ({ undo_token }) => {
      if (action === "exclude") this.undoStack.push(["restore", { indices }]);
      else if (undo_token) this.undoStack.push(["unlabel", { undo_token }]);
      this.panel.elements.label.value = "";
    });
  }

  undoEdit() {
    return this.undoStack.length && this.sendEdit(...this.undoStack.at(-1), () => this.undoStack.pop());
  }

  showMessage(text, { isError = false } = {}) {
    const message = findElement(".map-message");
    message.hidden = false;
    message.classList.toggle("is-error", isError);
    message.firstElementChild.textContent = text;
    findElement("[data-undo]").hidden = isError || this.isBusy || !this.undoStack.length;
  }
}

if (root) {
  const page = new MapPage();
  page.runTask(() => page.start());
}
