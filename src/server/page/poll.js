// Keeps a part of the page fresh.

import { show } from "./dom.js";

/** A slow query is repeated less often, so that an open page can't keep weir busy. */
const REST_PER_WORK = 10;
const MAX_REST_MS = 300_000;

/**
 * Runs `load` now and then while the page is visible, and shows its failures in `problem`.
 * @param {(signal: AbortSignal) => Promise<void>} load
 * @param {number} intervalMs
 * @param {HTMLElement} problem
 * @returns {() => Promise<void>} Loads at once, abandoning a load under way.
 */
export function poll(load, intervalMs, problem) {
  let controller = new AbortController();
  let timer = 0;

  function whenVisible() {
    if (document.hidden) document.addEventListener("visibilitychange", refresh, { once: true });
    else refresh();
  }

  async function refresh() {
    controller.abort();
    window.clearTimeout(timer);
    controller = new AbortController();
    const [{ signal }, startedMs] = [controller, performance.now()];
    const failure = await load(signal).catch((/** @type {Error} */ error) => error.message);
    if (signal.aborted) return;
    show(problem, failure ?? false);
    const restMs = failure ? 0 : Math.min(REST_PER_WORK * (performance.now() - startedMs), MAX_REST_MS);
    timer = window.setTimeout(whenVisible, Math.max(intervalMs, restMs));
  }

  return refresh;
}
