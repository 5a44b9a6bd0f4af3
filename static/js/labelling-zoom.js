// A full-window viewer. A press magnifies about the pointer, and scrolling pans.

const SCALES = [1, 2, 4, 8];
const dialog = document.querySelector("#viewer");
const viewport = dialog.querySelector(".viewer-viewport");
const imageElement = viewport.querySelector("img");
let scaleIndex = 0;

// `x` and `y` are the point of the viewport that stays fixed, in pixels.
function setScale(index, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
  if (!SCALES[index]) return;
  const ratio = SCALES[index] / SCALES[scaleIndex];
  const position = [(viewport.scrollLeft + x) * ratio - x, (viewport.scrollTop + y) * ratio - y];
  scaleIndex = index;
  viewport.style.setProperty("--scale", SCALES[index]);
  viewport.scrollTo(...position);
  dialog.querySelector("output").textContent = `${SCALES[index]}×`;
}

export function openViewer(url, title) {
  imageElement.src = url;
  dialog.querySelector(".file").textContent = title;
  dialog.showModal();
  setScale(0);
  viewport.focus();
}

imageElement.addEventListener("click", ({ clientX, clientY }) => {
  const { left, top } = viewport.getBoundingClientRect();
  setScale((scaleIndex + 1) % SCALES.length, clientX - left, clientY - top);
});
for (const button of dialog.querySelectorAll("[data-scale-step]")) {
  button.addEventListener("click", () => setScale(scaleIndex + Number(button.dataset.scaleStep)));
}
dialog.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey) return;
  const step = { "+": 1, "=": 1, "-": -1 }[event.key];
  if (step) setScale(scaleIndex + step);
  if (event.key.toLowerCase() === "z") {
    event.stopPropagation();
    dialog.close();
  }
});
