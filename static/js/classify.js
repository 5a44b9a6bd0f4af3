// The single-image form: select an image by drop, paste, camera or file picker, then preview and crop it.

import { CSRF_HEADERS, fetchResponse } from "./requests.js";
import { ARCHIVE } from "./upload.js";

const SIDES = ["left", "top", "right", "bottom"];
const MIN_CROP_PERCENT = 1;
const CANVAS_SIDE = 1200;

function postFields(url, fields, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  return fetchResponse(url, { method: "POST", headers: CSRF_HEADERS, body, signal });
}

class ImageForm {
  constructor(form) {
    this.form = form;
    this.input = form.elements.image;
    this.canvas = form.querySelector("canvas");
    this.sliders = form.querySelector("#crop");

    this.input.addEventListener("change", () => this.selectFile(this.input.files[0]));
    this.getPart("camera").addEventListener("change", ({ target }) => this.selectFile(target.files[0]));
    this.getPart("replace").addEventListener("click", () => {
      this.clearImage();
      this.input.focus();
    });
    this.getPart("crop").addEventListener("click", () => this.setCropping(this.sliders.hidden));
    this.sliders.addEventListener("input", ({ target }) => this.moveEdge(target));
    this.canvas.addEventListener("pointerdown", (event) => this.dragCrop(event));
    form.addEventListener("click", (event) => event.target.matches("[data-example]") && this.loadExample(event));
    form.addEventListener("submit", (event) => this.handleSubmit(event));
    document.addEventListener("paste", (event) => this.pasteImage(event));
    document.addEventListener("dragover", () => this.getPart("zone").classList.add("is-over"));
    document.addEventListener("dragleave", () => this.getPart("zone").classList.remove("is-over"));
    // Captured, so that it comes before the batch uploader's own listener.
    window.addEventListener("drop", (event) => this.handleDrop(event), true);
    // Going back must not leave the last patient's image in an input that looks empty.
    window.addEventListener("pageshow", () => this.bitmap || this.previewController || this.clearImage());
    window.addEventListener("pagehide", () => this.clearImage());
  }

  getPart(name) {
    return this.form.querySelector(`[data-part=${name}]`);
  }

  // A copied spreadsheet cell arrives as text and also as an image of that text.
  pasteImage({ clipboardData, target }) {
    const hasText = clipboardData.types.includes("text/plain");
    const inReference = target === this.form.elements.reference;
    const hasImage = this.input.files.length > 0;
    if ((hasText && inReference) || (hasImage && (hasText || inReference))) return;
    this.selectFile(clipboardData.files[0]);
  }

  handleDrop(event) {
    const { files, items } = event.dataTransfer;
    const batchForm = document.querySelector("[data-batch-form]");
    this.getPart("zone").classList.remove("is-over");
    if (files.length > 1 || ARCHIVE.test(files[0]?.name) || items[0]?.webkitGetAsEntry()?.isDirectory) {
      if (!this.form.elements.model.reportValidity()) {
        event.preventDefault();
        event.stopPropagation();
        return;
      }
      for (const name of ["model", "reference", "team"]) {
        batchForm.elements[name].value = this.form.elements[name]?.value ?? "";
      }
      [this.form.hidden, batchForm.hidden] = [true, false];
      return;
    }
    event.preventDefault();
    event.stopPropagation();
    [this.form.hidden, batchForm.hidden] = [false, true];
    this.selectFile(files[0]);
  }

  clearImage(error = "") {
    this.previewController?.abort();
    this.previewController = this.bitmap = null;
    this.input.value = this.getPart("camera").value = "";
    this.form.elements.as_field.checked = false;
    this.getPart("submit-error").hidden = true;
    this.setCropping(false);
    this.getPart("zone").hidden = false;
    this.getPart("editor").hidden = true;
    this.getPart("status").textContent = "";
    this.getPart("submit").disabled = false;
    this.getPart("error").hidden = !error;
    this.getPart("error").textContent = error;
  }

  async selectFile(file) {
    if (!file) return;
    this.clearImage();
    const transfer = new DataTransfer();
    transfer.items.add(file);
    this.input.files = transfer.files;
    this.getPart("status").textContent = `Reading ${file.name}…`;
    const { signal } = (this.previewController = new AbortController());
    try {
      const bitmap = await this.fetchPreview(file, signal);
      if (!signal.aborted) this.showPreview(file, bitmap);
    } catch (error) {
      if (!signal.aborted) this.clearImage(`${file.name}: ${error.message}`);
    }
  }

  async loadExample(event) {
    event.preventDefault();
    const response = await fetch(event.target.href);
    this.selectFile(new File([await response.blob()], "example-cell.png"));
  }

