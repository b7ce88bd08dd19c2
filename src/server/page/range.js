// Time ranges, and the step that suits one. Pure.

/** @typedef {{fromMs: number, toMs: number}} Range */

export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;

/** @type {Record<string, number>} */
const UNIT_MS = { m: MINUTE_MS, h: HOUR_MS, d: DAY_MS, w: 7 * DAY_MS, mo: 31 * DAY_MS };
const STEPS = ["1m", "2m", "5m", "10m", "15m", "30m", "1h", "2h", "3h", "6h", "12h", "1d", "1w", "1mo"];
const MAX_POINTS = 400;
const MIN_SPAN_MS = 5 * MINUTE_MS;
const MAX_SPAN_MS = 100 * 365 * DAY_MS;

export const DEFAULT_FROM = "-24h";

/**
 * The length of `5m` or `24h`; NaN for anything else.
 * @param {string} text
 */
export function durationMs(text) {
  const [, count, unit] = /^(\d+)(m|h|d|w|mo)$/.exec(text) ?? [];
  return Number(count) * UNIT_MS[unit];
}

/**
 * @param {{from: string, to: string}} bounds
 * @param {number} nowMs
 * @returns {Range}
 */
export function resolve({ from, to }, nowMs) {
  const instant = (/** @type {string} */ text) => {
    const timeMs = text.startsWith("-") ? nowMs - durationMs(text.slice(1)) : Date.parse(text);
    if (Number.isNaN(new Date(timeMs).getTime())) throw new Error(`“${text}” is not a time. Choose a range.`);
    return timeMs;
  };
  // To the end of this minute, whose step has begun.
  const toMs = to ? instant(to) : (Math.floor(nowMs / MINUTE_MS) + 1) * MINUTE_MS;
  const fromMs = instant(from || DEFAULT_FROM);
  if (fromMs >= toMs) throw new Error("The range must start before it ends.");
  return { fromMs, toMs };
}

/**
 * As the URL and weir's routes take it.
 * @param {Range} range
 */
export function bounds({ fromMs, toMs }) {
  const text = (/** @type {number} */ timeMs) => new Date(timeMs).toISOString().replace(/\.\d+/, "");
  return { from: text(fromMs), to: text(toMs) };
}

/**
 * The finest step that doesn't crowd the chart.
 * @param {Range} range
 * @param {number} minStepMs
 */
export function stepFor({ fromMs, toMs }, minStepMs) {
  const wantedMs = Math.max(minStepMs, (toMs - fromMs) / MAX_POINTS);
  return STEPS.find((step) => durationMs(step) >= wantedMs) ?? STEPS[STEPS.length - 1];
}

/**
 * Scales a range about its middle and shifts it by a share of its length, to whole minutes and no
 * further into the future than it was.
 * @param {Range} range
 * @param {{scale?: number, shift?: number}} change
 * @param {number} nowMs
 * @returns {Range}
 */
export function move({ fromMs, toMs }, { scale = 1, shift = 0 }, nowMs) {
  const whole = (/** @type {number} */ ms) => Math.round(ms / MINUTE_MS) * MINUTE_MS;
  const spanMs = whole(Math.min(Math.max((toMs - fromMs) * scale, MIN_SPAN_MS), MAX_SPAN_MS));
  const endMs = (fromMs + toMs + spanMs) / 2 + shift * spanMs;
  const limitedMs = whole(Math.min(endMs, Math.max(toMs, nowMs + MINUTE_MS / 2)));
  return { fromMs: limitedMs - spanMs, toMs: limitedMs };
}
