import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";

import { Site, button, compare, eventually, legend, texts } from "./site.js";

/** @import {Page} from "playwright-core" */

const DAY = "from=2025-06-01T00:00:00Z&to=2025-06-02T00:00:00Z";
const UPPER = ["upper", "0", "11.5", "23", "1,440"];
const LOWER = ["lower", "100", "100", "100", "720"];

const site = new Site();
after(() => site.stop());
before(async () => {
  await site.start();
  // Through one day, `upper` reports the hour each minute, and `lower` 100 every other minute.
  const readings = [...Array(1440).keys()].flatMap((minute) => {
    const shared = { location: "pawnee", time: Date.parse("2025-06-01T00:00:00Z") + minute * 60_000 };
    const upper = { ...shared, sensor: "upper", level: Math.floor(minute / 60), warmth: -2.5 };
    return minute % 2 ? [upper] : [upper, { ...shared, sensor: "lower", level: 100 }];
  });
  await site.send(readings);
});

/** @type {(page: Page, label: string) => Promise<Buffer>} */
async function download(page, label) {
  const link = page.getByRole("link", { name: label, exact: true });
  const [file] = await Promise.all([page.waitForEvent("download"), link.click()]);
  return readFileSync(await file.path());
}

/**
 * How many of the canvas's pixels are opaque, and how many translucent, in about the first line's colour.
 * @param {Page} page
 */
function inked(page) {
  return page.locator("#plot canvas").evaluate((/** @type {HTMLCanvasElement} */ canvas) => {
    const pixels = canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data ?? [];
    const counts = { line: 0, band: 0 };
    for (let at = 0; at < pixels.length; at += 4) {
      if (pixels[at + 2] - pixels[at] > 120) counts[pixels[at + 3] > 200 ? "line" : "band"] += 1;
    }
    return counts;
  });
}

test("old data is charted unasked, from the last day that has any", () =>
  site.visit("", async (page) => {
    await eventually(legend(page), [LOWER]);
    await button(page, "1h").click();
    await eventually(texts(page, "#no-values:not([hidden]) p"), ["No values in this range."]);
    await button(page, "Go to the newest value").click();
    await eventually(legend(page), [LOWER]);
  }));

test("the mean is a line, in a band from minimum to maximum", () =>
  site.visit("?sensor=upper&from=2025-05-01T00:00:00Z&to=2025-07-01T00:00:00Z", async (page) => {
    await eventually(texts(page, "#step"), /per 6 hours/);
    await eventually(async () => Object.values(await inked(page)).map((count) => count > 200), [true, true]);
  }));

test("a single value is drawn", () =>
  site.visit("?sensor=upper&from=2025-06-01T23:59:00Z&to=2025-06-02T01:00:00Z", async (page) => {
    await eventually(legend(page), [["upper", "23", "23", "23", "1"]]);
    await eventually(async () => (await inked(page)).line > 5, true);
  }));

test("dragging zooms in to a finer step, and Back undoes it", () =>
  site.visit(`?sensor=upper&${DAY}`, async (page) => {
    await eventually(texts(page, "#step"), /per 5 minutes/);
    const box = await page.locator("#plot .u-over").boundingBox();
    assert.ok(box);
    const atHour = (/** @type {number} */ hour) => box.x + (box.width * hour) / 24;
    await page.mouse.move(atHour(6.5), box.y + 50);
    await page.mouse.down();
    await page.mouse.move(atHour(9.5), box.y + 50, { steps: 4 });
    await page.mouse.up();
    await page.mouse.move(0, 0);
    await eventually(texts(page, "#step"), /per minute/);
    await eventually(legend(page), /^upper,6,[\d.]+,9,1[78]\d$/);
    await page.goBack();
    await eventually(legend(page), [UPPER]);
  }));

test("a comparison, its field and its range survive a reload", () =>
  site.visit(`?sensor=upper&${DAY}`, async (page) => {
    await compare(page, "lower");
    await eventually(legend(page), [UPPER, LOWER]);
    await page.getByLabel("Field").selectOption("warmth");
    await page.getByLabel("To", { exact: true }).fill("2025-06-01T02:00");
    const expected = [
      ["upper", "-2.5", "-2.5", "-2.5", "120"],
      ["lower", "–", "–", "–", "0"],
    ];
    await eventually(legend(page), expected);
    await page.reload();
    await eventually(legend(page), expected);
    await button(page, "Remove upper").click();
    await eventually(legend(page), [["lower", "100", "100", "100", "60"]]);
  }));

test("a location is one line, weighted by count", () =>
  site.visit(`?${DAY}`, async (page) => {
    await button(page, "pawnee").click();
    await eventually(legend(page), [["pawnee", "0", "41", "100", "2,160"]]);
  }));

test("downloads hold what is shown", () =>
  site.visit(`?sensor=upper&field=warmth&${DAY}`, async (page) => {
    await eventually(legend(page), /1,440/);
    const rows = async (/** @type {string} */ label) =>
      `${await download(page, label)}`.trim().split("\n").slice(1);
    for (const [label, count] of Object.entries({ CSV: 288, "Raw CSV": 1440 })) {
      const found = await rows(label);
      assert.equal(found.length, count);
      found.forEach((row) => assert.match(row, /^upper,pawnee,2025-06-01.*,warmth,.*-2\.5/));
    }
    assert.equal((await download(page, "Parquet")).toString("latin1", 0, 4), "PAR1");
  }));

test("days are the browser's days", () =>
  site.visit(
    "?sensor=upper&from=2024-09-01T00:00:00Z&to=2025-07-01T00:00:00Z",
    async (page) => {
      await eventually(texts(page, "#step"), /per day/);
      await page.locator("#plot").press("ArrowLeft");
      await eventually(texts(page, "#legend-period"), ["Jun 2, 2025, 00:00"]);
      await eventually(legend(page), /^upper,18,[\d.]+,23,330$/);
    },
    { timezoneId: "Asia/Kolkata" },
  ));

test("the keyboard alone finds a sensor, charts it, reads it and zooms", () =>
  site.visit(`?sensor=lower&${DAY}`, async (page) => {
    const press = async (/** @type {string[]} */ ...keys) => {
      for (const key of keys) await page.keyboard.press(key);
    };
    await eventually(legend(page), [LOWER]);
    await press("/", "u", "p");
    await eventually(texts(page, "#sensors li .name"), ["upper"]);
    // Past the two menus and the location's box and name.
    await press("Tab", "Tab", "Tab", "Tab", "Tab", "Space");
    await eventually(legend(page), [LOWER, UPPER]);
    assert.equal(await page.locator(":focus").getAttribute("aria-label"), "Compare upper");

    await press("/", "Shift+Tab", "Enter", "ArrowLeft", "ArrowLeft");
    await eventually(texts(page, "#spoken"), ["Jun 1, 2025, 23:50; lower, mean 100; upper, mean 23"]);
    await press("+");
    await eventually(() => new URL(page.url()).searchParams.get("from"), "2025-06-01T06:00:00Z");
  }));

test("a mistyped address is explained, and a preset recovers from it", () =>
  site.visit("?sensor=upper&from=yesterday", async (page) => {
    await eventually(texts(page, "#chart-problem"), /“yesterday” is not a time/);
    await button(page, "7d").click();
    await eventually(texts(page, "#chart-problem"), [""]);
  }));
