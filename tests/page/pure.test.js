// What needs no browser.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { columns } from "../../src/server/page/line.js";
import { DAY_MS, HOUR_MS, MINUTE_MS, move, stepFor } from "../../src/server/page/range.js";

test("the step follows the range", () => {
  const step = (/** @type {number} */ toMs) => stepFor({ fromMs: 0, toMs }, MINUTE_MS);
  const spans = [HOUR_MS, ...[1, 7, 30, 365, 3 * 365, 50 * 365].map((days) => days * DAY_MS)];
  assert.deepEqual(spans.map(step), ["1m", "5m", "30m", "2h", "1d", "1w", "1mo"]);
  assert.equal(stepFor({ fromMs: 0, toMs: DAY_MS }, HOUR_MS), "1h");
});

test("zooming stops at five minutes, and doesn't run into the future", () => {
  const nowMs = 10 * DAY_MS - MINUTE_MS;
  const lastDay = { fromMs: 9 * DAY_MS, toMs: 10 * DAY_MS };
  assert.deepEqual(move(lastDay, { scale: 2 }, nowMs), { fromMs: 8 * DAY_MS, toMs: 10 * DAY_MS });
  assert.deepEqual(move(lastDay, { shift: 0.5 }, nowMs), lastDay);
  const { fromMs, toMs } = move(lastDay, { scale: 1e-6 }, nowMs);
  assert.equal(toMs - fromMs, 5 * MINUTE_MS);
});

test("an outage breaks a line, and a slow pace doesn't", () => {
  const row = (/** @type {number} */ minute) => {
    return {
      location: null,
      time: new Date(minute * MINUTE_MS).toISOString(),
      count: 1,
      min: 1,
      mean: 2,
      max: 3,
    };
  };
  assert.deepEqual(columns([0, 15, 30, 45].map(row))[1], [2, 2, 2, 2]);
  assert.deepEqual(columns([0, 15, 30, 120, 135].map(row))[1], [2, 2, 2, null, 2, 2]);
});

test("a step's rows for several locations make one point", () => {
  const time = "2026-02-01T00:00:00Z";
  const rows = [
    { time, location: "van", count: 3, min: 1, mean: 2, max: 3 },
    { time, location: "depot", count: 1, min: 6, mean: 6, max: 6 },
  ];
  assert.deepEqual(columns(rows), [[Date.parse(time)], [3], [6], [1]]);
});

test("the vendored uPlot is the release in package.json, unchanged", () => {
  const read = (/** @type {string} */ path) => readFileSync(new URL(path, import.meta.url), "utf8");
  for (const [name, source] of [
    ["uPlot.iife.min.js", "dist/uPlot.iife.min.js"],
    ["uPlot.min.css", "dist/uPlot.min.css"],
    ["uPlot.LICENSE", "LICENSE"],
  ]) {
    const original = read(`node_modules/uplot/${source}`);
    assert.ok(read(`../../src/server/page/vendor/${name}`) === original, name);
  }
});
