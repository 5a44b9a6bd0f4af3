// Saves labels in order, in the background. A label stays in localStorage until the server has it.

import { RequestError, buildJsonPost, fetchResponse } from "./requests.js";

const RETRY_DELAY_MS = 3000;
const REQUEST_TIMEOUT_MS = 60_000;
const MAX_BATCHES_PER_REQUEST = 200;

export async function postJson(url, body) {
  const response = await fetchResponse(url, { ...buildJsonPost(body), signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  const result = await response.json().catch(() => null);
  if (response.ok && result) return result;
  const details = {
    403: "Your sign-in has expired.",
    404: "This dataset has been deleted, or you may no longer label it.",
  };
  throw new RequestError(response.status, result?.detail ?? details[response.status] ?? `The server replied with error ${response.status}.`);
}

export class Outbox {
  // Each is {key, labels}. One storage key for each batch keeps two tabs from overwriting each other.
  #batches = [];
  #isSending = false;
  #sequence = 0;
  #retryTimer;
  error = null;
  isDurable = true;

  constructor(url, keyPrefix, { onSaved, onChange }) {
    Object.assign(this, { url, keyPrefix, onSaved, onChange });
    this.#useStorage((storage) => {
      const keys = Object.keys(storage).filter((key) => key.startsWith(keyPrefix));
      this.#batches = keys.sort().map((key) => ({ key, labels: JSON.parse(storage.getItem(key)) }));
    });
    window.addEventListener("online", () => this.send());
  }

  get imageIds() {
    return [...new Set(this.#batches.flatMap(({ labels }) => labels.map((label) => label.image_id)))];
  }

  add(labels) {
    const key = `${this.keyPrefix}${Date.now()}-${String(this.#sequence++).padStart(6, "0")}`;
    this.#batches.push({ key, labels });
    this.#useStorage((storage) => storage.setItem(key, JSON.stringify(labels)));
    this.send();
  }

  async send() {
    if (this.#isSending || !this.#batches.length) return;
    clearTimeout(this.#retryTimer);
    this.#isSending = true;
    const batches = this.#batches.slice(0, MAX_BATCHES_PER_REQUEST);
    let result;
    try {
      result = await postJson(this.url, { labels: batches.flatMap(({ labels }) => labels) });
      this.#batches.splice(0, batches.length);
      this.#useStorage((storage) => batches.forEach(({ key }) => storage.removeItem(key)));
      this.error = null;
    } catch (error) {
      this.error = error;
      this.#retryTimer = setTimeout(() => this.send(), RETRY_DELAY_MS);
    }
    this.#isSending = false;
    if (result) {
      this.send();
      this.onSaved(result);
    }
    this.onChange();
  }

  // Storage can be disabled or full. The labels are then only in memory.
  #useStorage(operation) {
    try {
      operation(window.localStorage);
    } catch {
      this.isDurable = false;
    }
  }
}
