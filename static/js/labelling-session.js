// The state of the labelling page: the pages of images shown so far, the queue and the undo stack.
// An image's `label` is null until it is set, and "" for "cannot tell".

// A whole grid must be in view, since one press can accept it.
const GRID_SIZE = window.matchMedia("(max-width: 46rem)").matches ? 6 : 12;
const TEST_INTERVAL = 4;
// Test images need no suggestions, so they are the best use of the time before there are any.
const TEST_INTERVAL_WITHOUT_FEATURES = 2;
// A new ranking leaves this many images at the head of each queue, since they are already loaded.
const RETAINED_COUNT = 2;

const isOpen = (image) => image.label === null && !image.conflict;

export class Session {
  pages = [];
  pageIndex = 0;
  focusIndex = 0;
  selection = new Set();
  undoStack = [];
  queue = [];
  testQueue = [];
  isGrid = false;
  isTestOnly = false;
  hasFeatures = false;
  #drawCount = 0;

  constructor(saveLabels) {
    this.saveLabels = saveLabels;
  }

  // Undefined once the queue is exhausted.
  get page() {
    return this.pages[this.pageIndex];
  }

  get focusedImage() {
    return this.page?.images[this.focusIndex];
  }

  get targets() {
    return this.selection.size ? [...this.selection] : [this.focusedImage].filter(Boolean);
  }

  get shownImages() {
    return this.pages.flatMap((page) => page.images);
  }

  get openImages() {
    return this.shownImages.filter(isOpen);
  }

  get acceptableImages() {
    return (this.page?.images ?? []).filter((image) => isOpen(image) && image.suggestion);
  }

  get retainedImages() {
    return [this.queue, this.testQueue].flatMap((queue) => queue.slice(0, RETAINED_COUNT));
  }

  get upcomingImages() {
    return [...this.queue.slice(0, this.isGrid ? GRID_SIZE : 5), ...this.testQueue.slice(0, this.isTestOnly && this.isGrid ? GRID_SIZE : 3)];
  }

  updateQueues({ images, test_images: testImages, held_suggestions: suggestions, features }) {
    this.hasFeatures = !features;
    const retained = this.retainedImages;
    // A suggestion on display must not change between being read and being accepted.
    for (const image of [...this.openImages, ...retained]) {
      const isFrozen = image.suggestion && this.page?.images.includes(image);
      if (!image.isTest && !isFrozen) image.suggestion = suggestions[image.image_id] ?? image.suggestion;
    }
    const knownIds = new Set([...this.shownImages, ...retained].map((image) => image.image_id));
    const mergeQueue = (received, isTest) => [
      ...retained.filter((image) => image.isTest === isTest),
      ...received.filter((image) => !knownIds.has(image.image_id)).map((image) => ({ ...image, isTest, label: null })),
    ];
    this.queue = mergeQueue(images, false);
    this.testQueue = mergeQueue(testImages, true);
    if (!this.page) this.showPage(this.pages.length);
  }

  // An `index` past the last page draws a new one.
  showPage(index) {
    if (index >= this.pages.length) {
      index = this.pages.length;
      const images = this.#drawImages(this.isGrid ? GRID_SIZE : 1);
      if (images.length) this.pages.push({ images, isGrid: this.isGrid });
    }
    this.pageIndex = Math.max(0, index);
    this.focusIndex = Math.max(0, this.page?.images.findIndex(isOpen) ?? 0);
    this.selection.clear();
  }

  #drawImages(count) {
    const interval = this.hasFeatures ? TEST_INTERVAL : TEST_INTERVAL_WITHOUT_FEATURES;
    const images = [];
    while (images.length < count && this.queue.length + this.testQueue.length) {
      const prefersTest = this.isTestOnly || ++this.#drawCount % interval === 0;
      images.push((prefersTest && this.testQueue.shift()) || this.queue.shift() || this.testQueue.shift());
    }
    // Equal suggestions are adjacent, so that a wrong one stands out.
    const getSortKey = (image) => (image.suggestion ? `0${image.suggestion.label}` : image.isTest ? "2" : "1");
    return images.sort((first, second) => getSortKey(first).localeCompare(getSortKey(second)));
  }

  // Return the open images of `pages` to the queues, and draw a page with the present settings.
  redrawPages(pages) {
    for (const page of pages.toReversed()) {
      const images = page.images.filter(isOpen);
      this.queue.unshift(...images.filter((image) => !image.isTest));
      this.testQueue.unshift(...images.filter((image) => image.isTest));
      page.images = page.images.filter((image) => !isOpen(image));
    }
    this.pages = this.pages.filter((page) => page.images.length);
    this.showPage(this.pages.length);
  }

  moveFocus(offset) {
    const index = this.focusIndex + offset;
    if (this.page?.images[index]) this.focusIndex = index;
    else if (Math.abs(offset) === 1) this.showPage(this.pageIndex + offset);
  }

  enterLabel(label) {
    this.#setLabels(this.targets, (image) => ({ label, origin: image.isTest ? "random" : "entered" }));
  }

  acceptSuggestions(images) {
    const acceptable = this.acceptableImages.filter((image) => images.includes(image));
    this.#setLabels(acceptable, (image) => ({ label: image.suggestion.label, origin: "accepted" }));
  }

  #setLabels(images, getChange) {
    if (!images.length) return;
    const previous = images.map((image) => ({ image, label: image.label, origin: image.origin }));
    this.undoStack.push({ page: this.page, previous });
    this.#applyChanges(images.map((image) => ({ image, ...getChange(image) })));
    this.selection.clear();
    const { images: pageImages } = this.page;
    const next = [...pageImages.slice(this.focusIndex), ...pageImages].find(isOpen);
    if (next) {
      this.focusIndex = pageImages.indexOf(next);
    } else {
      const index = this.pages.findIndex((page, each) => each > this.pageIndex && page.images.some(isOpen));
      this.showPage(index < 0 ? this.pages.length : index);
    }
  }

  undo() {
    const entry = this.undoStack.pop();
    if (!entry) return;
    this.#applyChanges(entry.previous.filter(({ image }) => !image.conflict));
    this.showPage(this.pages.indexOf(entry.page));
    this.focusIndex = Math.max(0, entry.page.images.indexOf(entry.previous[0].image));
  }

  #applyChanges(changes) {
    for (const { image, label, origin } of changes) Object.assign(image, { label, origin, conflict: null });
    if (changes.length) this.saveLabels(changes.map(({ image, label, origin }) => ({ image_id: image.image_id, label, origin })));
  }

  renameClass(name, newName) {
    const images = [...this.shownImages, ...this.queue, ...this.testQueue];
    const holders = [...images, ...images.map((image) => image.suggestion), ...this.undoStack.flatMap((entry) => entry.previous)];
    for (const holder of holders) if (holder?.label === name) holder.label = newName;
  }
}
