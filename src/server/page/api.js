// weir's HTTP routes. Addresses are relative, so that the page works under a proxy's prefix.

/**
 * @typedef {Record<string, string | number | string[]>} Query
 * @typedef {{sensor: string, location: string | null, last_time: string, last_heard: string}} Sensor
 * @typedef {{rows: Sensor[], next: string | null, total: number}} SensorPage
 * @typedef {{location: string | null, sensors: number}} Place
 * @typedef {{sensor: string, time: string, field: string, value: number | string}} Latest
 * @typedef {{count: number, min: number, mean: number, max: number}} Stats
 * @typedef {Stats & {sensor?: string, location: string | null, time: string}} Bucket
 * @typedef {{time: string, protocol: string, sender: string | null, cause: string, excerpt: string}} Reject
 */

/** Proxies commonly refuse a request line of more than 8 KiB. */
const MAX_URL_LENGTH = 6000;
/** The Date header has whole seconds and arrives late, so a smaller difference means nothing. */
const MIN_SKEW_MS = 30_000;

const TOKEN_KEY = "weir-token";

let skewMs = 0;

/** weir wants a token, or another one. */
export class Refused extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** It lasts as long as the tab, and never goes into an address. */
export const token = () => sessionStorage.getItem(TOKEN_KEY) ?? "";

/** @param {string} text */
export const setToken = (text) => sessionStorage.setItem(TOKEN_KEY, text);

/** The time by weir's clock, which is the one that stamps readings. */
export function now() {
  return Date.now() + skewMs;
}

/**
 * Leaves out what is empty.
 * @param {Query} query
 */
export function queryString(query) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((v) => [name, `${v}`]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value !== "")).toString();
  return text && `?${text}`;
}

/**
 * @param {string} route
 * @param {Query} query
 * @param {AbortSignal | null} signal
 */
export async function get(route, query, signal) {
  const headers = new Headers(token() ? { authorization: `Bearer ${encodeURIComponent(token())}` } : {});
  const response = await fetch(route + queryString(query), { signal, headers, cache: "no-store" }).catch(
    (cause) => {
      throw new Error("weir isn't answering. Trying again…", { cause });
    },
  );
  if (!response.ok) {
    const body = await response.json().catch(() => ({}));
    const message = body.error ?? `weir answered with HTTP ${response.status}.`;
    throw [401, 403].includes(response.status) ? new Refused(message, response.status) : new Error(message);
  }
  return response;
}

/** @type {(route: string, query: Query, signal: AbortSignal) => Promise<any>} */
async function json(route, query, signal) {
  return (await get(route, query, signal)).json().catch((cause) => {
    throw new Error("weir's answer broke off. Trying again…", { cause });
  });
}

/** @type {(query: Query, signal: AbortSignal) => Promise<SensorPage>} */
export const sensors = (query, signal) => json("v1/sensors", query, signal);

/** @type {(signal: AbortSignal) => Promise<Place[]>} */
export const locations = async (signal) => (await json("v1/locations", {}, signal)).rows;

/** @type {(query: Query, signal: AbortSignal) => Promise<Bucket[]>} */
export const buckets = async (query, signal) => (await json("v1/buckets", query, signal)).rows;

/** @type {(signal: AbortSignal) => Promise<Reject[]>} */
export const rejects = async (signal) => (await json("v1/rejects", {}, signal)).rows;

/** @type {(names: string[], signal: AbortSignal) => Promise<Latest[]>} */
export async function latest(names, signal) {
  // Naming no sensor would ask for all of them.
  if (names.length === 0) return [];
  if (names.length === 1 || queryString({ sensor: names }).length <= MAX_URL_LENGTH) {
    return (await json("v1/latest", { sensor: names }, signal)).rows;
  }
  const half = names.length >> 1;
  return [...(await latest(names.slice(0, half), signal)), ...(await latest(names.slice(half), signal))];
}

/**
 * Each metric's sum over its labels, or null for a token that sees only a part of the fleet.
 * @param {AbortSignal} signal
 */
export async function metrics(signal) {
  const response = await get("metrics", {}, signal).catch((error) => {
    if (!(error instanceof Refused && error.status === 403)) throw error;
  });
  if (!response) return null;
  const aheadMs = Date.parse(response.headers.get("date") ?? "") - Date.now();
  skewMs = Math.abs(aheadMs) > MIN_SKEW_MS ? aheadMs : 0;
  /** @type {Map<string, number>} */
  const sums = new Map();
  for (const [, name, value] of (await response.text()).matchAll(/^(\w+).* (\S+)$/gm)) {
    sums.set(name, (sums.get(name) ?? 0) + Number(value));
  }
  return sums;
}
