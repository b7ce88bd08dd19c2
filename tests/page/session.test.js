import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, before, test } from "node:test";

import { Site, button, eventually, legend, listed, texts } from "./site.js";

const site = new Site({ WEIR_AUTH_SECRET: "an example secret, long enough to sign with" });
before(async () => {
  await site.start();
  const readings = ["north", "south"].map((location) => ({ sensor: `${location}-1`, location, level: 4 }));
  const route = `/v1/readings?token=${site.token("--role", "write")}`;
  assert.equal(await site.post(route, JSON.stringify(readings)), 200);
});
after(() => site.stop());

/** @type {(page: import("playwright-core").Page, token: string) => Promise<void>} */
async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await Promise.all([page.waitForEvent("load"), button(page, "Sign in").click()]);
}

test("a token that won't do is told why", () =>
  site.visit("", async (page) => {
    await signIn(page, "wrong ✓");
    await eventually(texts(page, "#sign-in-problem"), /not one that this weir's secret has signed/);
    await signIn(page, site.token("--role", "write"));
    await eventually(texts(page, "#sign-in-problem"), /needs the read role/);
  }));

test("a scoped token sees and downloads only its own, until it signs out", () =>
  site.visit("", async (page) => {
    const token = site.token("--role", "read", "--location", "north");
    await signIn(page, token);
    await eventually(listed(page), ["north-1"]);
    await eventually(legend(page), /^north-1,4,4,4,/);
    await eventually(() => page.locator("#rate").isVisible(), false);
    assert.deepEqual(await texts(page, ".problem:visible")(), []);

    const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Raw CSV").click()]);
    assert.match(await readFile(await download.path(), "utf8"), /north-1,north,.*,level,4/);
    assert.ok(!(page.url() + download.url() + (await page.content())).includes(token));

    await button(page, "Sign out").click();
    await page.getByLabel("Token").waitFor();
  }));
