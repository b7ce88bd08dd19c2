// A real weir, with a mongod of its own, and a real browser on its page.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

/** @import {Browser, BrowserContextOptions, Page} from "playwright-core" */

const PROGRAM =
  process.env.WEIR_PROGRAM ?? fileURLToPath(new URL("../../target/debug/weir", import.meta.url));
/** Generous, because it only ever runs out when a test fails. */
const PATIENCE_MS = 120_000;

function findChromium() {
  const dirs = (process.env.PATH ?? "").split(delimiter);
  const candidates = ["chromium", "chromium-browser"].flatMap((name) => dirs.map((dir) => join(dir, name)));
  return candidates.find(existsSync) ?? assert.fail("there is no chromium on PATH");
}

export class Site {
  url = "";
  #dir = mkdtempSync(join(tmpdir(), "weir-page-"));
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #weir;
  /** @type {Browser | undefined} */
  #browser;

  /** @param {Record<string, string>} settings */
  constructor(settings = {}) {
    this.settings = settings;
  }

  /** @param {string[]} flags */
  token(...flags) {
    return execFileSync(PROGRAM, ["token", ...flags], { env: this.settings, encoding: "utf8" }).trim();
  }

  async start() {
    const args = ["--disable-gpu", "--disable-quic"];
    this.#browser = await chromium.launch({ executablePath: findChromium(), args });
    await this.startWeir();
  }

  /** On any port at first, and after that on the same one. */
  async startWeir() {
    assert.ok(existsSync(PROGRAM), `${PROGRAM} is missing; run cargo build`);
    const http = this.url ? new URL(this.url).host : "127.0.0.1:0";
    const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("WEIR_")));
    const weir = spawn(PROGRAM, ["serve", "--data-dir", this.#dir, "--http", http, "--udp", "off"], {
      env: { ...env, WEIR_LOG_LEVEL: "error", ...this.settings },
      stdio: ["ignore", "pipe", "inherit"],
    });
    this.#weir = weir;
    for await (const line of createInterface(weir.stdout)) {
      const [, url] = /^ {2}HTTP +(\S+)/.exec(line) ?? [];
      if (url) {
        this.url = url;
        return;
      }
    }
    assert.fail("weir stopped before it was ready");
  }

  async stopWeir() {
    if (this.#weir?.kill()) await once(this.#weir, "exit");
  }

  async stop() {
    await this.#browser?.close();
    await this.stopWeir();
    rmSync(this.#dir, { recursive: true, force: true });
  }

  /** @type {(route: string, body: string) => Promise<number>} */
  post = async (route, body) => {
    const response = await fetch(this.url + route, {
      method: "POST",
      body,
      headers: { connection: "close" },
    });
    await response.arrayBuffer();
    return response.status;
  };

  /** @param {object[]} readings */
  async send(readings) {
    assert.equal(await this.post("/v1/readings", JSON.stringify(readings)), 200);
  }

  /**
   * Runs `steps` on a new page. An exception, a breach of the page's policy or a request to another
   * origin fails the test.
   * @param {string} search
   * @param {(page: Page) => Promise<void>} steps
   * @param {BrowserContextOptions} options
   */
  async visit(search, steps, options = {}) {
    assert.ok(this.#browser);
    const usual = { locale: "en-US", timezoneId: "UTC", viewport: { width: 1360, height: 860 } };
    const page = await this.#browser.newPage({ ...usual, ...options });
    page.setDefaultTimeout(PATIENCE_MS);
    /** @type {string[]} */
    const faults = [];
    page.on("pageerror", (error) => faults.push(`${error.stack}`));
    page.on("request", (request) => request.url().startsWith(`${this.url}/`) || faults.push(request.url()));
    page.on("console", (message) => {
      // Failed queries are the page's to show, and some tests cause them.
      const isQuery = /\/(v1\/|metrics)/.test(message.location().url);
      if (message.type() === "error" && !isQuery) faults.push(message.text());
    });
    try {
      await page.goto(`${this.url}/${search}`);
      await steps(page);
    } finally {
      await page.close();
      assert.deepEqual(faults, []);
    }
  }
}

/**
 * Waits until `read` gives `expected`, or text that matches it.
 * @param {() => unknown} read
 * @param {unknown} expected
 */
export async function eventually(read, expected) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(50)) {
    const actual = await read();
    try {
      return expected instanceof RegExp
        ? assert.match(`${actual}`, expected)
        : assert.deepEqual(actual, expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** @type {(page: Page, selector: string) => () => Promise<string[]>} */
export const texts = (page, selector) => () => page.locator(selector).allTextContents();

/** @type {(page: Page) => () => Promise<string[]>} */
export const listed = (page) => texts(page, "#sensors li .name");

/**
 * Each line's name, minimum, mean, maximum and count.
 * @type {(page: Page) => () => Promise<string[][]>}
 */
export const legend = (page) => () =>
  page
    .locator("#legend-rows tr")
    .evaluateAll((rows) => rows.map((row) => [...row.children].slice(0, -1).map((cell) => cell.textContent)));

/** @type {(page: Page, name: string) => import("playwright-core").Locator} */
export const button = (page, name) => page.getByRole("button", { name, exact: true });

/** @type {(page: Page, name: string) => Promise<void>} */
export const compare = (page, name) =>
  page.getByRole("checkbox", { name: `Compare ${name}`, exact: true }).click();
