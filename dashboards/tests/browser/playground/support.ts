/** The playground's static folder on a plain file server, and ways of driving the page. */

import { execFile } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import path from "node:path";
import { promisify } from "node:util";
import type { Locator, Page } from "playwright-core";
import { beforeAll, onTestFinished } from "vitest";

import { type Screen, open, program } from "../harness";

const FOLDER = path.join(path.dirname(program("weir")), "playground");
const PLACE = "/any/sub%20path/";
/** Like many servers, it does not know WebAssembly's type. */
const TYPES: Record<string, string> = {
  ".html": "text/html",
  ".js": "text/javascript",
  ".css": "text/css",
  ".svg": "image/svg+xml",
};

/** Serves the folder for the tests of this file. The function opens it, and waits for the sample. */
export function withPlayground(): (screen: Screen) => Promise<Page> {
  const server = createServer((request, response) => {
    const name = request.url?.startsWith(PLACE) ? request.url.slice(PLACE.length) || "index.html" : "absent";
    readFile(path.join(FOLDER, name)).then(
      (file) =>
        response.setHeader("content-type", TYPES[path.extname(name)] ?? "application/octet-stream").end(file),
      () => response.writeHead(404).end(),
    );
  });
  beforeAll(async () => {
    await once(server.listen(0, "127.0.0.1"), "listening");
    return () => server.close();
  });
  return async (screen) =>
    settled(await open(`http://127.0.0.1:${(server.address() as AddressInfo).port}${PLACE}`, screen));
}

/** Waits until the relay has answered everything. */
export async function settled(page: Page): Promise<Page> {
  await page.waitForFunction(
    () => document.querySelector(".workbench") && !document.querySelector("[aria-busy=true]"),
  );
  return page;
}

export type Files = Record<string, string | Buffer>;

/** A folder with these files, which lasts as long as the test. */
function folderOf(files: Files): string {
  const folder = mkdtempSync(path.join(tmpdir(), "weir-playground-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  for (const [name, content] of Object.entries(files)) writeFileSync(path.join(folder, name), content);
  return folder;
}

export async function pick(page: Page, files: Files): Promise<void> {
  const [folder, chooser] = [folderOf(files), page.waitForEvent("filechooser")];
  await page.getByRole("button", { name: "Open a file" }).click();
  await (await chooser).setFiles(Object.keys(files).map((name) => path.join(folder, name)));
}

/** The first of the files is the data, under another name than the file that is open. */
export async function load(page: Page, files: Files): Promise<void> {
  await pick(page, files);
  await page
    .locator(".file-name")
    .getByText(Object.keys(files)[0] ?? "")
    .waitFor();
  await settled(page);
}

export async function slide(page: Page, name: string, position: number): Promise<void> {
  await page.getByRole("slider", { name }).fill(String(position));
  await settled(page);
}

export async function saved(page: Page, button: string): Promise<Buffer> {
  const download = page.waitForEvent("download");
  await page.getByRole("button", { name: button, exact: true }).click();
  return readFile(await (await download).path());
}

/** Drags from one share of an element's width to another. */
export async function drag(element: Locator, from: number, to: number): Promise<void> {
  await element.scrollIntoViewIfNeeded();
  const [box, page] = [await element.boundingBox(), element.page()];
  if (!box) throw new Error("the element is not shown");
  await page.mouse.move(box.x + box.width * from, box.y + box.height / 2);
  await page.mouse.down();
  await page.mouse.move(box.x + box.width * to, box.y + box.height / 2, { steps: 4 });
  await page.mouse.up();
  await settled(page);
}

/** The text of each cell, by row, with an input's value as its text. */
export function cells(page: Page, card: string): Promise<string[][]> {
  return page
    .getByRole("region", { name: card })
    .locator("tbody tr")
    .evaluateAll((rows) =>
      rows.map((row) =>
        [...row.children].map((cell) => cell.querySelector("input")?.value ?? cell.textContent.trim()),
      ),
    );
}

type Ways = Record<"raw_mqtt" | "weir" | "weir_billed", number>;

interface SimulateReport {
  bytes: Ways;
  megabytes_a_month: Ways;
  links: Record<"mqtt" | "udp", { total: number }>;
  measures: Record<string, { worst_error: number; readings: number; items: number }>;
}

/** `weir simulate`, which runs the relay in wasmtime. */
export async function simulate(data: string | Buffer, policy: string | Buffer) {
  const cwd = folderOf({ data, "policy.toml": policy });
  const weir = async (...args: string[]): Promise<unknown> =>
    JSON.parse((await promisify(execFile)(program("weir"), [...args, "--format", "json"], { cwd })).stdout);
  const report = await weir(
    "simulate",
    "data",
    "--policy",
    "policy.toml",
    "--frames",
    "frames",
    "--db",
    "db",
  );
  return {
    report: report as SimulateReport,
    frames: readFileSync(path.join(cwd, "frames")),
    query: async (sql: string) =>
      (await weir("query", "--db", "db", sql)) as { rows: ({ low: number; high: number } | null)[][] },
  };
}
