import assert from "node:assert/strict";
import { afterEach, beforeEach, test } from "node:test";

import { Site, eventually, legend, listed, texts } from "./site.js";

/** @type {Site} */
let site;
beforeEach(() => (site = new Site()).start());
afterEach(() => site.stop());

test("an empty weir shows how to send a reading, and both ways work", () =>
  site.visit("", async (page) => {
    await page.getByRole("heading", { name: "Send your first reading" }).waitFor();
    const examples = await texts(page, "#welcome pre")();
    assert.equal(examples.length, 2);
    for (const example of examples) {
      const [, url, body] = /^curl (\S+) \\\n +-d '(.*)'$/.exec(example) ?? assert.fail(example);
      assert.equal(new URL(url).origin, site.url);
      assert.ok((await site.post(new URL(url).pathname, body)) < 300);
    }
    await eventually(listed(page), ["pawnee-07"]);
    await eventually(legend(page), /^pawnee-07,3.2,3.2,3.2,/);
    assert.equal(await page.locator("#welcome").isVisible(), false);
  }));

test("rate, backlog and refusals follow what is sent", () =>
  site.visit("", async (page) => {
    await eventually(texts(page, "#rate"), ["0 readings/min"]);
    await eventually(texts(page, "#backlog"), ["0 buckets"]);
    // Sent anew at each look, because weir flushes at its own pace. It hurries when there are few.
    const fleet = [...Array(2000).keys()].map((number) => ({ sensor: `s-${number}`, level: 1 }));
    const whileSending = (/** @type {string} */ id) => () => site.send(fleet).then(texts(page, id));
    await eventually(whileSending("#rate"), /^[1-9][\d,]* readings\/s$/);
    await eventually(whileSending("#backlog"), /^[1-9][\d,]* buckets.*, oldest \d+ (s|min)$/);
    assert.equal(await site.post("/v1/flush", ""), 200);
    await eventually(texts(page, "#backlog"), ["0 buckets"]);

    assert.equal(await site.post("/v1/readings", '{"level": 1}'), 422);
    await eventually(texts(page, "#refused"), ["1"]);
    await eventually(texts(page, "#refusal-list li"), /sensor.*json · 127\.0\.0\.1.*"level"/);
  }));

test("the page says when weir is away, and recovers by itself", async () => {
  await site.send([{ sensor: "before", level: 1 }]);
  await site.visit("", async (page) => {
    await eventually(listed(page), ["before"]);
    await site.stopWeir();
    await eventually(texts(page, ".problem:visible"), ["weir isn't answering. Trying again…"]);
    await site.startWeir();
    await site.send([{ sensor: "since", level: 2 }]);
    await eventually(listed(page), ["before", "since"]);
    await eventually(texts(page, ".problem:visible"), []);
  });
});
