import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { Site, button, compare, eventually, legend, listed, texts } from "./site.js";

const MARKUP = [
  `<img src=x onerror="document.title='run'">`,
  "</li><script>alert(1)</script>",
  "a&amp;b=c+d#e%20",
];
const LONG = [..."wxyz"].map((letter) => letter.repeat(4000));

const site = new Site();
after(() => site.stop());
before(async () => {
  await site.start();
  await site.send([
    { sensor: "pawnee-01", location: "Pawnee", values: { turbidity: 3.25, state: "wiping" } },
    { sensor: "pawnee-02", location: "Pawnee", time: Date.now() - 5.25 * 3_600_000, turbidity: 4 },
    { sensor: "cimarron-01", location: "Cimarron", turbidity: 7 },
    { sensor: "stray", turbidity: 1 },
    ...MARKUP.map((name) => ({
      sensor: name,
      location: "<i>here</i>",
      values: { "<u>f</u>": 1, note: name },
    })),
    ...LONG.map((name) => ({ sensor: name, location: "long", level: 2 })),
  ]);
});

test("sensors are listed by location, with their latest values", () =>
  site.visit("", async (page) => {
    await eventually(texts(page, "#sensors h3 .name"), [
      "<i>here</i>",
      "cimarron",
      "long",
      "pawnee",
      "No location",
    ]);
    assert.equal(await page.locator(".values", { hasText: "level 2" }).count(), LONG.length);
    await page.getByLabel("Location", { exact: true }).selectOption("pawnee");
    await eventually(listed(page), ["pawnee-01", "pawnee-02"]);
    await eventually(texts(page, ".values > span"), ["state wiping", "turbidity 3.25", "turbidity 4"]);
  }));

test("a search narrows the list and is kept in the address", () =>
  site.visit("", async (page) => {
    await eventually(listed(page), /stray/);
    await page.getByLabel("Search sensors").fill("-01");
    await eventually(listed(page), ["cimarron-01", "pawnee-01"]);
    await page.reload();
    await eventually(listed(page), ["cimarron-01", "pawnee-01"]);
    await page.getByLabel("Search sensors").fill("nothing");
    await eventually(texts(page, "#sensors"), ["No sensor matches."]);
  }));

test("a silent sensor is counted, flagged and one click away", () =>
  site.visit("", async (page) => {
    await eventually(texts(page, "#silent-count"), ["1"]);
    await eventually(texts(page, "#sensors .silent"), ["silent 5 h"]);
    await page.locator("#silent-count button").click();
    await eventually(listed(page), ["pawnee-02"]);
  }));

test("names, values and refusals that look like HTML stay text", () =>
  site.visit(`?${new URLSearchParams({ sensor: MARKUP[0], within: "<i>here</i>" })}`, async (page) => {
    await eventually(listed(page), [...MARKUP].sort());
    await eventually(() => page.title(), `${MARKUP[0]} · weir`);
    for (const name of MARKUP.slice(1)) await compare(page, name);
    await page.reload();
    await eventually(
      legend(page),
      MARKUP.map((name) => [name, "1", "1", "1", "1"]),
    );
    await eventually(texts(page, "#field option"), ["<u>f</u>"]);
    await eventually(
      texts(page, ".values b"),
      [...MARKUP].sort().flatMap((name) => ["1", name]),
    );

    assert.equal(await site.post("/write", "<img/src=x>"), 400);
    await eventually(texts(page, "#refusal-list code"), ["<img/src=x>"]);
    assert.equal(await page.locator("main :is(img, script, i, u)").count(), 0);
  }));

test("the page's policy allows nothing inline and nothing from elsewhere", async () => {
  const policy = (await fetch(site.url)).headers.get("content-security-policy") ?? "";
  assert.match(policy, /^default-src 'none';.*require-trusted-types-for 'script'/);
  const sources = policy.split("; ").flatMap((directive) => directive.split(" ").slice(1));
  assert.deepEqual(new Set(sources), new Set(["'none'", "'self'", "'script'"]));
});

test("a phone's screen holds the page without sideways scrolling, in the dark too", () =>
  site.visit(
    `?sensor=${LONG[0]}`,
    async (page) => {
      await eventually(legend(page), [[LONG[0], "2", "2", "2", "1"]]);
      await eventually(listed(page), /stray/);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
      assert.equal(
        await page.evaluate(() => getComputedStyle(document.body).backgroundColor),
        "rgb(14, 20, 27)",
      );
    },
    { viewport: { width: 360, height: 740 }, colorScheme: "dark" },
  ));

test("100,000 sensors come a page at a time", async () => {
  const name = (/** @type {number} */ number) => `meter-${`${number}`.padStart(6, "0")}`;
  const numbers = [...Array(100_000).keys()];
  await site.send(
    numbers.map((n) => ({ sensor: name(n), location: `street ${Math.floor(n / 50)}`, litres: n })),
  );
  await site.visit("?search=meter", async (page) => {
    await eventually(texts(page, "#page-position"), ["1–50 of 100,000 sensors"]);
    await button(page, "Next").click();
    await eventually(listed(page), numbers.slice(50, 100).map(name));
    await button(page, "Previous").click();
    await eventually(listed(page), numbers.slice(0, 50).map(name));
    assert.ok((await page.locator("*").count()) < 2000);

    await page.getByLabel("Search sensors").fill("099999");
    await button(page, "meter-099999").click();
    await eventually(legend(page), [["meter-099999", "99,999", "99,999", "99,999", "1"]]);
  });
});
