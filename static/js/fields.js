// Edit a field's boxes, and classify their objects, by mouse, touch and keyboard. The SVG holds the state.
// htmx runs this file again with each prediction that it swaps in, so its declarations need a block scope.
{
  const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
  const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  // In screen pixels: a shorter drag is a click.
  const MIN_DRAG_DISTANCE = 6;
  const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

  const getCorners = (box) => {
    const { x, y, width, height } = box.querySelector("rect");
    const [left, top] = [x.baseVal.value, y.baseVal.value];
    return [left, top, left + width.baseVal.value, top + height.baseVal.value];
  };

  const setCorners = (box, [x0, y0, x1, y1]) => {
    const values = { x: x0, y: y0, width: x1 - x0, height: y1 - y0 };
    for (const [name, value] of Object.entries(values)) box.querySelector("rect").setAttribute(name, value);
  };

  class BoxEditor {
    selected = null;
    // A new box that the arrow keys still move.
    movableBox = null;
    drag = null;
    // Box edits, which are unsaved until the field is counted again.
    undoSteps = [];
    // [box, previous correction] for each saved class.
    classHistory = [];
    // Requests run in sequence, so that the last response shows the latest counts.
    pendingRequest = Promise.resolve();
    isSubmitted = false;

    constructor(root) {
      this.root = root;
      this.svg = root.querySelector(".specimen-view svg");
      this.size = [this.svg.viewBox.baseVal.width, this.svg.viewBox.baseVal.height];
      this.svg.classList.add("is-editable");
      this.boxes.forEach((box) => this.makeFocusable(box));

      this.svg.addEventListener("pointerdown", (event) => this.startDrag(event));
      this.svg.addEventListener("pointermove", (event) => this.continueDrag(event));
      this.svg.addEventListener("pointerup", (event) => this.endDrag(event));
      this.svg.addEventListener("pointercancel", () => this.cancelDrag());
      root.addEventListener("focusin", (event) => event.target.matches(".box") && this.selectBox(event.target));
      root.addEventListener("keydown", (event) => event.target.matches(".box") && this.handleKeyDown(event));
      // `detail`, the click count, is 0 for a click from the keyboard.
      this.getPart("draw").addEventListener("click", (event) => (event.detail ? this.setDrawing(!this.isDrawing) : this.addBoxAtCentre()));
      this.getPart("remove").addEventListener("click", () => this.removeSelectedBox());
      this.getPart("undo").addEventListener("click", () => this.undoLastEdit());
      this.getPart("classes")?.addEventListener("submit", (event) => {
        event.preventDefault();
        this.classifySelectedBox(event.submitter.value);
      });
      this.input = root.querySelector("[name=boxes]");
      this.input.form.addEventListener("submit", () => {
        this.isSubmitted = true;
        sessionStorage.setItem(this.storageKey, this.input.value);
      });
      window.addEventListener("pageshow", () => (this.isSubmitted = false));
      window.addEventListener("beforeunload", (event) => {
        if (this.undoSteps.length && !this.isSubmitted && root.isConnected) event.preventDefault();
      });
      this.restoreUnsavedBoxes();
      this.updateControls();
    }

    get storageKey() {
      return `boxes:${this.input.form.action}`;
    }

    // After an expired sign-in the server returns to this page with a message tagged "unsaved".
    restoreUnsavedBoxes() {
      const submitted = JSON.parse(sessionStorage.getItem(this.storageKey));
      sessionStorage.removeItem(this.storageKey);
      if (!submitted || !document.querySelector(".notice.unsaved")) return;
      for (const box of this.boxes) {
        const index = submitted.findIndex((corners) => `${corners}` === `${getCorners(box)}`);
        if (index < 0) this.detachBox(box);
        else submitted.splice(index, 1);
      }
      for (const corners of submitted) {
        const box = this.createBox();
        setCorners(box, corners);
        this.undoSteps.push(() => box.remove());
      }
      if (this.undoSteps.length) this.showStatus("Your changes to the boxes were kept, but are not saved yet.");
    }

    detachBox(box) {
      const next = box.nextElementSibling;
      this.undoSteps.push(() => this.svg.insertBefore(box, next));
      box.remove();
    }

    get boxes() {
      return [...this.svg.querySelectorAll(".box")];
    }

    // A retired model cannot count again, but its objects can still be classified.
    get hasFixedBoxes() {
      return "fixedBoxes" in this.root.dataset;
    }

    get isDrawing() {
      return this.svg.classList.contains("is-drawing");
    }

    get classButtons() {
      return [...this.root.querySelectorAll("[data-classes] button")];
    }

    getPart(name) {
      return this.root.querySelector(`[data-${name}]`);
    }

    showStatus(text) {
      this.getPart("status").textContent = text;
    }

    updateControls() {
      const boxes = this.boxes;
      const changed = this.undoSteps.length > 0;
      // Roving tabindex: the boxes share one tab stop, and the arrow keys move between them.
      const tabStop = this.selected ?? boxes[0];
      for (const box of boxes) {
        box.tabIndex = box === tabStop ? 0 : -1;
        box.classList.toggle("is-selected", box === this.selected);
      }
      this.input.value = JSON.stringify(boxes.map(getCorners));
      this.getPart("remove").disabled = !this.selected;
      this.getPart("undo").disabled = !changed && !this.classHistory.length;
      // A new box has no object until the field is counted again.
      for (const button of this.classButtons) button.disabled = !this.selected || this.selected.matches(".is-drawn");
      this.getPart("save").disabled = !changed && !this.getPart("always");
      this.getPart("stale")?.toggleAttribute("hidden", !changed);
    }

    makeFocusable(box) {
      box.setAttribute("role", "button");
      box.tabIndex = -1;
    }

    selectBox(box) {
      this.selected = box;
      if (box !== this.movableBox) this.movableBox = null;
      if (box) this.showStatus(`Selected: ${box.getAttribute("aria-label")}.`);
      this.updateControls();
    }

    focusBox(box) {
      this.selectBox(box);
      box?.focus({ preventScroll: true });
    }

    setDrawing(isDrawing) {
      this.svg.classList.toggle("is-drawing", isDrawing);
      this.getPart("draw").setAttribute("aria-pressed", isDrawing);
      if (isDrawing) this.showStatus("Drag around the object, or tap its centre.");
    }

    createBox() {
      const box = document.createElementNS(SVG_NAMESPACE, "g");
      box.setAttribute("class", "box is-drawn");
      box.setAttribute("aria-label", "new box");
      box.append(document.createElementNS(SVG_NAMESPACE, "rect"));
      this.makeFocusable(box);
      return this.svg.appendChild(box);
    }

    commitBox(box) {
      this.undoSteps.push(() => box.remove());
      this.setDrawing(false);
      this.focusBox(box);
      this.showStatus("Box added.");
    }

    addBoxAround(point) {
      const sides = this.size.map((length) => clamp(Number(this.root.dataset.medianSide), 1, length));
      const [x, y] = sides.map((side, axis) => clamp(Math.round(point[axis] - side / 2), 0, this.size[axis] - side));
      const box = this.createBox();
      setCorners(box, [x, y, x + sides[0], y + sides[1]]);
      this.commitBox(box);
      return box;
    }

    addBoxAtCentre() {
      this.movableBox = this.addBoxAround(this.size.map((length) => length / 2));
      this.showStatus("Box added in the middle. Arrows move it, Shift and arrows size it, Enter sets it down.");
    }

    removeSelectedBox() {
      const box = this.selected;
      const [next, previous] = [box.nextElementSibling, box.previousElementSibling];
      const hadFocus = document.activeElement === box;
      this.detachBox(box);
      this.focusBox(hadFocus ? (next ?? previous) : null);
      if (!this.selected) this.getPart("undo").focus();
      this.showStatus(`Removed: ${box.getAttribute("aria-label")}.`);
    }

    classifySelectedBox(label) {
      const box = this.selected;
      this.focusBox(box);
      this.enqueueRequest(async () => {
        const previous = box.dataset.correction ?? "";
        await this.saveClass(box, label);
        this.classHistory.push([box, previous]);
      });
    }

    undoLastClass() {
      this.enqueueRequest(async () => {
        if (!this.classHistory.length) return;
        const [box, label] = this.classHistory.at(-1);
        this.focusBox(box);
        await this.saveClass(box, label);
        this.classHistory.pop();
      });
    }

    enqueueRequest(send) {
      this.pendingRequest = this.pendingRequest
        .then(send)
        .catch((error) => this.showStatus(`Not saved. ${error.message}`))
        .then(() => this.updateControls());
    }

    // Update the page in place, which preserves the focus and any unsaved box edits.
    async saveClass(box, label) {
      const form = this.getPart("classes");
      const corners = JSON.stringify(getCorners(box));
      const body = new FormData(form);
      body.set("box", corners);
      body.set("label", label);
      const response = await fetch(form.action, { method: "POST", body, headers: { "HX-Request": "true" } });
      const text = await response.text();
      if (response.status === 422) throw new Error(text);
      const page = new DOMParser().parseFromString(text, "text/html");
      const updated = [...page.querySelectorAll(".box")].find((each) => JSON.stringify(getCorners(each)) === corners);
      if (!updated) throw new Error("Reload the page, and try again.");
      box.removeAttribute("data-correction");
      for (const { name, value } of updated.attributes) if (name !== "role") box.setAttribute(name, value);
      box.replaceChildren(...updated.children);
      for (const id of ["field-counts", "sign-off", "specimen", "contribution"]) {
        if (page.getElementById(id)) document.getElementById(id)?.replaceWith(page.getElementById(id));
      }
      this.showStatus(`Saved: ${box.getAttribute("aria-label")}.`);
    }

    undoLastEdit() {
      if (!this.undoSteps.length) return this.undoLastClass();
      this.undoSteps.pop()();
      this.selectBox(null);
      if (!this.undoSteps.length) this.getPart("draw").focus();
      this.showStatus("Undone.");
    }

    handleKeyDown(event) {
      const arrow = ARROWS[event.key];
      const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
      const classButton = this.classButtons.find((button) => button.getAttribute("aria-keyshortcuts") === event.key.toLowerCase());
      if (classButton && !hasModifier) {
        classButton.click();
      } else if (event.key === "z" && (event.ctrlKey || event.metaKey)) {
        this.undoLastEdit();
      } else if (arrow && this.movableBox) {
        this.adjustMovableBox(arrow, event.shiftKey);
      } else if (arrow) {
        const boxes = this.boxes;
        this.focusBox(boxes.at((boxes.indexOf(this.selected) + arrow[0] + arrow[1]) % boxes.length));
      } else if ((event.key === "Delete" || event.key === "Backspace") && !this.hasFixedBoxes) {
        this.removeSelectedBox();
      } else if (event.key === "Enter" && this.movableBox) {
        this.movableBox = null;
        this.showStatus("Box set down.");
      } else {
        return;
      }
      event.preventDefault();
    }

    adjustMovableBox(arrow, resize) {
      const corners = getCorners(this.movableBox);
      const step = Math.ceil(this.root.dataset.medianSide / 8);
      arrow.forEach((sign, axis) => {
        const [start, end] = [corners[axis], corners[axis + 2]];
        const shift = clamp(sign * step, resize ? start + 1 - end : -start, this.size[axis] - end);
        corners[axis + 2] += shift;
        if (!resize) corners[axis] += shift;
      });
      setCorners(this.movableBox, corners);
      this.updateControls();
    }

    toImagePoint(event) {
      const bounds = this.svg.getBoundingClientRect();
      const fractions = [(event.clientX - bounds.left) / bounds.width, (event.clientY - bounds.top) / bounds.height];
      return fractions.map((fraction, axis) => Math.round(clamp(fraction, 0, 1) * this.size[axis]));
    }

    // Boxes overlap, so select the smallest one that contains the point.
    findBoxAt([x, y]) {
      const getArea = ([x0, y0, x1, y1]) => (x0 <= x && x <= x1 && y0 <= y && y <= y1 ? (x1 - x0) * (y1 - y0) : Infinity);
      const candidates = this.boxes.filter((box) => getArea(getCorners(box)) < Infinity);
      return candidates.sort((a, b) => getArea(getCorners(a)) - getArea(getCorners(b)))[0] ?? null;
    }

    startDrag(event) {
      if (event.button !== 0 || !event.isPrimary) return;
      // Otherwise the browser would focus the topmost box.
      event.preventDefault();
      this.svg.setPointerCapture(event.pointerId);
      this.drag = { from: this.toImagePoint(event), x: event.clientX, y: event.clientY, box: null };
    }

    continueDrag(event) {
      const drag = this.drag;
      // Touch input scrolls the page, unless "Draw a box" is on.
      if (!drag || !event.isPrimary || this.hasFixedBoxes || (event.pointerType === "touch" && !this.isDrawing)) return;
      if (!drag.box && Math.hypot(event.clientX - drag.x, event.clientY - drag.y) < MIN_DRAG_DISTANCE) return;
      drag.box ??= this.createBox();
      const [[x0, y0], [x1, y1]] = [drag.from, this.toImagePoint(event)];
      setCorners(drag.box, [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)]);
    }

    endDrag(event) {
      if (!this.drag || !event.isPrimary) return;
      const { box, from } = this.drag;
      if (box) {
        const [x0, y0, x1, y1] = getCorners(box);
        if (x1 - x0 < 2 || y1 - y0 < 2) return this.cancelDrag();
        this.commitBox(box);
      } else if (this.isDrawing) {
        this.addBoxAround(from);
      } else {
        this.focusBox(this.findBoxAt(from));
      }
      this.drag = null;
    }

    cancelDrag() {
      this.drag?.box?.remove();
      this.drag = null;
    }
  }

  for (const root of document.querySelectorAll("[data-field-editor]:not([data-ready])")) {
    root.dataset.ready = "";
    new BoxEditor(root);
  }
}
