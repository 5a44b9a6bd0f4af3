// Keep the model's description, the page URL and the One image / Many images links in sync with
// the selected model.

const select = document.querySelector("#model");
const summary = document.querySelector("#model-summary");

function addModelParameter(href) {
  const url = new URL(href);
  url.searchParams.set("model", select.value);
  return url;
}

select.addEventListener("change", () => {
  // Cleared first: if the request for the new description fails, the old one must not remain.
  summary.replaceChildren();
  history.replaceState(history.state, "", addModelParameter(location.href));
  for (const link of document.querySelectorAll("[data-keeps-model]")) link.href = addModelParameter(link.href);
});

// After Back, a browser may restore the selection without a change event.
window.addEventListener("pageshow", () => {
  const describedVersion = summary.querySelector("[data-version]")?.dataset.version ?? "";
  if (select.value !== describedVersion) select.dispatchEvent(new Event("change"));
});