  // The server decodes the file, so every format is shown, in the orientation that the model receives.
  async fetchPreview(file, signal) {
    const response = await postFields(this.form.dataset.classify, { image: file }, signal);
    const type = response.headers.get("Content-Type") ?? "";
    if (type.startsWith("image/")) return createImageBitmap(await response.blob());
    if (response.status === 413) throw new Error("The file is too large. Export a smaller image.");
    if (type.startsWith("text/plain")) throw new Error(await response.text());
    throw new Error("It could not be sent. Reload the page, and sign in if asked.");
  }

  showPreview(file, bitmap) {
    const scale = CANVAS_SIDE / Math.max(bitmap.width, bitmap.height);
    this.canvas.width = Math.ceil(bitmap.width * scale);
    this.canvas.height = Math.ceil(bitmap.height * scale);
    this.bitmap = bitmap;
    this.drawCanvas();
    this.getPart("name").textContent = file.name;
    this.getPart("zone").hidden = true;
    this.getPart("editor").hidden = false;
    if (document.activeElement !== this.form.elements.reference) {
      this.getPart("submit").focus({ preventScroll: true });
    }
  }

  // A failed submission would lose the image, so the connection and the model are checked first.
  async handleSubmit(event) {
    event.preventDefault();
    if (!this.input.files.length) return this.input.click();
    const { model } = this.form.elements;
    const [button, message] = [this.getPart("submit"), this.getPart("submit-error")];
    [button.disabled, message.hidden] = [true, true];
    try {
      const response = await postFields(model.getAttribute("hx-post"), { model: model.value });
      if (response.status === 404) throw new Error("That model is no longer in use. Choose another.");
      this.form.submit();
    } catch (error) {
      message.textContent = `${error.message} Your image is still here.`;
      [button.disabled, message.hidden] = [false, false];
    }
  }

  // Cropping. Each slider's value is the margin on its side, as a percentage.

  setCropping(isCropping) {
    this.sliders.hidden = !isCropping;
    this.getPart("editor").classList.toggle("is-cropping", isCropping);
    this.getPart("crop").setAttribute("aria-expanded", isCropping);
    this.getPart("crop").textContent = isCropping ? "Remove the crop" : "Crop";
    if (!isCropping) this.setMargins([0, 0, 0, 0]);
  }

  getMargins() {
    return SIDES.map((side) => this.form.elements[side].valueAsNumber);
  }

  setMargins(margins) {
    SIDES.forEach((side, index) => (this.form.elements[side].value = margins[index]));
    this.drawCanvas();
  }

  moveEdge(slider) {
    const margins = this.getMargins();
    const index = SIDES.indexOf(slider.name);
    margins[index] = Math.min(margins[index], 100 - MIN_CROP_PERCENT - margins[(index + 2) % 4]);
    this.setMargins(margins);
  }

  dragCrop(start) {
    // Touch input scrolls the page until Crop is pressed.
    if (start.pointerType !== "mouse" && this.sliders.hidden) return;
    const toPercentages = ({ clientX, clientY }) => {
      const { left, top, width, height } = this.canvas.getBoundingClientRect();
      const fractions = [(clientX - left) / width, (clientY - top) / height];
      return fractions.map((fraction) => 100 * Math.min(1, Math.max(0, fraction)));
    };
    const [x0, y0] = toPercentages(start);
    this.canvas.setPointerCapture(start.pointerId);
    this.canvas.onlostpointercapture = () => (this.canvas.onpointermove = null);
    this.canvas.onpointermove = (event) => {
      const [x1, y1] = toPercentages(event);
      if (Math.min(Math.abs(x1 - x0), Math.abs(y1 - y0)) < MIN_CROP_PERCENT) return;
      this.setCropping(true);
      this.setMargins([Math.min(x0, x1), Math.min(y0, y1), 100 - Math.max(x0, x1), 100 - Math.max(y0, y1)]);
    };
  }

  drawCanvas() {
    if (!this.bitmap) return;
    const { width, height } = this.canvas;
    const context = this.canvas.getContext("2d");
    context.drawImage(this.bitmap, 0, 0, width, height);
    const [left, top, right, bottom] = this.getMargins().map((margin) => margin / 100);
    if (!(left || top || right || bottom)) return;
    const cropRectangle = [left * width, top * height, (1 - left - right) * width, (1 - top - bottom) * height];
    context.beginPath();
    context.rect(0, 0, width, height);
    context.rect(...cropRectangle);
    context.fillStyle = "rgb(0 0 0 / 60%)";
    context.fill("evenodd");
    context.strokeStyle = "#fff";
    context.lineWidth = 4;
    context.strokeRect(...cropRectangle);
  }
}

for (const form of document.querySelectorAll("[data-classify]")) new ImageForm(form);
