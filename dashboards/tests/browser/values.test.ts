/** Charts and tables show exact numbers, absent buckets, groups and time zones as they are. */

import { expect, test } from "vitest";

import { colouredPixels } from "./charts";
import { screenshot } from "./harness";
import { legendOf, makeScene, queryPlace, region } from "./scene";

const HOUR = 3_600_000;
const MIDNIGHT = Date.UTC(2025, 11, 10);

test("an exact value keeps its digits under the pointer and the keyboard", async () => {
  const { store, visit } = await makeScene();
  await store([123456.31, 52.520015].map((meter, index) => ({ time: MIDNIGHT + (1 + index) * HOUR, meter })));
  const page = await visit("explore?from=2025-12-10T00:00Z&to=2025-12-10T03:00Z");
  const card = region(page, "meter");
  await card.getByText("Exact values").waitFor();
  const chart = card.getByRole("img");
  const value = chart.locator(".chart-tooltip strong");
  await chart.press("Shift+ArrowRight");
  await expect.poll(() => value.innerText()).toBe("123456.31");
  await chart.press("Shift+ArrowRight");
  await expect.poll(() => value.innerText()).toBe("52.520015");
  await screenshot(page, "explore-keyboard");

  const area = chart.locator(".u-over");
  const width = await area.evaluate((element) => element.clientWidth);
  await area.hover({ position: { x: width / 3, y: 40 } });
  await expect.poll(() => value.innerText()).toBe("123456.31");
});

test("a line breaks at absent buckets, and a flag's groups are labelled", async () => {
  const { store, visit } = await makeScene();
  const hours = [0, 6, 12].map((hour) => MIDNIGHT + hour * HOUR);
  await store(
    hours.flatMap((time) => [
      { time, level: 10, open: false },
      { time: time + 60_000, level: 50, open: true },
    ]),
  );
  const show = async (sql: string) => region(await visit(queryPlace(sql, "chart")), "Answer");

  const sparse = await show("SELECT time_bucket('1 hour', time) AS hour, avg(level) FROM tank GROUP BY 1");
  await expect.poll(() => colouredPixels(sparse.getByRole("img"))).toBeGreaterThan(50);
  expect(await colouredPixels(sparse.getByRole("img"), 0.2, 0.4)).toBe(0);
  await screenshot(sparse.page(), "query-sparse");

  const lines = await show("SELECT time_bucket('6 hours', time), open, avg(level) FROM tank GROUP BY 1, 2");
  await expect.poll(() => legendOf(lines)).toEqual(["open = 0", "open = 1"]);
  expect(await colouredPixels(lines.getByRole("img"), 0.2, 0.4)).toBeGreaterThan(50);

  const bars = await show("SELECT place, open, avg(level) FROM tank GROUP BY 1, 2");
  await expect.poll(() => bars.locator("dt").allInnerTexts()).toEqual(["a · open = 0", "a · open = 1"]);
});

test("the zone is chosen once, every time names it, and buckets follow it", async () => {
  const { store, visit } = await makeScene();
  await store([{ time: MIDNIGHT, level: 40 }]);
  const page = await visit(
    queryPlace("SELECT time_bucket('1 month', time), count(*) FROM tank GROUP BY 1"),
    "phone",
  );
  const answer = region(page, "Answer");
  await answer.getByText("2025-12-01 00:00:00 UTC").waitFor();

  await page.getByLabel("Time zone").selectOption("America/New_York");
  await answer.getByText("2025-11-30 19:00:00 EST").waitFor();
  await answer.getByText("These buckets are cut by the clock of UTC").waitFor();
  await screenshot(page, "query-zone-phone");
  await page.getByLabel("Buckets").selectOption("1 month");
  await page.getByRole("button", { name: "Run" }).click();
  await answer.getByText("2025-12-01 00:00:00 EST").waitFor();
  expect(await answer.getByText("These buckets").count()).toBe(0);

  await page.goto(new URL("#/explore?from=2025-12-09T23:00Z&to=2025-12-10T01:00Z", page.url()).href);
  await page.reload();
  await page.getByText("2025-12-09 18:00:00 – 20:00:00 EST").waitFor();
});

test("Explore's buckets of a day begin at the zone's midnight", async () => {
  const { store, visit } = await makeScene();
  const start = Date.UTC(2025, 11, 10, 12);
  await store(Array.from({ length: 5100 }, (_, index) => ({ time: start + index * 100, meter: index % 97 })));
  const page = await visit("explore?from=2025-03-01T00:00Z&to=2026-03-01T00:00Z");
  await page.getByLabel("Time zone").selectOption("America/New_York");
  const card = region(page, "meter");
  await card.getByText("5,100 readings in buckets of 24 h").waitFor();
  const readBucket = async () => {
    await card.getByRole("img").blur();
    await card.getByRole("img").press("Shift+ArrowRight");
    return card.locator(".chart-tooltip").innerText();
  };
  await expect.poll(readBucket).toContain("2025-12-10 00:00:00 – 2025-12-11 00:00:00 EST");
});

test("the cost of a fetch is not shown beside another range", async () => {
  const { store, visit } = await makeScene();
  await store([{ level: 40 }, { level: 40.2 }]);
  const page = await visit("explore?last=1h");
  await page.getByRole("button", { name: "Fetch exact" }).click();
  const notice = region(page, "level").getByText(/of uplink|cost nothing/);
  await notice.waitFor();
  await page.getByRole("button", { name: "6h" }).click();
  await notice.waitFor({ state: "hidden" });
});
