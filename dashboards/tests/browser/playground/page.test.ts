/** The playground as people use it, from its static folder. */

import type { Page } from "playwright-core";
import { describe, expect, test } from "vitest";

import { FORMATS } from "../../../src/playground/payloads";
import { EACH_SCREEN, screenshot } from "../harness";
import { cells, drag, load, pick, saved, settled, slide, withPlayground } from "./support";

const playground = withPlayground();
const saving = async (page: Page) =>
  parseFloat((await page.locator(".stat").getByText("× smaller").textContent())?.replace(",", "") ?? "");
const picture = (page: Page) =>
  page.locator(".chart canvas").evaluate((canvas: HTMLCanvasElement) => canvas.toDataURL());
const period = (page: Page) => page.locator(".sql summary").textContent();

describe.each(EACH_SCREEN)("on a %s", (screen) => {
  test("it opens on the sample, and each slider redraws it", async () => {
    const page = await playground(screen);
    await screenshot(page, `playground-${screen}`);
    expect(await page.getByText("86,400 readings in 21,600 messages from 2 devices").count()).toBe(1);
    expect(await page.getByRole("button", { name: "Apply to a stream" }).count()).toBe(0);
    for (const [slider, position] of [
      ["Tolerance", 24],
      ["Period", 7],
      ["Detail", 0],
    ] as const) {
      const [before, drawn] = [await saving(page), await picture(page)];
      await slide(page, slider, position);
      expect(await saving(page), slider).toBeGreaterThan(before);
      expect(await picture(page), slider).not.toBe(drawn);
    }
    expect(String(await saved(page, "Export TOML"))).toMatch(
      /^name = "pump"\n.*\nperiod = "10m"\ndetail = "totals"\n/,
    );
  });

  test("the window follows drags and keys", async () => {
    const page = await playground(screen);
    const seen = new Set([await period(page)]);
    for (const move of [
      () => drag(page.locator(".overview"), 0.5, 0.7),
      () => drag(page.locator(".overview"), 0.1, 0.4),
      () => drag(page.locator(".chart"), 0.3, 0.6),
      () => page.locator(".chart").press("ArrowRight"),
      () => page.getByRole("button", { name: "Zoom out" }).click(),
    ]) {
      await move();
      const now = await period(await settled(page));
      expect(seen).not.toContain(now);
      seen.add(now);
    }
  });

  test("a dropped file is read, and its names stay text", async () => {
    const page = await playground(screen);
    const name = `<img src=x> "a'b"`;
    const rows = Array.from(
      { length: 50 },
      (_, row) => `10.03.2026 08:${row + 10};o'k <b>${row % 2};${row},5`,
    );
    const csv = [`Zeit;Sensor;"${name.replaceAll('"', '""')}"`, ...rows].join("\r\n");
    const dataTransfer = await page.evaluateHandle((text) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([text], "Größe 1.csv"));
      return transfer;
    }, csv);
    await page.dispatchEvent("main", "drop", { dataTransfer });
    await page.getByText("50 readings in 50 messages from 2 devices").waitFor();
    await settled(page);
    expect((await cells(page, "Answers"))[0]).toEqual(["count", "25", "exact 25", "", "25"]);
    expect(await page.getByRole("combobox", { name: "Device" }).textContent()).toContain("o'k <b>1");
    expect(await page.locator("main img, main b").count()).toBe(0);
    await page.getByRole("button", { name: "Back to the sample" }).click();
    await page.getByText("86,400 readings").waitFor();
  });

  test("the payload tester reads each format, keeps every digit and says why it rejects", async () => {
    const page = await playground(screen);
    const tester = page.getByRole("region", { name: "Payload tester" });
    await expect.poll(() => cells(page, "Payload tester")).toContainEqual(["device", "north", "dimension"]);
    for (const { name, example } of Object.values(FORMATS)) {
      await tester.getByLabel("Read with").selectOption({ label: name });
      await settled(page);
      expect(await tester.getByRole("textbox", { name: "Payload" }).inputValue()).toBe(example.payload);
      expect(
        (await cells(page, "Payload tester")).map(([, value]) => value),
        name,
      ).toContain(name === "JSON" ? "1480" : "118.5");
    }
    await tester.getByLabel("Read with").selectOption("policy");
    await tester.getByRole("textbox", { name: "Payload" }).fill('{"total": 18446744073709551615}');
    await expect
      .poll(() => cells(page, "Payload tester"))
      .toContainEqual(["total", "18446744073709551615", "measure"]);
    await tester.getByLabel("Topic").fill("elsewhere");
    await tester.getByText("Rejected: the topic does not match the policy's sdm/pump/+").waitFor();
  });
});

test("a tolerance can be typed, and a wrong one is named while the figures stay", async () => {
  const page = await playground("desktop");
  const [field, before] = [page.getByLabel("Tolerance of voltage"), await saving(page)];
  await field.fill("lots");
  await field.press("Enter");
  await page.getByRole("alert").getByText('for "voltage": "lots" is not a tolerance').waitFor();
  expect(await saving(page)).toBe(before);
  await field.fill("0,5 %");
  await field.press("Enter");
  await settled(page);
  expect(await page.getByRole("alert").count()).toBe(0);
  expect(String(await saved(page, "Export TOML"))).toContain('voltage = "0.5%"');
});

test("a file that could be read in two ways is settled in the policy", async () => {
  const page = await playground("desktop");
  await load(page, { "level.csv": "time,level\n01/02/2026 08:00,1\n01/02/2026 08:01,2\n" });
  await page.getByRole("alert").getByText('csv.date_order = "dmy"').waitFor();
  await screenshot(page, "playground-failure");
  const editor = page.getByLabel("Policy as TOML");
  await editor.fill(`${await editor.inputValue()}[csv]\ndate_order = "dmy" # as saved here\n`);
  await page.getByText("2026-02-01 08:00:00").first().waitFor();
  expect(String(await saved(page, "Export TOML"))).toContain("# as saved here");
});

test("a capture offers each of its streams", async () => {
  const page = await playground("desktop");
  const lines = Array.from({ length: 90 }, (_, index) => {
    const [topic, payload] =
      index % 3 ? [`farm/cow${index % 3}/collar`, { steps: index % 7 }] : ["weather", { wind: index % 5 }];
    return JSON.stringify({
      topic,
      payload: JSON.stringify(payload),
      arrival: new Date(1773133200000 + index * 1000),
    });
  });
  await load(page, { "farm.jsonl": lines.join("\n") });
  await page.getByText("60 readings in 60 messages from 2 devices").waitFor();
  await page.getByRole("combobox", { name: "Stream" }).selectOption({ index: 1 });
  await page.getByText("30 readings in 30 messages from 1 device").waitFor();
  await screenshot(await settled(page), "playground-capture");
});

test("a file that cannot be used says why", async () => {
  const page = await playground("desktop");
  const alert = page.getByRole("alert");
  await pick(page, { "a.csv": "", "b.csv": "" });
  await alert.getByText("Open one data file").waitFor();
  await pick(page, { "large.csv": Buffer.alloc(50_000_001) });
  await alert.getByText("the playground takes up to 50 MB").waitFor();
  await load(page, { "empty.csv": "" });
  await alert.getByText("empty").waitFor();
  await load(page, { "broken.csv": "time,level\n2026-03-10T08:00:00Z,1\n2026-03-10T08:01:00Z,2,3\n" });
  await alert.getByText("line 3").waitFor();
});
