// Draws the map: a dot for every image, and as many thumbnails as fit without overlapping.

const MAX_ZOOM = 400;
const PADDING = 28;
// A decoded sheet takes 6.5 MB. Images of further sheets remain dots until the user zooms in.
const MAX_VISIBLE_SHEETS = 20;
const MAX_CACHED_SHEETS = 32;
const DIMMED_ALPHA = 0.18;
// The radius of the keyboard's selection, as a fraction of the shorter side.
const RETICLE_FRACTION = 0.16;

export class MapCanvas {
  zoom = 1;
  centre = { x: 0.5, y: 0.5 };
  showsThumbnails = true;
  // Both are indices in the layout.
  selection = new Set();
  hoveredIndex = -1;
  lasso = [];
  #colours = [];
  #describeImage = () => "";
  #sheets = new Map();
  #thumbnails = null;
  #isDrawQueued = false;

  constructor(canvas, layout, getSheetUrl) {
    Object.assign(this, { canvas, layout, getSheetUrl, context: canvas.getContext("2d") });
    const measureSpan = (values) => 2 * values.reduce((max, value) => Math.max(max, value - 0.5), 0.05);
    this.span = { x: measureSpan(layout.x), y: measureSpan(layout.y) };
    new ResizeObserver(() => this.#resize()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.requestDraw());
    for (const name of ["focus", "blur"]) canvas.addEventListener(name, () => this.requestDraw());
    this.#resize();
  }

  #resize() {
    [this.width, this.height] = [this.canvas.clientWidth, this.canvas.clientHeight];
    this.canvas.width = this.width * devicePixelRatio;
    this.canvas.height = this.height * devicePixelRatio;
    // Distances in the layout are only qualitative, so it is stretched to fill the viewport.
    this.baseScale = { x: (this.width - 2 * PADDING) / this.span.x, y: (this.height - 2 * PADDING) / this.span.y };
    this.#thumbnails = null;
    this.requestDraw();
  }

