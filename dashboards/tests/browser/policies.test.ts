/** The policy editor keeps what runs, what is pending and the draft apart, and overwrites nothing unasked. */

import type { Page } from "playwright-core";
import { expect, test } from "vitest";

import { EACH_SCREEN, screenshot } from "./harness";
import { clickAndAnswer, makeScene } from "./scene";
import { POLICY, TOKENS, signIn } from "./site";

const ROUTE = "gateways/north/policies/tank";
const editorOf = (page: Page) => page.getByRole("textbox", { name: "Policy" });
const applyButton = (page: Page) => page.getByRole("button", { name: "Apply" });

async function edit(page: Page, from: string, to: string) {
  await editorOf(page).fill((await editorOf(page).inputValue()).replace(from, to));
}

test.each(EACH_SCREEN)(
  "on a %s, a second change for a stopped gateway builds on the pending one",
  async (screen) => {
    const { site, gateway, visit } = await makeScene();
    await gateway.stop();
    const page = await visit("control", screen);
    await edit(page, '"2s"', '"3s"');
    await applyButton(page).click();
    await page.getByText("Ordered, not running").waitFor();
    await page.reload();
    await edit(page, "0.5", "0.25");
    await page.getByText("What the gateway runs").click();
    await screenshot(page, `policies-draft-${screen}`);
    await applyButton(page).click();
    await page.getByText("Version 2 is pending").waitFor();

    const other = await visit("control", screen);
    await other.getByText("It was ordered elsewhere").waitFor();
    await edit(other, "0.5", "9");
    expect(await clickAndAnswer(applyButton(other), "dismiss")).toContain("Version 2 was ordered elsewhere");

    await site.gateway();
    await expect.poll(() => site.api("GET", ROUTE)).toMatch(/"3s"[^]*0\.25/);
    await page.getByText("Running", { exact: true }).waitFor();
  },
);

test("the editor follows another admin's change, and warns if a draft is older than it", async () => {
  const { site, visit } = await makeScene();
  const page = await visit("control");
  await edit(page, '"2s"', '"3s"');
  await applyButton(page).click();
  await page.getByText("version 1", { exact: true }).waitFor();
  await site.api("PUT", ROUTE, POLICY.replace('"2s"', '"4s"'));
  await expect.poll(() => editorOf(page).inputValue()).toContain('"4s"');

  await edit(page, "0.5", "0.25");
  await site.api("PUT", ROUTE, POLICY.replace('"2s"', '"5s"'));
  expect(await clickAndAnswer(applyButton(page), "dismiss")).toContain("changed to version 3");
  await page.getByText("changed to version 3 after this draft began").waitFor();
  await page.getByRole("button", { name: "Discard the draft" }).click();
  await expect.poll(() => editorOf(page).inputValue()).toContain('"5s"');

  const unset = page.getByRole("button", { name: "Return to the config file" });
  expect(await clickAndAnswer(unset, "dismiss")).toContain("to the config file?");
  expect(await site.api("GET", ROUTE)).toContain('"5s"');
});

test("a draft outlives a new gateway, another tab and signing out, and stays with its stream", async () => {
  const { site, visit } = await makeScene();
  const page = await visit("control");
  await editorOf(page).fill("# my draft");
  await site.east();
  await page.getByRole("link", { name: "tank at east" }).waitFor();
  expect(await editorOf(page).inputValue()).toBe("# my draft");

  await page.getByRole("button", { name: "Budgets" }).click();
  await page.getByText("There is no pool").waitFor();
  await page.getByRole("button", { name: "Policies" }).click();
  await page.getByRole("button", { name: "Sign out" }).click();
  await signIn(page, TOKENS.admin);
  expect(await editorOf(page).inputValue()).toBe("# my draft");

  await page.getByRole("link", { name: "tank at east" }).click();
  await expect.poll(() => editorOf(page).inputValue()).toContain('name = "tank"');
  await page.goto(`${site.url}/#/control?gateway=west&stream=tank`);
  await page.getByText("There is no tank at west").waitFor();
  expect(await editorOf(page).count()).toBe(0);
});

test("a gateway's refusal stands alone, and the refused text can be corrected", async () => {
  const { visit } = await makeScene();
  const page = await visit("control");
  await edit(page, "sdm/", "elsewhere/");
  await applyButton(page).click();
  await page.getByRole("alert").getByText("The gateway refused version 1").waitFor();
  expect(await page.locator(".notice").count()).toBe(1);
  expect(await editorOf(page).inputValue()).toContain("elsewhere/");
});
