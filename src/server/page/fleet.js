// The list of sensors. weir does the searching and paging, so the page holds one page of any fleet.

import * as api from "./api.js";
import { byId, control, element, onAction, show, showOptions } from "./dom.js";
import * as format from "./format.js";
import { groups } from "./listing.js";
import { poll } from "./poll.js";
import { durationMs } from "./range.js";
import { go, toggle, view, watch } from "./view.js";

/** Unless the view filters by another duration. */
export const SILENT_AFTER = "1h";

const PAGE_SIZE = 50;
const REFRESH_MS = 10_000;
const TYPING_PAUSE_MS = 200;
/** A longer menu is slow and useless. Other locations are reached by searching for a sensor. */
const MAX_LOCATIONS = 1000;
const SILENCES = ["10m", SILENT_AFTER, "24h"];

const [list, search, within, silent] = [
  byId("sensors"),
  control("search"),
  control("within"),
  control("silent"),
];
const [previous, next] = [byId("previous-page"), byId("next-page")];

/**
 * What each page up to the wanted one starts after.
 * @type {string[]}
 */
let trail = [];
/** @type {{page: api.SensorPage, trail: string[], latest: api.Latest[], places: api.Place[]} | undefined} */
let loaded;

/** @param {AbortSignal} signal */
async function load(signal) {
  const filter = { search: view.search.trim(), location: view.within, stale: view.silent };
  const [page, places] = await Promise.all([
    api.sensors({ ...filter, limit: PAGE_SIZE, after: trail.at(-1) ?? "" }, signal),
    api.locations(signal),
  ]);
  const latest = await api.latest(
    page.rows.map((row) => row.sensor),
    signal,
  );
  if (trail !== loaded?.trail) list.scrollTop = 0;
  const isFirst = !loaded;
  loaded = { page, trail, latest, places };
  if (isFirst && view.names.length === 0 && page.rows.length > 0) {
    go({ by: "sensor", names: [page.rows[0].sensor] }, "replaceState");
  }
  showFilters();
  showList();
}

function showList() {
  if (!loaded) return;
  const { page, trail, latest, places } = loaded;
  const silentMs = durationMs(view.silent || SILENT_AFTER);
  const none = page.rows.length === 0 && element("p", { class: "none" }, "No sensor matches.");
  show(list, none, ...groups({ sensors: page.rows, latest, places, silentMs }));

  const [skipped, paged] = [trail.length * PAGE_SIZE, trail.length > 0 || page.next !== null];
  const part = paged ? `${format.whole(skipped + 1)}–${format.whole(skipped + page.rows.length)} of ` : "";
  show(byId("page-position"), part + format.counted(page.total, "sensor"));
  previous.hidden = next.hidden = !paged;
  // Not `disabled`, which would drop the focus on reaching the last page.
  previous.ariaDisabled = `${trail.length === 0}`;
  next.ariaDisabled = `${page.next === null}`;
}

function showFilters() {
  const named = (loaded?.places ?? []).flatMap(({ location }) => location ?? []);
  /** @type {(values: string[], chosen: string, label: (value: string) => string) => [string, string][]} */
  const options = (values, chosen, label) =>
    [...new Set(["", ...values, chosen])].map((value) => [value, label(value)]);
  const all = named.length > MAX_LOCATIONS ? `All (${format.whole(MAX_LOCATIONS)} listed)` : "All locations";
  showOptions(
    within,
    options(named.slice(0, MAX_LOCATIONS), view.within, (name) => name || all),
    view.within,
  );
  const silence = (/** @type {string} */ text) => (text ? `Silent for ${text}` : "Live or silent");
  showOptions(silent, options(SILENCES, view.silent, silence), view.silent);
}

export function startFleet() {
  const refresh = poll(load, REFRESH_MS, byId("fleet-problem"));
  const turnTo = (/** @type {string[]} */ wanted) => {
    trail = wanted;
    refresh();
  };
  previous.addEventListener("click", () => loaded && turnTo(loaded.trail.slice(0, -1)));
  next.addEventListener("click", () => loaded?.page.next && turnTo([...loaded.trail, loaded.page.next]));
  watch(["search", "within", "silent"], () => {
    showFilters();
    turnTo([]);
  });
  watch(["by", "names"], showList);

  /** @type {(by: import("./view.js").Kind) => (name: string) => void} */
  const chart = (by) => (name) => {
    go({ by, names: [name] });
    // On a narrow screen the chart may be out of sight.
    byId("chart").scrollIntoView({ block: "nearest" });
  };
  onAction(list, {
    "chart-sensor": chart("sensor"),
    "chart-location": chart("location"),
    "toggle-sensor": (name) => toggle("sensor", name),
    "toggle-location": (name) => toggle("location", name),
  });
  within.addEventListener("change", () => go({ within: within.value }));
  silent.addEventListener("change", () => go({ silent: silent.value }));
  listenToSearch();
  showFilters();
  refresh();
}

function listenToSearch() {
  let timer = 0;
  search.value = view.search;
  search.addEventListener("input", () => {
    window.clearTimeout(timer);
    timer = window.setTimeout(() => go({ search: search.value }, "replaceState"), TYPING_PAUSE_MS);
  });
  watch(["search"], () => {
    if (search.value !== view.search) search.value = view.search;
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target instanceof HTMLInputElement)
      return;
    event.preventDefault();
    search.focus();
  });
}
