// The labelling page: it connects the session to the server, the keyboard and the document.

import { Outbox, postJson } from "./labelling-outbox.js";
import {
  CLASS_KEYS, cloneTemplate, findPart, formatCount, formatPercent, renderCounts, renderFeatureProgress, renderScore, root,
} from "./labelling-panel.js";
import { Session } from "./labelling-session.js";
import { openViewer } from "./labelling-zoom.js";

const MIN_REFRESH_INTERVAL_MS = 700;
const POLL_INTERVAL_MS = 2500;
const MAX_HELD_COUNT = 5000;
const MAX_CACHED_IMAGES = 120;

const stage = findPart("stage");
const session = new Session((labels) => outbox.add(labels));
const outbox = new Outbox(root.dataset.saveUrl, `patchlens-labels:${root.dataset.storageKey}:`, {
  onSaved: handleSavedLabels,
  onChange: renderSaveStatus,
});
// Elements by URL. The images' cache policy would revalidate each one if it were requested again.
const imageCache = new Map();
let counts = JSON.parse(document.getElementById("label-counts").textContent);
let [isRefreshing, isQueueStale, queueError, refreshTimer] = [false, true, null, null];

const getImageUrl = (image, kind) => root.dataset[`${kind}Url`].replace("digest", image.digest);

function loadImage(image, isGrid) {
  const key = `${image.image_id} ${isGrid}`;
  const cached = imageCache.get(key);
  const hasFailed = cached?.complete && !cached.naturalWidth;
  const element = cached && !hasFailed ? cached : Object.assign(new Image(), {
    src: getImageUrl(image, isGrid ? "thumbnail" : "full"),
    alt: "The image to label",
    draggable: false,
  });
  imageCache.delete(key);
  imageCache.set(key, element);
  if (imageCache.size > MAX_CACHED_IMAGES) imageCache.delete(imageCache.keys().next().value);
  return element;
}

// Nobody can label an image that has not appeared: the key was meant for the previous one.
const areVisible = (images) => images.every((image) => loadImage(image, session.page.isGrid).naturalWidth > 0);

function describeImage(image) {
  if (image.conflict) return ["conflict", "Not saved"];
  if (image.label !== null) return ["labelled", image.label || "Cannot tell"];
  if (image.suggestion) return ["suggested", `${image.suggestion.label}?`, formatPercent(Math.min(image.suggestion.probability, 0.99))];
  return image.isTest ? ["test", "Test image", "no suggestion"] : ["open", "No label yet"];
}

function renderTile(image, index) {
  const tile = stage.children[index];
  const [state, text, detail = ""] = describeImage(image);
  Object.assign(tile.dataset, { index, state });
  tile.ariaCurrent = String(index === session.focusIndex);
  tile.classList.toggle("is-selected", session.selection.has(image));
  const element = loadImage(image, session.page.isGrid);
  if (!tile.contains(element)) findPart("image", tile).replaceChildren(element);
  findPart("label", tile).textContent = text;
  findPart("detail", tile).textContent = detail;
  findPart("file", tile).textContent = image.file;
}

function render() {
  const { page, targets, acceptableImages } = session;
  stage.classList.toggle("is-grid", Boolean(page?.isGrid));
  // Tiles are reused, since replacing one would swallow a press that is under way.
  const images = page?.images ?? [];
  if (stage.children.length !== images.length) stage.replaceChildren(...images.map(() => cloneTemplate("tile")));
  images.forEach(renderTile);
  const isLoading = !page && isQueueStale;
  findPart("loading").hidden = !isLoading;
  findPart("finished").hidden = Boolean(page) || isLoading;
  root.classList.toggle("has-no-images", !page);
  const skippedCount = page ? 0 : session.openImages.length;
  Object.assign(findPart("show-skipped"), { hidden: !skippedCount, textContent: `Show the ${formatCount(skippedCount, "skipped image")}` });

  const suggested = new Set(targets.filter((image) => acceptableImages.includes(image)).map((image) => image.suggestion.label));
  for (const button of findPart("classes").children) button.classList.toggle("is-suggested", suggested.has(button.value));
  findPart("accept").disabled = !suggested.size;
  Object.assign(findPart("accept-all"), { hidden: !page?.isGrid, disabled: !acceptableImages.length });
  findPart("undo").disabled = !session.undoStack.length;
  findPart("back").disabled = !session.pageIndex;
  findPart("skip").disabled = findPart("zoom").disabled = !page;
  for (const button of root.querySelectorAll("[data-command=toggleGrid]")) {
    button.ariaPressed = String((button.value === "grid") === session.isGrid);
  }
  const { focusedImage } = session;
  setLiveText("announcement", focusedImage ? [focusedImage.file, ...describeImage(focusedImage).slice(1)].join(", ") : "");
  renderSaveStatus();
  for (const image of session.upcomingImages) loadImage(image, session.isGrid);
}

