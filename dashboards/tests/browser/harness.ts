/** Starts real programs and a real browser for the tests. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync } from "node:fs";
import path from "node:path";
import { type Browser, type Page, chromium } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";

const ROOT = path.resolve(import.meta.dirname, "../../..");
const BIN = path.resolve(ROOT, process.env.WEIR_BIN ?? "target/release");

export const SCREENS = {
  desktop: { viewport: { width: 1360, height: 860 } },
  phone: { viewport: { width: 390, height: 800 }, deviceScaleFactor: 2, isMobile: true, hasTouch: true },
};
export type Screen = keyof typeof SCREENS;
export const EACH_SCREEN = Object.keys(SCREENS) as Screen[];

export function program(name: "weir" | "weir-gateway"): string {
  return path.join(BIN, name);
}

export interface Running {
  /** What the first group of `ready` matched. */
  address: string;
  stop: (signal?: NodeJS.Signals) => Promise<void>;
  /** Suspends the program, so that its connections stay open and get no answer. */
  freeze: () => void;
}

/** Runs a program until it prints something that matches `ready`. */
export async function start(command: string, args: string[], ready: RegExp): Promise<Running> {
  const child = spawn(command, args, { timeout: 20 * 60_000, killSignal: "SIGKILL" });
  const closed = once(child, "close");
  let output = "";
  const address = await new Promise<string>((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (chunk: Buffer) => {
        output += chunk.toString();
        const match = ready.exec(output);
        if (match) resolve(match[1] ?? "");
      });
    }
    closed.then(() => reject(new Error(`${command} ended early:\n${output}`)), reject);
  });
  const stop = async (signal?: NodeJS.Signals) => {
    child.kill(signal);
    await closed;
  };
  return { address, stop, freeze: () => child.kill("SIGSTOP") };
}

/** A demo for the tests of this file. The function gives its URL. */
export function withDemo(...args: string[]): () => string {
  let demo: Running;
  beforeAll(async () => {
    demo = await start(
      program("weir"),
      ["demo", "--http", "127.0.0.1:0", ...args],
      /(http:\/\/\S+)\n[^]*Try this/,
    );
    return () => demo.stop();
  });
  return () => demo.address;
}

function findChromium(): string {
  const folders = (process.env.PATH ?? "").split(path.delimiter);
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const found =
    process.env.CHROMIUM ??
    names.flatMap((name) => folders.map((folder) => path.join(folder, name))).find(existsSync);
  if (found === undefined) throw new Error("install chromium, or set CHROMIUM to a browser's path");
  return found;
}

let browser: Promise<Browser> | undefined;
afterAll(async () => (await browser)?.close());

/**
 * Opens a page for the current test. The test fails if the page logs an error that `expected` does not
 * match, asks another host for anything, or ends wider than the screen.
 */
export async function open(url: string, screen: Screen, expected?: RegExp): Promise<Page> {
  browser ??= chromium.launch({ executablePath: findChromium(), args: ["--disable-gpu", "--disable-quic"] });
  const context = await (await browser).newContext({ ...SCREENS[screen], timezoneId: "UTC" });
  context.setDefaultTimeout(60_000);
  const page = await context.newPage();
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.stack ?? error.message));
  page.on("console", (message) => {
    if (message.type() === "error" && !expected?.test(message.text())) faults.push(message.text());
  });
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(url).origin) faults.push(`asked for ${request.url()}`);
  });
  onTestFinished(async () => {
    const width = await page.evaluate(() => document.documentElement.scrollWidth);
    await context.close();
    expect(faults).toEqual([]);
    expect(width, "the page's width").toBeLessThanOrEqual(SCREENS[screen].viewport.width);
  });
  await page.goto(url);
  return page;
}

/** Saves the page in light and dark, if SCREENSHOTS names a folder. */
export async function screenshot(page: Page, name: string): Promise<void> {
  const folder = process.env.SCREENSHOTS;
  if (folder === undefined) return;
  mkdirSync(folder, { recursive: true });
  for (const colorScheme of ["dark", "light"] as const) {
    await page.emulateMedia({ colorScheme });
    await page.waitForTimeout(200);
    await page.screenshot({ path: path.join(folder, `${name}-${colorScheme}.png`), fullPage: true });
  }
}
