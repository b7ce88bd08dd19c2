// The chart panel: loads what the view asks for, and turns its controls into changes of view.

import * as api from "./api.js";
import { button, byId, control, element, onAction, show, showOptions } from "./dom.js";
import * as format from "./format.js";
import { showLegend } from "./legend.js";
import { Plot } from "./plot.js";
import { poll } from "./poll.js";
import { DAY_MS, DEFAULT_FROM, HOUR_MS, MINUTE_MS, bounds, move, resolve, stepFor } from "./range.js";
import { go, view, watch } from "./view.js";

/**
 * @import {Line} from "./line.js"
 * @import {Range} from "./range.js"
 */

const REFRESH_MS = 15_000;
const TYPING_PAUSE_MS = 600;
/** A location's fields are taken from this many of its sensors. */
const SAMPLED_SENSORS = 50;
/** Steps under an hour are made from raw values, which is slow for more sensors than this. */
const MAX_RAW_SENSORS = 500;
const PRESETS = { "1h": "-1h", "6h": "-6h", "24h": "-24h", "7d": "-7d", "30d": "-30d", "1y": "-365d" };
const MOVES = { earlier: { shift: -0.5 }, later: { shift: 0.5 }, in: { scale: 0.5 }, out: { scale: 2 } };
const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

const [panel, host, fieldSelect] = [byId("chart"), byId("plot"), control("field")];
const [fromInput, toInput] = [control("from"), control("to")];

/** @type {Line[]} */
let lines = [];
/** When the charted field was last measured. */
let newestMs = -Infinity;

const plot = new Plot(host, {
  point: (timeMs) => showLegend(lines, timeMs),
  select: (range) => go(bounds(move(range, {}, api.now()))),
});

/** The range in view. If none was chosen and the last day holds nothing, the last day that does. */
function currentRange() {
  const lapsed = !view.from && !view.to && Number.isFinite(newestMs) && newestMs < api.now() - DAY_MS;
  return { lapsed, ...resolve(lapsed ? dayToNewest() : view, api.now()) };
}

function dayToNewest() {
  const toMs = (Math.floor(newestMs / HOUR_MS) + 1) * HOUR_MS;
  return bounds({ fromMs: toMs - DAY_MS, toMs });
}

/**
 * The newest numbers of what is charted, and how many sensors that is.
 * @param {AbortSignal} signal
 */
async function survey(signal) {
  let [names, sensorCount] = [view.names, view.names.length];
  if (view.by === "location") {
    const pages = await Promise.all(
      names.map((location) => api.sensors({ location, limit: SAMPLED_SENSORS }, signal)),
    );
    names = pages.flatMap(({ rows }) => rows.map((row) => row.sensor));
    sensorCount = pages.reduce((sum, page) => sum + page.total, 0);
  }
  const numbers = (await api.latest(names, signal)).filter(({ value }) => typeof value === "number");
  return { numbers, sensorCount };
}

/** @param {AbortSignal} signal */
async function load(signal) {
  const { by, names } = view;
  const { numbers, sensorCount } = await survey(signal);
  const fields = [...new Set(numbers.map((row) => row.field))].sort();
  // A field that none of these has would leave the chart empty after a change of sensor.
  const field = fields.includes(view.field) ? view.field : (fields[0] ?? "");
  const times = numbers.filter((row) => row.field === field).map((row) => Date.parse(row.time));
  newestMs = Math.max(...times);
  showOptions(
    fieldSelect,
    fields.map((name) => [name, name]),
    field,
  );
  fieldSelect.hidden = !field;

  const range = currentRange();
  showRange(range, range.lapsed || view.to ? "" : view.from || DEFAULT_FROM);
  const step = stepFor(range, sensorCount > MAX_RAW_SENSORS ? HOUR_MS : MINUTE_MS);
  const selection = { [by]: names, field, ...bounds(range) };
  const rollup = { ...selection, step, tz: ZONE, by: by === "location" ? by : "" };
  const rows = field ? await api.buckets(rollup, signal) : [];

  lines = names.map((name) => ({ name, rows: rows.filter((row) => row[by] === name) }));
  plot.draw(lines, range);
  showLegend(lines, null);
  showTitle();
  show(byId("step"), rows.length > 0 && `Mean and min–max per ${format.stepName(step)} · ${ZONE}`);
  showDownloads(rows.length > 0, rollup, selection);
  showAbsence(rows.length === 0, field);
}

