/** The dashboard with tokens, awkward names, gaps, outages and deployments. */

import { appendFile } from "node:fs/promises";
import { describe, expect, test } from "vitest";

import { EACH_SCREEN, open, screenshot } from "./harness";
import { MARKUP, TOKENS, makeSite, signIn } from "./site";

/** Ten minutes at a steady level, silent for three of them. */
function readings(now: number) {
  const seconds = [...Array(600).keys()].filter((second) => second < 200 || second >= 380);
  return seconds.map((second) => ({
    topic: `sdm/${MARKUP}`,
    payload: JSON.stringify({
      time: new Date(now + (second - 600) * 1000),
      level: 40,
      'valve "A"': second < 100 ? "open" : MARKUP,
    }),
  }));
}

describe.each(EACH_SCREEN)("on a %s", (screen) => {
  test("a token is needed, and a reader cannot change anything", async () => {
    const site = await makeSite();
    await site.central();
    const page = await open(site.url, screen);
    await signIn(page, "not-the-token");
    await page.getByText("Central does not know that token").waitFor();
    await screenshot(page, `login-${screen}`);
    await signIn(page, TOKENS.read);
    await page.getByText("No gateway has connected yet").waitFor();

    await site.gateway();
    await page.getByRole("row", { name: /north.*online/ }).waitFor();
    await page.goto(`${site.url}/#/control?tab=policies`);
    expect(await page.getByRole("textbox", { name: "Policy" }).isEditable()).toBe(false);
    expect(await page.getByRole("button", { name: /Apply|Pin/ }).count()).toBe(0);

    await page.reload();
    await page.getByRole("button", { name: "Sign out" }).click();
    await page.getByLabel("Token").waitFor();
    expect(await page.evaluate(() => sessionStorage.length)).toBe(0);
  });

  test("markup stays text, gaps name their cause, and a lost central is noticed", async () => {
    const site = await makeSite();
    const [central, gateway] = [await site.central(), await site.gateway()];
    const page = await open(site.url, screen, /ERR_CONNECTION|ERR_INCOMPLETE/);
    await signIn(page, TOKENS.admin);
    await site.publish([...readings(Date.now()), { topic: `sdm/${MARKUP}`, payload: `{"level": ${MARKUP}` }]);
    const rejections = page.getByRole("group", { name: "Rejections and warnings" });
    await rejections.getByText(`sdm/${MARKUP}`).first().waitFor();
    await rejections.getByText(`{"level": ${MARKUP}`).first().waitFor();
    await screenshot(page, `fleet-trouble-${screen}`);

    await page.goto(`${site.url}/#/explore?last=15m`);
    await page.getByRole("heading", { name: MARKUP }).waitFor();
    const level = page.getByRole("region", { name: "level" });
    await level.getByText("420 readings").waitFor();
    await level.getByText("Sensor silent").waitFor();
    await page.getByRole("region", { name: 'valve "A"' }).getByText("420 readings").waitFor();
    expect(await level.getByText("Gateway offline").count()).toBe(0);
    await gateway.stop("SIGKILL");
    await level.getByText("Gateway offline").waitFor();
    await screenshot(page, `explore-gaps-${screen}`);
    expect(await page.locator("main img").count()).toBe(0);

    await central.stop();
    await page.getByText("Disconnected").waitFor();
    await site.central();
    await page.getByText("Live", { exact: true }).waitFor();
  });

  test("time without a listener is shown as unobserved, and a second box as a duplicate id", async () => {
    const site = await makeSite();
    await site.central();
    const gateway = await site.gateway();
    const page = await open(site.url, screen);
    await signIn(page, TOKENS.read);
    await site.publish(readings(Date.now()));
    await page.getByRole("row", { name: /north.*online/ }).waitFor();
    await gateway.stop();
    await page.getByRole("row", { name: /north.*stopped/ }).waitFor();
    await site.gateway();
    await page.getByRole("row", { name: /north.*online/ }).waitFor();
    await page.getByText("unobserved", { exact: true }).first().waitFor();
    expect(await page.getByText("lost", { exact: true }).count()).toBe(0);

    await site.twin();
    await page.getByRole("row", { name: /north.*duplicate id/ }).waitFor();
    await page.getByText("two gateways have the same id").waitFor();
    await screenshot(page, `fleet-conditions-${screen}`);
  });

  test("a signed module is deployed and rolled back, and a wrong signature fails", async () => {
    const site = await makeSite();
    await site.central();
    await site.gateway();
    await site.weir("module", "built-in", "--out", "relay.wasm");
    // An empty custom section makes it another module.
    await appendFile(site.file("relay.wasm"), Uint8Array.of(0, 2, 1, 120));
    const signature = await site.weir("module", "sign", "relay.wasm", "--out", "signed.wasm");

    const page = await open(`${site.url}/#/control?tab=modules`, screen);
    page.on("dialog", (dialog) => void dialog.accept());
    await signIn(page, TOKENS.admin);
    await page.getByRole("checkbox", { name: "north" }).check();
    await page.getByLabel("Module", { exact: true }).setInputFiles(site.file("signed.wasm"));
    const deploy = async (text: string) => {
      await page.getByLabel("Signature").fill(text.trim());
      await page.getByRole("button", { name: "Deploy to 1 gateway" }).click();
    };
    await deploy("0".repeat(128));
    await page.getByRole("row", { name: /built-in.*failed/ }).waitFor();
    await screenshot(page, `modules-${screen}`);
    await deploy(signature);
    await page.getByRole("row", { name: /[0-9a-f]{12}.*running/ }).waitFor({ timeout: 120_000 });
    await page.getByRole("button", { name: "Roll back" }).click();
    await page.getByRole("row", { name: /built-in.*running/ }).waitFor();
  });
});
