/** Explore on a year of old readings. */

import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { afterAll, expect, test } from "vitest";

import { colouredPixels, drag } from "./charts";
import { EACH_SCREEN, open, screenshot, withDemo } from "./harness";

const folder = mkdtempSync(path.join(tmpdir(), "weir-"));
afterAll(() => rmSync(folder, { recursive: true }));

/** Each hour of 2023, but for July. */
const rows = [...Array(365 * 24).keys()].flatMap((hour) => {
  const time = new Date(Date.UTC(2023, 0, 1, hour));
  const warmth =
    10 - 9 * Math.cos(hour / 1394) - 4 * Math.cos((hour * Math.PI) / 12) + 2 * Math.sin(hour / 37);
  return time.getUTCMonth() === 6 ? [] : `${time.toISOString()},${warmth.toFixed(2)}\n`;
});
const [data, policy] = [path.join(folder, "air.csv"), path.join(folder, "air.toml")];
writeFileSync(data, `time,warmth\n${rows.join("")}`);
writeFileSync(policy, 'name = "air"\ntopic = "sdm/air"\nperiod = "1d"\ntolerance = { warmth = 0.5 }\n');
const demo = withDemo("--replay", data, "--policy", policy);

test.each(EACH_SCREEN)(
  "on a %s it opens on the year, with no line across July, and zooms to items",
  async (screen) => {
    const page = await open(`${demo()}/#/explore`, screen);
    const card = page.getByRole("region", { name: "warmth" });
    const chart = card.getByRole("img");
    await card.getByText("8,016 readings in buckets of 24 h").waitFor();
    await card.getByText("Sensor silent").waitFor();
    await screenshot(page, `explore-year-${screen}`);

    await drag(chart, 0.25, 0.27);
    await card.getByText(/^\d{3} readings in \d+ items/).waitFor();
    await screenshot(page, `explore-items-${screen}`);

    await page.goto(`${demo()}/#/explore?from=2023-06-29T00:00Z&to=2023-08-03T00:00Z`);
    await card.getByText(/^96 readings/).waitFor();
    await expect.poll(() => colouredPixels(chart, 0.3, 0.8)).toBe(0);
    expect(await colouredPixels(chart)).toBeGreaterThan(100);
  },
);
