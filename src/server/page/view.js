// What the page shows. It lives in the URL, so that it can be shared, reloaded and gone back to.

import { queryString } from "./api.js";

/**
 * Empty text means that nothing was chosen.
 * @typedef {object} View
 * @property {Kind} by What the chart's lines are.
 * @property {string[]} names The chart's lines.
 * @property {string} field
 * @property {string} from An offset such as `-24h`, or RFC 3339.
 * @property {string} to
 * @property {string} search Narrows the list, as do `within` (a location) and `silent` (a duration).
 * @property {string} within
 * @property {string} silent
 *
 * @typedef {"sensor" | "location"} Kind
 */

/** There are this many colours. */
export const MAX_LINES = 8;

/** @type {{parts: (keyof View)[], listener: () => void}[]} */
const watchers = [];

/** @returns {View} */
function read() {
  const params = new URLSearchParams(location.search);
  const text = (/** @type {string} */ name) => params.get(name) ?? "";
  const by = params.has("location") && !params.has("sensor") ? "location" : "sensor";
  const names = params.getAll(by).map((name) => (by === "location" ? name.trim().toLowerCase() : name));
  return {
    by,
    names: [...new Set(names.filter(Boolean))].slice(0, MAX_LINES),
    field: text("field"),
    from: text("from"),
    to: text("to"),
    search: text("search"),
    within: text("within"),
    silent: text("silent"),
  };
}

export let view = read();

function notify() {
  const before = view;
  view = read();
  for (const { parts, listener } of watchers) {
    if (parts.some((part) => JSON.stringify(before[part]) !== JSON.stringify(view[part]))) listener();
  }
}

/**
 * @param {(keyof View)[]} parts
 * @param {() => void} listener
 */
export function watch(parts, listener) {
  watchers.push({ parts, listener });
}

/**
 * @param {Partial<View>} change
 * @param {"pushState" | "replaceState"} how Whether Back should undo it.
 */
export function go(change, how = "pushState") {
  const { by, names, ...rest } = { ...view, ...change };
  const search = queryString({ [by]: names, ...rest });
  if (search !== location.search) history[how](null, "", location.pathname + search);
  notify();
}

/**
 * Its line's number in the chart, or -1.
 * @type {(by: Kind, name: string) => number}
 */
export const lineOf = (by, name) => (view.by === by ? view.names.indexOf(name) : -1);

/**
 * Adds a line to the chart, or removes it. Sensors and locations don't mix.
 * @param {Kind} by
 * @param {string} name
 */
export function toggle(by, name) {
  const others = view.by === by ? view.names.filter((other) => other !== name) : [];
  if (lineOf(by, name) >= 0) go({ names: others });
  else if (others.length < MAX_LINES) go({ by, names: [...others, name] });
}

addEventListener("popstate", notify);