  // `colours` has a CSS colour for each image, or null for one that is not drawn.
  setColours(colours, describeImage) {
    [this.#colours, this.#describeImage, this.#thumbnails] = [colours, describeImage, null];
    this.requestDraw();
  }

  setSelection(indices) {
    [this.selection, this.#thumbnails] = [new Set(indices), null];
    this.requestDraw();
  }

  getScreenX = (index) => (this.layout.x[index] - this.centre.x) * this.baseScale.x * this.zoom + this.width / 2;
  getScreenY = (index) => (this.layout.y[index] - this.centre.y) * this.baseScale.y * this.zoom + this.height / 2;

  panBy(deltaX, deltaY) {
    this.centre.x = clamp(this.centre.x - deltaX / (this.baseScale.x * this.zoom), 0, 1);
    this.centre.y = clamp(this.centre.y - deltaY / (this.baseScale.y * this.zoom), 0, 1);
    this.hoveredIndex = -1;
    this.requestDraw();
  }

  // Keeps the screen point (x, y) fixed.
  zoomBy(factor, x = this.width / 2, y = this.height / 2) {
    const ratio = clamp(this.zoom * factor, 1, MAX_ZOOM) / this.zoom;
    this.zoom *= ratio;
    this.panBy((x - this.width / 2) * (1 - ratio), (y - this.height / 2) * (1 - ratio));
  }

  resetView() {
    [this.zoom, this.centre] = [1, { x: 0.5, y: 0.5 }];
    this.requestDraw();
  }

  // Returns the drawn images for which `predicate(screenX, screenY)` holds.
  filterImages(predicate) {
    const indices = [...this.#colours.keys()];
    return indices.filter((index) => this.#colours[index] && predicate(this.getScreenX(index), this.getScreenY(index)));
  }

  findImagesInLasso() {
    const { lasso } = this;
    return this.filterImages((x, y) => {
      let isInside = false;
      lasso.forEach((start, index) => {
        const end = lasso.at(index - 1);
        const crossesRow = start.y > y !== end.y > y;
        if (crossesRow && x < start.x + ((y - start.y) / (end.y - start.y)) * (end.x - start.x)) isInside = !isInside;
      });
      return isInside;
    });
  }

  get reticleRadius() {
    return RETICLE_FRACTION * Math.min(this.width, this.height);
  }

  findImagesInReticle() {
    return this.filterImages((x, y) => Math.hypot(x - this.width / 2, y - this.height / 2) <= this.reticleRadius);
  }

  // Returns the thumbnail under the screen point, else the nearest dot in reach, else -1.
  findImageAt(pointX, pointY) {
    const measureDistance = (index) => Math.max(Math.abs(this.getScreenX(index) - pointX), Math.abs(this.getScreenY(index) - pointY));
    const { indices, side } = this.#placeThumbnails();
    const thumbnail = this.showsThumbnails ? indices.find((index) => measureDistance(index) <= side / 2) : undefined;
    if (thumbnail !== undefined) return thumbnail;
    const nearby = this.filterImages((x, y) => Math.abs(x - pointX) < 10 && Math.abs(y - pointY) < 10);
    return nearby.sort((first, second) => measureDistance(first) - measureDistance(second))[0] ?? -1;
  }

  // Greedy, in the layout's coarse-to-fine order. It depends on the zoom level alone, so panning moves no thumbnail.
  #placeThumbnails() {
    const level = Math.floor(2 * Math.log2(this.zoom) + 1e-6);
    if (this.#thumbnails?.level === level) return this.#thumbnails;
    const { x, y } = this.layout;
    const baseSide = clamp(Math.sqrt((this.width * this.height) / Math.min(x.length, 200)) * 0.85, 30, 60);
    const side = Math.min(baseSide + 5 * level, 76);
    const cellsPerUnit = 2 ** (level / 2) / (side + 2);
    const [scaleX, scaleY] = [this.baseScale.x * cellsPerUnit, this.baseScale.y * cellsPerUnit];
    const occupants = new Map();
    const indices = [];
    const addThumbnail = (index) => {
      const cell = Math.floor(x[index] * scaleX) * 2 ** 16 + Math.floor(y[index] * scaleY);
      if (!this.#colours[index] || occupants.has(cell)) return;
      for (const column of [-(2 ** 16), 0, 2 ** 16]) {
        for (let row = -1; row <= 1; row++) {
          const other = occupants.get(cell + column + row);
          if (other === undefined) continue;
          if (Math.abs(x[other] - x[index]) * scaleX < 1 && Math.abs(y[other] - y[index]) * scaleY < 1) return;
        }
      }
      occupants.set(cell, index);
      indices.push(index);
    };
    this.selection.forEach(addThumbnail);
    x.forEach((_, index) => addThumbnail(index));
    return (this.#thumbnails = { level, side, indices });
  }

  // Returns the decoded sheet, or null while it loads.
  #getSheet(sheetIndex) {
    let entry = this.#sheets.get(sheetIndex);
    if (!entry) {
      entry = { bitmap: null };
      const image = Object.assign(new Image(), { src: this.getSheetUrl(sheetIndex) });
      image.addEventListener("load", async () => {
        entry.bitmap = await createImageBitmap(image);
        this.requestDraw();
      });
    }
    // A Map keeps its insertion order, so the first key is the least recently used.
    this.#sheets.delete(sheetIndex);
    this.#sheets.set(sheetIndex, entry);
    if (this.#sheets.size > MAX_CACHED_SHEETS) this.#sheets.delete(this.#sheets.keys().next().value);
    return entry.bitmap;
  }

  #getSheetIndex = (index) => Math.floor(index / this.layout.sheet_columns ** 2);

  requestDraw() {
    if (this.#isDrawQueued) return;
    this.#isDrawQueued = true;
    requestAnimationFrame(() => {
      this.#isDrawQueued = false;
      this.#draw();
    });
  }

  #draw() {
    const { context } = this;
    const style = getComputedStyle(this.canvas);
    const [surface, ink, accent] = ["--surface", "--ink", "--accent"].map((name) => style.getPropertyValue(name));
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, this.width, this.height);
    this.#drawDots();
    if (this.showsThumbnails) this.#drawThumbnails(surface);
    context.beginPath();
    if (this.lasso.length) {
      for (const point of this.lasso) context.lineTo(point.x, point.y);
      context.closePath();
    } else if (this.canvas.matches(":focus-visible")) {
      context.arc(this.width / 2, this.height / 2, this.reticleRadius, 0, 2 * Math.PI);
    }
    Object.assign(context, { strokeStyle: ink, fillStyle: accent, lineWidth: 2, globalAlpha: 0.15 });
    context.fill("evenodd");
    context.globalAlpha = 1;
    context.stroke();
    if (this.#colours[this.hoveredIndex]) this.#drawPreview(this.hoveredIndex, surface, ink, style.fontFamily);
  }

  #isDimmed = (index) => this.selection.size > 0 && !this.selection.has(index);
  #isInViewport = (x, y, margin) => x > -margin && y > -margin && x < this.width + margin && y < this.height + margin;

  #drawDots() {
    const { context } = this;
    const radius = clamp(Math.sqrt((this.zoom * this.width * this.height) / this.#colours.length) / 6, 1, 4.5);
    const cellSide = radius < 2 ? 2 * radius : 1;
    // A dot that another would cover is skipped, which bounds the drawing time on a large dataset.
    const columnCount = Math.ceil(this.width / cellSide);
    const occupied = new Uint8Array(columnCount * Math.ceil(this.height / cellSide));
    let currentColour = null;
    this.#colours.forEach((colour, index) => {
      const [x, y] = [this.getScreenX(index), this.getScreenY(index)];
      if (!colour || !this.#isInViewport(x, y, 0)) return;
      const cell = Math.floor(y / cellSide) * columnCount + Math.floor(x / cellSide);
      const priority = this.#isDimmed(index) ? 1 : 2;
      if (occupied[cell] >= priority) return;
      occupied[cell] = priority;
      if (colour !== currentColour) context.fillStyle = currentColour = colour;
      context.globalAlpha = priority === 1 ? DIMMED_ALPHA : 0.9;
      if (radius < 2) return context.fillRect(x - radius, y - radius, 2 * radius, 2 * radius);
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
      context.fill();
    });
    context.globalAlpha = 1;
  }

  #drawThumbnails(surface) {
    const { context } = this;
    const { indices, side } = this.#placeThumbnails();
    const visibleSheets = new Set();
    for (const index of indices) {
      const [x, y] = [this.getScreenX(index), this.getScreenY(index)];
      if (!this.#isInViewport(x, y, side)) continue;
      if (visibleSheets.size < MAX_VISIBLE_SHEETS) visibleSheets.add(this.#getSheetIndex(index));
      if (!visibleSheets.has(this.#getSheetIndex(index))) continue;
      const [left, top] = [Math.round(x - side / 2), Math.round(y - side / 2)];
      if (this.#drawTile(index, left, top, side) && this.#isDimmed(index)) {
        Object.assign(context, { fillStyle: surface, globalAlpha: 1 - DIMMED_ALPHA });
        context.fillRect(left, top, Math.round(side), Math.round(side));
        context.globalAlpha = 1;
      }
    }
  }

  // Draws the image in a frame of its colour. Returns false if its sheet has not loaded.
  #drawTile(index, left, top, exactSide) {
    const sheet = this.#getSheet(this.#getSheetIndex(index));
    if (!sheet) return false;
    const { context, layout: { tile_side: tileSide, sheet_columns: columnCount } } = this;
    const [sourceX, sourceY] = [index % columnCount, Math.floor(index / columnCount) % columnCount].map((n) => n * tileSide + 1);
    const side = Math.round(exactSide);
    const border = side < 30 ? 2 : 3;
    context.fillStyle = this.#colours[index];
    context.beginPath();
    context.roundRect(left, top, side, side, 4);
    context.fill();
    context.drawImage(sheet, sourceX, sourceY, tileSide - 2, tileSide - 2, left + border, top + border, side - 2 * border, side - 2 * border);
    return true;
  }

  #drawPreview(index, surface, ink, fontFamily) {
    const { context } = this;
    const [side, captionHeight, text] = [104, 22, this.#describeImage(index)];
    const left = clamp(this.getScreenX(index) - side / 2, 2, this.width - side - 2);
    const top = clamp(this.getScreenY(index) - side / 2, 2, this.height - side - captionHeight - 4);
    this.#drawTile(index, left, top, side);
    Object.assign(context, { font: `600 12px ${fontFamily}`, textBaseline: "middle", fillStyle: ink });
    const width = context.measureText(text).width + 14;
    const captionLeft = clamp(left + (side - width) / 2, 2, this.width - width - 2);
    context.beginPath();
    context.roundRect(captionLeft, top + side + 2, width, captionHeight, 4);
    context.fill();
    context.fillStyle = surface;
    context.fillText(text, captionLeft + 7, top + side + 3 + captionHeight / 2);
  }
}

function clamp(value, min, max) {
  return Math.max(min, Math.min(max, value));
}
