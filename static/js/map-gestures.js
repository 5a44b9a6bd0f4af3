// Pans, zooms and selects on a MapCanvas, by mouse, touch and keyboard.

const CLICK_TOLERANCE = 5;
const KEY_STEP = 48;
const DIRECTIONS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const ZOOM_FACTORS = { "+": 1.4, "=": 1.4, "-": 1 / 1.4 };

// `selectImages(indices)` receives each new selection. `isSelectMode()` makes a plain drag select.
export function attachGestures(map, { selectImages, isSelectMode }) {
  const { canvas } = map;
  const pointers = new Map();
  let travelledDistance = 0;
  const getPoint = (event) => ({ x: event.offsetX, y: event.offsetY });

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, getPoint(event));
    const isPinch = pointers.size > 1;
    travelledDistance = isPinch ? Infinity : 0;
    map.lasso = !isPinch && (event.shiftKey || isSelectMode()) ? [getPoint(event)] : [];
  });

  canvas.addEventListener("pointermove", (event) => {
    const [previous, point] = [pointers.get(event.pointerId), getPoint(event)];
    if (!previous) return setHoveredIndex(map.findImageAt(point.x, point.y));
    const [deltaX, deltaY] = [point.x - previous.x, point.y - previous.y];
    const other = [...pointers.values()].find((each) => each !== previous);
    travelledDistance += Math.hypot(deltaX, deltaY);
    pointers.set(event.pointerId, point);
    if (map.lasso.length) {
      map.lasso.push(point);
      map.hoveredIndex = -1;
      map.requestDraw();
    } else if (other) {
      const measureGap = ({ x, y }) => Math.max(1, Math.hypot(x - other.x, y - other.y));
      map.panBy(deltaX / 2, deltaY / 2);
      map.zoomBy(measureGap(point) / measureGap(previous), (point.x + other.x) / 2, (point.y + other.y) / 2);
    } else {
      map.panBy(deltaX, deltaY);
    }
  });

  for (const name of ["pointerup", "pointercancel"]) {
    canvas.addEventListener(name, (event) => {
      if (!pointers.delete(event.pointerId)) return;
      if (name === "pointerup" && travelledDistance < CLICK_TOLERANCE) {
        const index = map.findImageAt(event.offsetX, event.offsetY);
        selectImages(index < 0 ? [] : [index]);
      } else if (name === "pointerup" && map.lasso.length) {
        selectImages(map.findImagesInLasso());
      }
      map.lasso = [];
      map.requestDraw();
    });
  }

  function setHoveredIndex(index) {
    if (index !== map.hoveredIndex) map.requestDraw();
    map.hoveredIndex = index;
  }
  canvas.addEventListener("pointerleave", () => setHoveredIndex(-1));

  canvas.addEventListener("wheel", (event) => {
    // Once the whole map shows, scrolling down moves the page.
    if (map.zoom <= 1.001 && event.deltaY > 0 && !event.ctrlKey) return;
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 4 : 1);
    map.zoomBy(Math.exp(-Math.max(-200, Math.min(200, pixels)) / 400), event.offsetX, event.offsetY);
  }, { passive: false });

  canvas.addEventListener("keydown", (event) => {
    const { key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (key in DIRECTIONS) map.panBy(...DIRECTIONS[key].map((sign) => sign * KEY_STEP));
    else if (key in ZOOM_FACTORS) map.zoomBy(ZOOM_FACTORS[key]);
    else if (key === "0") map.resetView();
    else if (key === "Enter" || key === " ") selectImages(map.findImagesInReticle());
    else if (key === "Escape") selectImages([]);
    else return;
    event.preventDefault();
  });
}
