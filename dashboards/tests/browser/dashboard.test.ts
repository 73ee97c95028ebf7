/** Each view of the dashboard against a live demo. */

import { readFile } from "node:fs/promises";
import { describe, expect, test } from "vitest";

import { colouredPixels, drag } from "./charts";
import { EACH_SCREEN, open, screenshot, withDemo } from "./harness";

const demo = withDemo();

describe.each(EACH_SCREEN)("on a %s", (screen) => {
  // Each screen changes a gateway of its own.
  const gateway = screen === "desktop" ? "site-1" : "site-2";

  test("Fleet opens on data, and follows it", async () => {
    const page = await open(demo(), screen);
    await page.getByText("2 of 2").waitFor();
    const counted = page.locator(".stat", { hasText: "Messages counted" }).locator("dd").first();
    const messages = async () => Number((await counted.innerText()).replaceAll(",", ""));
    const atFirst = await messages();
    expect(atFirst).toBeGreaterThanOrEqual(2 * 3 * 7200);
    // The history costs what it would have live: each period's 90 messages of about 340 billed bytes
    // become one frame of about 180.
    const saving = page.locator(".stat", { hasText: "Saving" }).locator("dd").first();
    await expect.poll(async () => parseFloat(await saving.innerText())).toBeGreaterThan(150);
    expect(parseFloat(await saving.innerText())).toBeLessThan(190);
    await expect
      .poll(() => colouredPixels(page.getByRole("img", { name: "Rows a minute" }).first()))
      .toBeGreaterThan(100);
    await screenshot(page, `fleet-${screen}`);

    await page.getByLabel("Find a gateway").fill("-2");
    await page.getByRole("heading", { name: "site-2" }).waitFor();
    await expect.poll(messages).toBeGreaterThan(atFirst);
  });

  test("Explore zooms in to exact readings", async () => {
    const page = await open(`${demo()}/#/explore?gateway=${gateway}`, screen);
    const flow = page.getByRole("region", { name: "flow (l/min)" });
    const chart = flow.getByRole("img");
    await expect.poll(() => colouredPixels(chart)).toBeGreaterThan(500);
    await screenshot(page, `explore-${screen}`);

    await flow.getByText("Not sent yet").waitFor();
    await page.getByRole("button", { name: "All", exact: true }).click();
    await flow.getByText(/7,\d{3} readings/).waitFor();
    await drag(chart, 0.4, 0.6);
    await flow.getByText(/1,\d{3} readings in \d+ items/).waitFor();
    await chart.press("+");
    await flow.getByText(/^\d{3} readings in \d+ items/).waitFor();

    await flow.getByRole("button", { name: "Fetch exact" }).click();
    await flow.getByText(/Fetched \d+ slices? for [\d.]+ kB of uplink/).waitFor();
    await flow.getByText("Exact values").waitFor();
    await screenshot(page, `explore-exact-${screen}`);
    const summary = await flow.getByText(/readings in/).innerText();
    await page.reload();
    await flow.getByText(summary).waitFor();
  });

  test("Query builds, completes, draws, downloads and restores", async () => {
    const page = await open(`${demo()}/#/query`, screen, /status of 400/);
    const [editor, answer] = [
      page.getByRole("textbox", { name: "SQL" }),
      page.getByRole("region", { name: "Answer" }),
    ];
    await page.getByLabel("Aggregate").selectOption("median");
    await page.getByRole("button", { name: "Add a condition" }).click();
    await page.getByLabel("Compared with").fill("100");
    await expect.poll(() => editor.innerText()).toMatch(/median\(flow\)\s+FROM pump\s+WHERE flow > 100/);
    await page.getByRole("button", { name: "Run" }).click();
    await answer.getByText("6 rows").waitFor();
    expect(await answer.getByRole("row").nth(2).innerText()).toMatch(
      /site-1\s+simulated-2\s+1[\d.]+\s+1[\d.]+ to 1[\d.]+/,
    );
    await screenshot(page, `query-${screen}`);

    const downloading = page.waitForEvent("download");
    await answer.getByRole("button", { name: "Download CSV" }).click();
    expect(await readFile(await (await downloading).path(), "utf8")).toMatch(
      /^gateway,device,median\(flow\),median\(flow\)_low/,
    );

    await editor.fill("SELECT flwo FROM pump");
    await editor.press("Control+Enter");
    await page.getByRole("alert").getByText("flwo").waitFor();

    await editor.fill("SELECT time_bucket('2m', time), device, avg(");
    await editor.pressSequentially("tempe");
    await page
      .getByRole("listbox", { name: "Completions" })
      .getByRole("option", { name: "temperature" })
      .click();
    await page.keyboard.insertText(") FROM pump WHERE gateway = 'site-1' GROUP BY 1, 2");
    await editor.press("Control+Enter");
    await answer.getByRole("button", { name: "Chart" }).click();
    await page.reload();
    await expect
      .poll(() => colouredPixels(answer.getByRole("img", { name: "avg(temperature)" })))
      .toBeGreaterThan(500);
    await screenshot(page, `query-chart-${screen}`);
  });

  test("Query shows an answer's notices, and marks the rows that were filled in", async () => {
    const show = async (sql: string) => {
      const page = await open(`${demo()}/#/query?${new URLSearchParams({ sql }).toString()}`, screen);
      return page.getByRole("region", { name: "Answer" });
    };
    const items = await show("SELECT time, flow FROM pump LIMIT 500");
    await items.getByRole("status").getByText("readings(pump)").waitFor();

    // The demo's history begins two hours ago, so the first buckets have no readings.
    const answer = await show(
      "SELECT time_bucket_gapfill('1h', time), locf(avg(flow)), filled() FROM pump " +
        "WHERE time >= now() - INTERVAL '5 hours' AND time < now() - INTERVAL '1 minute' GROUP BY 1 ORDER BY 1",
    );
    const notice = answer.getByRole("status").getByText("Some rows were filled in");
    await notice.waitFor();
    const rows = (await answer.getByRole("row").allInnerTexts()).slice(1);
    const endings = rows.map((row) => row.trim().split(/\s+/).slice(-2).join(" "));
    expect(new Set(endings)).toEqual(new Set(["true filled", "false measured"]));
    await screenshot(answer.page(), `query-filled-${screen}`);
    await answer.getByRole("button", { name: "Chart" }).click();
    await answer.getByRole("img").waitFor();
    expect(await notice.isVisible()).toBe(true);
  });

  test("a query is saved as continuous, and published", async () => {
    const sql = `SELECT device AS "Pump", median(flow) AS "Litres a minute" FROM pump GROUP BY 1`;
    const page = await open(
      `${demo()}/#/query?${new URLSearchParams({ sql, show: "chart" }).toString()}`,
      screen,
      /status of 404/,
    );
    page.on("dialog", (dialog) => void dialog.accept());
    const saved = page.getByRole("region", { name: "Saved" });
    await saved.getByRole("button", { name: "Save as continuous" }).click();
    await saved.getByLabel("Name").fill("flows");
    await saved.getByRole("button", { name: "Save", exact: true }).click();
    await saved.getByRole("row", { name: /flows.*Continuous/ }).waitFor();
    await saved.getByRole("button", { name: "Remove flows" }).click();
    await saved.getByText("Nothing is saved yet").waitFor();

    await saved.getByRole("button", { name: "Publish as a page" }).click();
    await saved.getByLabel("Name").fill("water & pumps?");
    await saved.getByLabel("Title").fill("How much the pumps deliver");
    await saved.getByLabel("Description").fill("The usual flow of each simulated pump.");
    await screenshot(page, `query-publish-${screen}`);
    await saved.getByRole("button", { name: "Publish", exact: true }).click();
    const link = await saved.getByRole("link", { name: "How much the pumps deliver" }).getAttribute("href");

    const visitor = await open(link ?? "", screen, /status of 404/);
    await visitor.getByRole("heading", { name: "How much the pumps deliver" }).waitFor();
    await visitor.getByText("As a table").click();
    expect(await visitor.getByRole("row").count()).toBe(4);
    expect(await visitor.getByRole("navigation").count()).toBe(0);
    await screenshot(visitor, `page-${screen}`);
    await saved.getByRole("button", { name: "Remove water" }).click();
    await saved.getByText("Nothing is saved yet").waitFor();
    await visitor.reload();
    await visitor.getByText("no page is published").waitFor();
  });

  test("Control changes a policy, and explains a wrong one", async () => {
    const page = await open(
      `${demo()}/#/control?tab=policies&stream=pump&gateway=${gateway}`,
      screen,
      /status of 400/,
    );
    const editor = page.getByRole("textbox", { name: "Policy" });
    const before = await editor.inputValue();
    await editor.fill(`periodd = "1m"\n${before}`);
    await page.getByRole("button", { name: "Apply" }).click();
    await page.getByRole("alert").getByText("periodd").waitFor();

    await editor.fill(before.replace('"30s"', '"10s"'));
    await page.getByRole("button", { name: "Apply" }).click();
    await page.getByRole("row", { name: gateway }).getByText("version 1", { exact: true }).waitFor();
    await screenshot(page, `policies-${screen}`);
    page.once("dialog", (dialog) => void dialog.accept());
    await page.getByRole("button", { name: "Return to the config file" }).click();
    await expect.poll(() => editor.inputValue()).toBe(before);
  });
});
