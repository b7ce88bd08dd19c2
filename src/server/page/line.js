// One line of the chart: its rows as columns to draw, and as a summary. Pure.

/**
 * @import {Bucket, Stats} from "./api.js"
 * @typedef {{name: string, rows: Bucket[]}} Line
 */

/** A pause this many times as long as the usual one breaks the line. */
const GAP_FACTOR = 2.5;

/**
 * Times, means, maxima and minima, with a null in each gap. A gap is judged by the line's own pace,
 * so a sensor that reports less often than once a step still gets a line.
 * @param {Bucket[]} buckets
 * @returns {[number[], ...(number | null)[][]]}
 */
export function columns(buckets) {
  // A sensor that moved within a step has a row for each location.
  /** @type {Map<number, Stats[]>} */
  const steps = new Map();
  for (const bucket of buckets) {
    const timeMs = Date.parse(bucket.time);
    steps.set(timeMs, [...(steps.get(timeMs) ?? []), bucket]);
  }
  const times = [...steps.keys()];
  const rows = [...steps.values()].flatMap((step) => summary(step) ?? []);
  const pauses = times.slice(1).map((timeMs, index) => timeMs - times[index]);
  const usualMs = [...pauses].sort((a, b) => a - b)[(pauses.length - 1) >> 1];
  const points = rows.flatMap((row, index) => {
    const point = { timeMs: times[index], row };
    return pauses[index] > GAP_FACTOR * usualMs
      ? [point, { timeMs: times[index] + usualMs, row: null }]
      : [point];
  });
  const column = (/** @type {keyof Stats} */ name) => points.map(({ row }) => row && row[name]);
  return [points.map(({ timeMs }) => timeMs), column("mean"), column("max"), column("min")];
}

/**
 * @param {Stats[]} rows
 * @returns {Stats | undefined}
 */
export function summary(rows) {
  if (rows.length === 0) return undefined;
  const count = rows.reduce((sum, row) => sum + row.count, 0);
  return {
    count,
    min: Math.min(...rows.map((row) => row.min)),
    mean: rows.reduce((sum, row) => sum + row.mean * (row.count / count), 0),
    max: Math.max(...rows.map((row) => row.max)),
  };
}
