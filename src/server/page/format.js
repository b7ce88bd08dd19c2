// Numbers and times for people, in the browser's locale and zone. Pure.

import { DAY_MS, HOUR_MS, MINUTE_MS } from "./range.js";

const WHOLE = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 });
const SCIENTIFIC = new Intl.NumberFormat(undefined, { notation: "scientific", maximumSignificantDigits: 4 });
const ROUNDED = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });
const HUNDREDTHS = new Intl.NumberFormat(undefined, { maximumFractionDigits: 2 });
const PRECISE = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 12 });
const MOMENT = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "short",
  hourCycle: "h23",
});

/** @type {[number, string][]} */
const TIME_UNITS = [
  [DAY_MS, "d"],
  [HOUR_MS, "h"],
  [MINUTE_MS, "min"],
];

/** @type {(value: number, usual: Intl.NumberFormat) => string} */
function number(value, usual) {
  const size = Math.abs(value);
  return (size >= 1e12 || (size > 0 && size < 1e-4) ? SCIENTIFIC : usual).format(value);
}

/** For a number that was measured, or marks an axis. */
export const precise = (/** @type {number} */ value) => number(value, PRECISE);

/** For a number that was calculated. */
export const rounded = (/** @type {number} */ value) =>
  number(value, Math.abs(value) < 1 ? ROUNDED : HUNDREDTHS);

export const whole = WHOLE.format;
export const moment = MOMENT.format;

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} ms */
export function duration(ms) {
  const [unitMs, unit] = TIME_UNITS.find(([size]) => ms >= size) ?? [1000, "s"];
  return `${whole(Math.floor(ms / unitMs))} ${unit}`;
}

/** @param {number} ms */
export const ago = (ms) => (ms < MINUTE_MS ? "just now" : `${duration(ms)} ago`);

/**
 * `5m` as "5 minutes", and `1h` as "hour".
 * @param {string} step
 */
export function stepName(step) {
  const count = parseInt(step, 10);
  const noun = { m: "minute", h: "hour", d: "day", w: "week" }[step.replace(/\d+/, "")] ?? "month";
  return count === 1 ? noun : counted(count, noun);
}

/**
 * As `<input type="datetime-local">` takes it.
 * @param {number} timeMs
 */
export function localInput(timeMs) {
  return new Date(timeMs - new Date(timeMs).getTimezoneOffset() * MINUTE_MS).toISOString().slice(0, 16);
}
