/** What is published, downloaded, linked or saved is the answer on screen. */

import { appendFile, readFile } from "node:fs/promises";
import { expect, test } from "vitest";

import { open, screenshot } from "./harness";
import { clickAndAnswer, makeScene, queryPlace, region } from "./scene";

const COUNT = "SELECT count(*) FROM tank";

test("SQL that has not been run cannot be published, and a link restores the builder", async () => {
  const { site, store, visit } = await makeScene();
  await store([{ level: 40 }]);
  const page = await visit("query");
  const editor = page.getByRole("textbox", { name: "SQL" });
  const publish = page.getByRole("button", { name: "Publish as a page" });
  await page.getByLabel("Aggregate").selectOption("max");
  await page.getByLabel("Buckets").selectOption("1 hour");
  await page.getByRole("button", { name: "Run" }).click();
  await region(page, "Answer").getByText("1 row").waitFor();
  await publish.click();
  await page.getByLabel("Title").waitFor();

  await page.getByLabel("Aggregate").selectOption("sum");
  await page.getByText("The query above has not been run").waitFor();
  expect(await publish.isDisabled()).toBe(true);
  expect(await page.getByLabel("Title").count()).toBe(0);
  await screenshot(page, "query-unrun");

  await page.reload();
  await expect.poll(() => page.getByLabel("Aggregate").inputValue()).toBe("max");
  await page.getByRole("button", { name: "place", exact: true }).click();
  await expect.poll(() => editor.innerText()).toMatch(/time_bucket\('1 hour', time\), gateway, max\(level\)/);
  await page.getByRole("button", { name: "Run" }).click();
  await publish.click();
  await page.getByLabel("Name").fill("top");
  await page.getByLabel("Title").fill("Top");
  await page.getByRole("button", { name: "Publish", exact: true }).click();
  await page.getByText("Published at").waitFor();
  expect(await site.api("GET", "pages")).toContain("time_bucket('1 hour', time), gateway, max(level)");

  await editor.fill(COUNT);
  await page.getByText("Published at").waitFor({ state: "hidden" });
});

test("the CSV holds the table's numbers, in central's form, though more readings have come", async () => {
  const { site, store, visit } = await makeScene();
  await store([{ level: -40.5 }, { level: -40.25 }, { level: -40.3 }], '=1;"a",@b');
  const sql = 'SELECT place, count(*), median(level) AS "-x, y", max(time) FROM tank GROUP BY 1';
  const page = await visit(queryPlace(sql));
  await region(page, "Answer").getByText("1 row").waitFor();
  const then = await site.api("POST", "query", { sql, format: "csv" });

  await store([{ level: 1 }]);
  const downloading = page.waitForEvent("download");
  await page.getByRole("button", { name: "Download CSV" }).click();
  expect(await readFile(await (await downloading).path(), "utf8")).toBe(then);
});

test("a continuous query opens on its latest window, and not on all time", async () => {
  const { site, store, visit } = await makeScene();
  await store([{ time: Date.now() - 3_600_000, level: 999 }]);
  await site.api("PUT", "queries/top", { sql: "SELECT max(level) FROM tank", window: "2s", delay: "2s" });
  const page = await visit("query");
  await page.getByRole("link", { name: "top" }).click();
  const answer = region(page, "Answer");
  const caption = answer.getByText(/The result of “top” for .* – .* UTC/);
  const first = await caption.innerText();
  await expect.poll(() => caption.innerText()).not.toBe(first);
  expect(await answer.getByRole("cell").allInnerTexts()).toEqual(["–"]);
  expect(await page.getByRole("textbox", { name: "SQL" }).innerText()).toBe("SELECT max(level) FROM tank");
  await screenshot(page, "query-continuous-result");
});

test("a name that another client has taken is not replaced unasked, and the list follows", async () => {
  const { site, store, visit } = await makeScene();
  await store([{ level: 40 }]);
  const page = await visit(queryPlace(COUNT));
  await page.getByRole("button", { name: "Save as continuous" }).click();
  await page.getByLabel("Name").fill("high");
  await site.api("PUT", "queries/high", { sql: "SELECT level FROM tank WHERE level > 90", alarm: true });

  const save = page.getByRole("button", { name: "Save", exact: true });
  expect(await clickAndAnswer(save, "dismiss")).toContain("Replace it?");
  await page.getByRole("row", { name: /high.*Alarm/ }).waitFor();
  await clickAndAnswer(save, "accept");
  await page.getByRole("row", { name: /high.*Continuous/ }).waitFor();
});

test("Explore and Query open on a stream that has readings", async () => {
  const { site, gateway, status, store, visit } = await makeScene();
  await gateway.stop();
  await appendFile(
    site.file("gateway.toml"),
    '[[stream]]\nname = "air"\ntopic = "air"\ntolerance.wind = 1\n',
  );
  await site.gateway();
  await store([{ level: 40 }]);
  await expect.poll(async () => (await status())[0]?.streams.length).toBe(2);
  for (const view of ["explore", "query"]) {
    const page = await visit(view);
    await expect.poll(() => page.getByLabel("Stream", { exact: true }).inputValue()).toBe("tank");
  }
});

test("a published page fits a phone, and leaves the screen when it is removed", async () => {
  const { site, store } = await makeScene();
  await store([{ level: 1 }, { level: 1 }, { level: 2 }]);
  const sql =
    "SELECT time_bucket('1 day', time), gateway, place, avg(level) / 7, count(*) FROM tank GROUP BY 1, 2, 3";
  await site.api("PUT", "pages/levels", { sql, title: "Levels" });
  const visitor = await open(`${site.url}/#/page?name=levels`, "phone", /status of 404/);
  const table = visitor.getByRole("group", { name: "Answer" });
  await table.waitFor();
  expect(await table.locator("td").first().getAttribute("data-title")).toBe("Time");
  expect(await table.evaluate((box) => box.scrollWidth - box.clientWidth)).toBe(0);
  const numbers = table.locator(".number .cell > span:first-child");
  const lines = await numbers.evaluateAll((all) => all.map((number) => number.getClientRects().length));
  expect(new Set(lines)).toEqual(new Set([1]));
  await screenshot(visitor, "page-wide-phone");

  await site.api("DELETE", "pages/levels");
  await visitor.getByText("no page is published").waitFor();
  expect(await table.count()).toBe(0);
});
