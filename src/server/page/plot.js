// Draws lines with their min–max bands, and reports where the user points and drags.

import * as format from "./format.js";
import { columns } from "./line.js";
import { DAY_MS } from "./range.js";

/**
 * @import {Line} from "./line.js"
 * @import {Range} from "./range.js"
 * @typedef {{point: (timeMs: number | null) => void, select: (range: Range) => void}} Listeners
 */

const AXIS_FONT = "12px Inter, system-ui, sans-serif";
const MIN_DRAG_PX = 8;
/** uPlot's mode in which a line's gap also covers the points that other lines have within it. */
const WIDEN_GAPS = 2;

export class Plot {
  /** @type {uPlot | undefined} */
  #plot;
  /** @type {Range} */
  #range = { fromMs: 0, toMs: 1 };
  #host;
  #listeners;

  /**
   * @param {HTMLElement} host
   * @param {Listeners} listeners
   */
  constructor(host, listeners) {
    this.#host = host;
    this.#listeners = listeners;
    new ResizeObserver(() => this.#plot?.setSize(this.#size())).observe(host);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#plot?.redraw(false));
    host.addEventListener("blur", () => this.#plot?.setCursor({ left: -10, top: -10 }));
  }

  /**
   * @param {Line[]} lines
   * @param {Range} range
   */
  draw(lines, range) {
    const tables = lines.map(({ rows }) => columns(rows));
    const nullModes = tables.map((table) => table.map(() => WIDEN_GAPS));
    const data = lines.length > 0 ? uPlot.join(tables, nullModes) : [[]];
    // The first step may start before the range does.
    this.#range = { ...range, fromMs: Math.min(range.fromMs, data[0][0] ?? Infinity) };
    const aligned = /** @type {uPlot.AlignedData} */ (data);
    if (this.#plot?.series.length === data.length) {
      this.#plot.setData(aligned);
    } else {
      this.#plot?.destroy();
      this.#plot = new uPlot(this.#options(lines.length), aligned, this.#host);
    }
  }

  /** Moves the cursor by a number of points; from nowhere, to the last. */
  nudge(/** @type {number} */ points) {
    const plot = this.#plot;
    if (!plot || plot.data[0].length === 0) return;
    const last = plot.data[0].length - 1;
    const index = Math.min(Math.max((plot.cursor.idx ?? Infinity) + points, 0), last);
    plot.setCursor({ left: plot.valToPos(plot.data[0][index], "x"), top: 0 });
  }

  #size() {
    return { width: this.#host.clientWidth, height: this.#host.clientHeight };
  }

  /** Looked up at each draw, so that it follows the colour scheme. */
  #colour(/** @type {string} */ name, opacity = "") {
    return () => getComputedStyle(this.#host).getPropertyValue(`--${name}`).trim() + opacity;
  }

  /** @returns {uPlot.Options} */
  #options(/** @type {number} */ lineCount) {
    const lines = [...Array(lineCount).keys()];
    const edge = { width: 0, points: { show: false } };
    const grid = { stroke: this.#colour("grid"), width: 1 };
    const axis = { font: AXIS_FONT, stroke: this.#colour("muted"), grid, ticks: { show: false } };
    const mean = (/** @type {number} */ line) => {
      const colour = this.#colour(`line-${line}`);
      return {
        stroke: colour,
        width: 1.75,
        points: { show: true, size: 6, fill: colour, filter: lonePoints },
      };
    };
    return {
      ...this.#size(),
      ms: 1,
      padding: [12, 20, 0, 0],
      legend: { show: false },
      scales: { x: { range: () => [this.#range.fromMs, this.#range.toMs] } },
      series: [{}, ...lines.flatMap((line) => [mean(line), { ...edge }, { ...edge }])],
      bands: lines.map((line) => ({
        series: [3 * line + 2, 3 * line + 3],
        fill: this.#colour(`line-${line}`, lineCount > 3 ? "22" : "33"),
      })),
      axes: [
        { ...axis, space: 72, size: 32, values: timeLabels },
        { ...axis, space: 44, size: valueAxisWidth, values: (_, ticks) => ticks.map(format.precise) },
      ],
      cursor: {
        y: false,
        drag: { setScale: false, dist: MIN_DRAG_PX },
        points: { size: (_, series) => (series % 3 === 1 ? 8 : 0), width: 0 },
      },
      hooks: {
        setCursor: [(plot) => this.#listeners.point(plot.data[0][plot.cursor.idx ?? -1] ?? null)],
        setSelect: [(plot) => this.#selected(plot)],
      },
    };
  }

  #selected(/** @type {uPlot} */ plot) {
    const { left, width } = plot.select;
    plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    if (width < MIN_DRAG_PX) return;
    this.#listeners.select({ fromMs: plot.posToVal(left, "x"), toMs: plot.posToVal(left + width, "x") });
  }
}

/**
 * A value with a gap on each side has no line, and would otherwise be invisible.
 * @type {(plot: uPlot, series: number) => number[]}
 */
function lonePoints(plot, series) {
  // Undefined stands where only another line has a point.
  const own = [...plot.data[series].entries()].filter(([, value]) => value !== undefined);
  const filled = (/** @type {number} */ at) => typeof own[at]?.[1] === "number";
  return own.filter((_, at) => filled(at) && !filled(at - 1) && !filled(at + 1)).map(([index]) => index);
}

/** @type {(plot: uPlot, ticks: number[], axis: number, space: number, everyMs: number) => string[]} */
function timeLabels(_plot, ticks, _axis, _space, everyMs) {
  return ticks.map((timeMs) => {
    const date = new Date(timeMs);
    if (everyMs >= 28 * DAY_MS)
      return date.toLocaleDateString(undefined, { month: "short", year: "numeric" });
    if (everyMs >= DAY_MS || date.getHours() + date.getMinutes() + date.getSeconds() === 0) {
      return date.toLocaleDateString(undefined, { month: "short", day: "numeric" });
    }
    if (date.getSeconds() > 0) return "";
    return date.toLocaleTimeString(undefined, { timeStyle: "short", hourCycle: "h23" });
  });
}

/** @type {(plot: uPlot, labels: string[] | null) => number} */
function valueAxisWidth(_plot, labels) {
  return 18 + 7.5 * Math.max(2, ...(labels ?? []).map((label) => label.length));
}
