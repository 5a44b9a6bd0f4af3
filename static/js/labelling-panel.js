// Renders the labelling page's classes, counts, score and feature progress.

// The letters that are missing are commands.
export const CLASS_KEYS = [..."1234567890abcdefhijklmnopqrstvwy"];

export const root = document.querySelector("#labelling");
export const findPart = (name, parent = root) => parent.querySelector(`[data-part="${name}"]`);
export const cloneTemplate = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

const labelsPerClass = Number(root.dataset.labelsPerClass);
let renderedNames;

export function renderCounts(counts) {
  const names = JSON.stringify(counts.classes.map(({ name }) => name));
  // Rebuilt only on a change, which would otherwise take the focus from a button or a field.
  if (names !== renderedNames) renderClassLists(counts.classes);
  renderedNames = names;
  counts.classes.forEach(({ image_count: count }, index) => {
    const text = count.toLocaleString("en") + (labelsPerClass ? `/${labelsPerClass}` : "");
    const counter = findPart("count", findPart("classes").children[index]);
    counter.textContent = text;
    counter.classList.toggle("text-good", labelsPerClass > 0 && count >= labelsPerClass);
    const editor = findPart("class-editors")?.children[index];
    if (editor) findPart("remove", editor).hidden = count > 0;
  });
  const total = counts.labelled_count + counts.undecided_count + counts.remaining_count;
  findPart("labelled").textContent = counts.labelled_count.toLocaleString("en");
  findPart("total").textContent = `of ${formatCount(total, "image")}`;
  Object.assign(findPart("progress"), { max: total, value: total - counts.remaining_count });
  findPart("undecided").hidden = !counts.undecided_count;
  findPart("undecided").textContent = `Cannot tell: ${formatCount(counts.undecided_count, "image")}.`;
  const canTrain = counts.classes.filter(({ image_count: count }) => count).length > 1;
  for (const link of root.querySelectorAll("[data-requires-classes]")) link.hidden = !canTrain;
  root.classList.toggle("has-no-classes", !counts.classes.length);
}

function renderClassLists(classes) {
  findPart("classes").replaceChildren(...classes.map(({ name }, index) => {
    const button = cloneTemplate("class-button");
    button.value = findPart("name", button).textContent = name;
    if (CLASS_KEYS[index]) button.ariaKeyShortcuts = findPart("key", button).textContent = CLASS_KEYS[index];
    else findPart("key", button).remove();
    return button;
  }));
  findPart("class-editors")?.replaceChildren(...classes.map(({ name }) => {
    const form = cloneTemplate("class-editor");
    form.dataset.name = form.elements.text.value = name;
    form.elements.text.ariaLabel = `Name of the class ${name}`;
    return form;
  }));
}

export function renderScore({ score, counts }) {
  if (!findPart("score")) return;
  findPart("score").hidden = !score;
  findPart("score-pending").hidden = Boolean(score);
  findPart("test-count").textContent = formatCount(counts.test_count, "test image");
  if (!score) return;
  findPart("score-value").textContent = formatPercent(score.balanced_accuracy);
  findPart("interval").textContent = score.interval
    ? `95% interval: ${score.interval.map(formatPercent).join(" to ")}`
    : "Too few for an interval yet";
  const [low, high] = score.interval ?? [0, 1];
  for (const [name, value] of Object.entries({ low, high, value: score.balanced_accuracy })) {
    findPart("interval-bar").style.setProperty(`--${name}`, `${100 * value}%`);
  }
}

export function renderFeatureProgress(features) {
  const form = findPart("features");
  form.hidden = !features;
  if (!features) return;
  const { job_id: jobId, status, progress, time_left: timeLeft, error } = features;
  const isStopped = ["failed", "cancelled"].includes(status);
  findPart("features-status").textContent = {
    queued: "Waiting for a worker.",
    running: `Measuring the images: ${formatPercent(progress)}${timeLeft && `, ${timeLeft} left`}.`,
    failed: `This did not finish. ${error}`,
    cancelled: "This was cancelled.",
  }[status];
  Object.assign(form.querySelector("progress"), { value: progress, hidden: isStopped });
  form.action = (isStopped ? form.dataset.retryUrl : form.dataset.cancelUrl).replace("/0/", `/${jobId}/`);
  Object.assign(form.querySelector("button"), { textContent: isStopped ? "Retry" : "Cancel", hidden: !jobId });
}
