/** The playground on files and payloads for which a quick look could mislead. */

import { expect, test } from "vitest";

import { colouredPixels } from "../charts";
import { open, screenshot } from "../harness";
import { makeScene } from "../scene";
import { TOKENS } from "../site";
import { load, settled, slide, withPlayground } from "./support";

const playground = withPlayground();

/** A file with a level at each of these minutes. */
function levelsAt(minutes: number[]): string {
  const at = (minute: number) => new Date(Date.UTC(2026, 2, 10, 0, minute)).toISOString();
  return ["time,level", ...minutes.map((minute) => `${at(minute)},${minute % 17}`)].join("\n");
}
const minutes = (length: number, minuteOf: (index: number) => number) =>
  Array.from({ length }, (_, index) => minuteOf(index));

test("the headline compares the two bills that stand beside it", async () => {
  const page = await playground("desktop");
  await load(page, { "slow.csv": levelsAt(minutes(200, (index) => index * 15)) });
  const stat = (label: string) => page.locator(".stat", { hasText: label }).innerText();
  const [, factor, direction] = /([\d.]+)× (smaller|larger)/.exec(await stat("The bill")) ?? [];
  const [weir = NaN, , raw = NaN] = [...(await stat("Data a month")).matchAll(/([\d.]+) (k|M)B/g)].map(
    ([, amount, prefix]) => Number(amount) * (prefix === "k" ? 1e3 : 1e6),
  );
  expect((direction === "smaller" ? raw / weir : weir / raw) / Number(factor)).toBeCloseTo(1, 1);
});

test("the payload tester says what was dropped or retimed", async () => {
  const page = await playground("desktop");
  const payload = page.getByRole("textbox", { name: "Payload" });
  await payload.fill('{"flow":7.2,"time":"yesterday"}');
  await page.getByText("time (yesterday): retimed").waitFor();
  await payload.fill('{"flow":1e999,"a":1}');
  await page.getByText("flow (1e999): refused").waitFor();
});

test("on a phone the figures stand by the sliders, and with totals the tolerance does not apply", async () => {
  const page = await playground("phone");
  await slide(page, "Detail", 0);
  const merging = page.getByRole("region", { name: "Merging" });
  expect(await merging.innerText()).toMatch(/× smaller · .*B a month\sWorst error[^]*does not apply/);
  expect(await page.getByRole("slider", { name: "Tolerance" }).isDisabled()).toBe(true);
  expect(await page.getByLabel("Tolerance of flow").count()).toBe(0);
  await screenshot(page, "playground-totals-phone");
});

test("a file whose middle is a gap opens on readings, and is still open after a reload", async () => {
  const page = await playground("desktop");
  await load(page, {
    "split.csv": levelsAt(minutes(2000, (index) => (index < 1000 ? index : index + 5000))),
  });
  await expect.poll(() => colouredPixels(page.locator(".chart"))).toBeGreaterThan(100);
  await page.reload();
  await page.getByText("2,000 readings in 2,000 messages").waitFor();
});

test("an ambiguous file is settled with a click, and opens with a tolerance", async () => {
  const page = await playground("desktop");
  await load(page, { "level.csv": "time,level\n01/02/2026 08:00,1\n01/02/2026 08:01,2\n" });
  await screenshot(page, "playground-remedies");
  await page.getByRole("button", { name: "It is 2 January 2026." }).click();
  await page.getByText("2026-01-02 08:00:00 UTC").first().waitFor();
  expect(Number(await page.getByLabel("Tolerance of level").inputValue())).toBeGreaterThan(0);
});

test("an order that is replaced before the gateway takes it up is not said to run", async () => {
  const { site, gateway } = await makeScene();
  await gateway.stop();
  const page = await settled(await open(`${site.url}/playground`, "desktop", /status of 401/));
  await page.getByRole("button", { name: "Apply to a stream" }).click();
  expect(await page.getByRole("alert").innerText()).toBe("Sign in with a token that central knows.");
  await page.getByLabel("Admin token").fill(TOKENS.admin);
  await page.getByRole("button", { name: "Sign in" }).click();
  await page.getByRole("button", { name: "Apply", exact: true }).click();
  await page.getByText("Ordered. north takes it up when it connects").waitFor();

  await site.api("DELETE", "gateways/north/policies/tank");
  await site.gateway();
  const verdict = page.getByText("Replaced: a later order");
  await verdict.waitFor();
  await page.getByRole("button", { name: "The whole policy" }).click();
  await verdict.waitFor({ state: "hidden" });
});