function renderSaveStatus() {
  const unsavedCount = outbox.imageIds.length;
  const error = outbox.error ?? queueError;
  findPart("save-status").textContent = unsavedCount ? (outbox.error ? "Not saved" : "Saving…") : "All saved";
  findPart("save-status").classList.toggle("text-bad", Boolean(outbox.error));
  findPart("error").hidden = !error;
  findPart("sign-in").hidden = error?.status !== 403;
  const location = outbox.isDurable ? "in this browser" : "until you close this page";
  const remedy = unsavedCount ? ` ${formatCount(unsavedCount, "label")} not saved yet: kept ${location}, and sent as soon as possible.` : "";
  setLiveText("error-text", error ? error.message + remedy : "");
}

// A screen reader repeats a live region whenever it is written.
function setLiveText(name, text) {
  if (findPart(name).textContent !== text) findPart(name).textContent = text;
}

function handleSavedLabels(result) {
  renderCounts(counts = result.counts);
  for (const { image_id: imageId, reason } of result.conflicts) {
    const image = session.shownImages.find((each) => each.image_id === imageId);
    if (image) image.conflict = reason;
    const text = `${image?.file ?? "An image from your last visit"}: ${reason}`;
    findPart("conflict-list").append(Object.assign(document.createElement("li"), { textContent: text }));
    findPart("conflicts").hidden = false;
  }
  if (result.conflicts.length) render();
  refreshQueue();
}

async function refreshQueue() {
  isQueueStale = true;
  if (isRefreshing) return;
  clearTimeout(refreshTimer);
  [isRefreshing, isQueueStale] = [true, false];
  const minInterval = new Promise((resolve) => setTimeout(resolve, MIN_REFRESH_INTERVAL_MS));
  const heldIds = [...outbox.imageIds, ...[...session.openImages, ...session.retainedImages].map((image) => image.image_id)];
  try {
    const result = await postJson(root.dataset.queueUrl, {
      held_ids: heldIds.slice(-MAX_HELD_COUNT),
      has_test_sample: !Number(root.dataset.labelsPerClass),
    });
    queueError = null;
    // A save that ended meanwhile has newer counts.
    if (!isQueueStale) renderCounts(counts = result.counts);
    session.updateQueues(result);
    renderScore(result);
    renderFeatureProgress(result.features);
    if (["queued", "running"].includes(result.features?.status)) refreshTimer = setTimeout(refreshQueue, POLL_INTERVAL_MS);
    render();
  } catch (error) {
    queueError = error;
    renderSaveStatus();
    refreshTimer = setTimeout(refreshQueue, POLL_INTERVAL_MS);
  }
  await minInterval;
  isRefreshing = false;
  if (isQueueStale && !queueError) refreshQueue();
}

const getColumnCount = () => getComputedStyle(stage).gridTemplateColumns.split(" ").length;

const COMMANDS = {
  enterLabel: (label) => areVisible(session.targets) && session.enterLabel(label),
  accept: () => areVisible(session.targets) && session.acceptSuggestions(session.targets),
  acceptAll: () => areVisible(session.acceptableImages) && session.acceptSuggestions(session.acceptableImages),
  undo: () => session.undo(),
  moveFocus: (offset) => session.moveFocus(offset),
  turnPage: (offset) => session.showPage(session.pageIndex + Number(offset)),
  showSkipped: () => session.redrawPages(session.pages),
  clearSelection: () => session.selection.clear(),
  toggleSelection() {
    if (session.page?.isGrid && !session.selection.delete(session.focusedImage)) session.selection.add(session.focusedImage);
  },
  toggleGrid(layout) {
    session.isGrid = layout ? layout === "grid" : !session.isGrid;
    session.redrawPages(session.pages.slice(session.pageIndex));
  },
  zoom() {
    const image = session.focusedImage;
    if (image) openViewer(getImageUrl(image, "full"), image.file);
  },
};