function showTitle() {
  const { by, names } = view;
  const title = names.length > 1 ? format.counted(names.length, by) : names[0];
  show(byId("chart-title"), title ?? "Chart");
  document.title = title ? `${title} · weir` : "weir";
}

/**
 * @param {Range | null} range
 * @param {string} preset
 */
function showRange(range, preset) {
  const choice = (/** @type {string[]} */ [label, from]) =>
    button("preset", from, { "aria-pressed": `${from === preset}` }, label);
  show(byId("presets"), ...Object.entries(PRESETS).map(choice));
  if (range && !fromInput.matches(":focus")) fromInput.value = format.localInput(range.fromMs);
  if (range && !toInput.matches(":focus")) toInput.value = format.localInput(range.toMs);
}

/** @type {(offered: boolean, rollup: api.Query, selection: api.Query) => void} */
function showDownloads(offered, rollup, selection) {
  /** @type {(label: string, route: string, query: api.Query, format: string) => HTMLElement} */
  const link = (label, route, query, format) => {
    const href = offered && `v1/${route}${api.queryString({ ...query, format })}`;
    return element("a", { href, download: `${route}.${format}` }, label);
  };
  show(
    byId("downloads"),
    link("CSV", "buckets", rollup, "csv"),
    link("Parquet", "buckets", rollup, "parquet"),
    link("Raw CSV", "readings", selection, "csv"),
  );
}

/** @type {(absent: boolean, field: string) => void} */
function showAbsence(absent, field) {
  const unchosen = view.names.length === 0 && "Choose a sensor or a location. Tick several to compare them.";
  show(byId("no-values-cause"), unchosen || (field ? "No values in this range." : "No numbers to chart."));
  byId("no-values").hidden = !absent;
  byId("to-newest").hidden = !field;
}

/** @param {keyof typeof MOVES} name */
function moveRange(name) {
  go(bounds(move(currentRange(), MOVES[name], api.now())));
}

function listenToRange() {
  onAction(byId("presets"), { preset: (from) => go({ from, to: "" }) });
  const names = /** @type {(keyof typeof MOVES)[]} */ (Object.keys(MOVES));
  onAction(byId("moves"), Object.fromEntries(names.map((name) => [name, () => moveRange(name)])));
  byId("to-newest").addEventListener("click", () => go(dayToNewest()));
  host.addEventListener("dblclick", () => moveRange("out"));

  let timer = 0;
  const typed = () => {
    const [fromMs, toMs] = [Date.parse(fromInput.value), Date.parse(toInput.value)];
    if (!Number.isNaN(fromMs + toMs)) go(bounds({ fromMs, toMs }));
  };
  for (const input of [fromInput, toInput]) {
    input.addEventListener("input", () => {
      window.clearTimeout(timer);
      timer = window.setTimeout(typed, TYPING_PAUSE_MS);
    });
  }
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const points = event.shiftKey ? 10 : 1;
  const action = {
    ArrowLeft: () => plot.nudge(-points),
    ArrowRight: () => plot.nudge(points),
    "+": () => moveRange("in"),
    "=": () => moveRange("in"),
    "-": () => moveRange("out"),
  }[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

export function startChart() {
  const refresh = poll(
    async (signal) => {
      await load(signal);
      // After a failure it stays dimmed: what it shows is no longer what was asked for.
      panel.ariaBusy = "false";
    },
    REFRESH_MS,
    byId("chart-problem"),
  );
  const reload = () => {
    panel.ariaBusy = "true";
    refresh();
  };
  watch(["by", "names", "field", "from", "to"], reload);
  fieldSelect.addEventListener("change", () => go({ field: fieldSelect.value }));
  host.addEventListener("keydown", onKey);
  listenToRange();
  showRange(null, "");
  reload();
}
