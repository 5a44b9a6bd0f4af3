// What every script needs to send a request to the site.

// htmx sends the same headers.
export const CSRF_HEADERS = JSON.parse(document.body.getAttribute("hx-headers"));

export class RequestError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

// As `fetch`, but a network error has a message for the user, and the status 0.
export function fetchResponse(url, options) {
  return fetch(url, options).catch(() => {
    throw new RequestError(0, "The server cannot be reached. Check your connection.");
  });
}

export function buildJsonPost(body) {
  return { method: "POST", headers: { ...CSRF_HEADERS, "Content-Type": "application/json" }, body: JSON.stringify(body) };
}