function runCommand(name, argument) {
  COMMANDS[name](argument);
  if (!session.page || (session.queue.length < 6 && counts.remaining_count > session.openImages.length)) {
    refreshQueue();
    isQueueStale = true;
  }
  render();
  stage.querySelector('[aria-current="true"]')?.scrollIntoView({ block: "nearest" });
}

function findKeyCommand(event) {
  // On some layouts the number row types digits only with Shift.
  const key = event.code.match(/^Digit(\d)$/)?.[1] ?? event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) return key === "z" && !event.shiftKey ? ["undo"] : null;
  const className = counts.classes[CLASS_KEYS.indexOf(key)]?.name;
  if (className) return ["enterLabel", className];
  // These two keys activate a focused control.
  if (["enter", " "].includes(key) && event.target.closest("button, a, summary, input")) return null;
  const isGrid = session.page?.isGrid;
  return {
    enter: [event.shiftKey ? "acceptAll" : "accept"],
    x: ["enterLabel", ""],
    u: ["undo"],
    backspace: ["undo"],
    z: ["zoom"],
    g: ["toggleGrid"],
    escape: ["clearSelection"],
    arrowleft: ["moveFocus", -1],
    arrowright: ["moveFocus", 1],
    " ": isGrid && ["toggleSelection"],
    arrowup: isGrid && ["moveFocus", -getColumnCount()],
    arrowdown: isGrid && ["moveFocus", getColumnCount()],
  }[key];
}

document.addEventListener("keydown", (event) => {
  if (event.altKey || event.target.closest("input:not([type=checkbox]), dialog")) return;
  const command = findKeyCommand(event);
  if (!command) return;
  event.preventDefault();
  // A key that is held down would label images unseen.
  if (!event.repeat || command[0] === "moveFocus") runCommand(...command);
});

root.addEventListener("click", (event) => {
  const [button, tile] = ["[data-command]", "[data-index]"].map((selector) => event.target.closest(selector));
  if (!button && !tile) return;
  // After a pointer's press, Enter must accept a suggestion and not repeat the button.
  if (event.detail) stage.focus({ preventScroll: true });
  if (tile) session.focusIndex = Number(tile.dataset.index);
  if (button) runCommand(button.dataset.command, button.value);
  else runCommand(session.page.isGrid ? "toggleSelection" : "zoom");
});

findPart("test-only")?.addEventListener("change", ({ target }) => {
  session.isTestOnly = target.checked;
  stage.focus({ preventScroll: true });
  runCommand("toggleGrid", session.isGrid ? "grid" : "single");
});

findPart("dismiss-conflicts").addEventListener("click", () => {
  findPart("conflicts").hidden = true;
  findPart("conflict-list").replaceChildren();
});

async function waitUntilSaved() {
  while (outbox.imageIds.length && !outbox.error) await new Promise((resolve) => setTimeout(resolve, 50));
}

root.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-class-form]")) return;
  event.preventDefault();
  const action = event.submitter.value;
  const [name, text] = [form.dataset.name, form.elements.text.value];
  const names = { add: text.split(",").filter((each) => each.trim()), rename: [name, text], remove: [name] }[action];
  const index = counts.classes.findIndex((each) => each.name === name);
  const errorText = findPart("class-error", form.closest("section"));
  // Unsaved labels still carry the old name.
  await waitUntilSaved();
  form.ariaBusy = "true";
  try {
    if (outbox.error) throw outbox.error;
    renderCounts(counts = await postJson(root.dataset.classesUrl, { action, names }));
    if (action === "rename") session.renameClass(name, counts.classes[index].name);
    form.reset();
    errorText.textContent = "";
    stage.focus({ preventScroll: true });
  } catch (error) {
    errorText.textContent = error.message;
  }
  form.ariaBusy = null;
  render();
});

// Training and the export must include the last label.
for (const link of root.querySelectorAll("a[data-waits-for-save]")) {
  link.addEventListener("click", async (event) => {
    if (!outbox.imageIds.length) return;
    event.preventDefault();
    await waitUntilSaved();
    if (!outbox.error) window.location.assign(link.href);
  });
}

window.addEventListener("beforeunload", (event) => {
  const isSigningIn = outbox.error?.status === 403 && outbox.isDurable;
  if (outbox.imageIds.length && !isSigningIn) event.preventDefault();
});

renderCounts(counts);
render();
outbox.send();
refreshQueue();
