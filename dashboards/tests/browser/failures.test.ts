/** When something has gone wrong, the dashboard says what, in words for a person. */

import { randomBytes } from "node:crypto";
import { appendFile } from "node:fs/promises";
import { expect, test } from "vitest";

import { screenshot } from "./harness";
import { clickAndAnswer, makeScene, queryPlace, region } from "./scene";

/** Deploys a new module, with its own signature unless another is given. */
async function deploy({ site, visit }: Awaited<ReturnType<typeof makeScene>>, forged?: string) {
  await site.weir("module", "built-in", "--out", "relay.wasm");
  // A custom section of 2^16 bytes, named "x". Its content is random, so that the transfer cannot be compressed.
  const section = [Uint8Array.of(0, 0x80, 0x80, 0x04, 1, 120), randomBytes(2 ** 16 - 2)];
  await appendFile(site.file("relay.wasm"), Buffer.concat(section));
  const signature = await site.weir("module", "sign", "relay.wasm", "--out", "signed.wasm");
  const modules = await visit("control?tab=modules");
  await modules.getByRole("checkbox").check();
  await modules.getByLabel("Module", { exact: true }).setInputFiles(site.file("signed.wasm"));
  await modules.getByLabel("Signature").fill(forged ?? signature.trim());
  await clickAndAnswer(modules.getByRole("button", { name: "Deploy to 1 gateway" }), "accept");
}

test("refusals name the mistake, and nothing about JSON, routes or statuses", async () => {
  const { store, visit } = await makeScene();
  await store([{ level: 40 }]);
  const refused = /status of 4\d\d/;
  const budgets = await visit("control?tab=budgets", "desktop", refused);
  await budgets.getByLabel("Size of the pool").fill("20MB");
  await budgets.getByRole("button", { name: "Set the pool" }).click();
  expect(await budgets.getByRole("alert").innerText()).toMatch(/^"20MB" is not a budget.*from 15"$/);

  const page = await visit(queryPlace("SELECT count(*) FROM tank"), "desktop", refused);
  await page.getByRole("button", { name: "Save as continuous" }).click();
  const save = async (name: string, window: string) => {
    await page.getByLabel("Name").fill(name);
    await page.getByLabel("Window").fill(window);
    await page.getByRole("button", { name: "Save", exact: true }).click();
  };
  const alerts = () => page.getByRole("alert").allInnerTexts();
  await save("n", "5");
  await expect.poll(alerts).toEqual([expect.stringMatching(/^"5" is not a length of time.*"auto"$/)]);
  await save(" ", "5s");
  await expect.poll(alerts).toEqual([expect.stringContaining("A name cannot be blank")]);
});

test("signing out does not wait for a central that hangs", async () => {
  const { central, visit } = await makeScene();
  const page = await visit("fleet");
  await page.getByRole("row", { name: /north/ }).waitFor();
  central.freeze();
  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByLabel("Token").waitFor();
  expect(await page.getByRole("main").getByText("north").count()).toBe(0);
});

test("Fleet tells the module that runs from one that failed, and does not know an offline backlog", async () => {
  const scene = await makeScene();
  const { gateway, visit } = scene;
  await deploy(scene, "0".repeat(128));

  const page = await visit("fleet");
  await page.getByRole("cell", { name: "built-in new module failed" }).waitFor();
  await page.getByText("The gateway runs the module built-in. The one last deployed was refused").waitFor();
  const backlog = page.locator('td[data-title="Backlog"]');
  await expect.poll(() => backlog.innerText()).toBe("none");
  await gateway.stop("SIGKILL");
  await expect.poll(() => backlog.innerText()).toBe("unknown");
  await screenshot(page, "fleet-offline");
});

test("a gateway that has spent its budget says until when it has hung up, and Control fits a phone", async () => {
  const id = "pumping_station_on_the_northern_bank_of_the_upper_reservoir_0001";
  const scene = await makeScene({ id });
  const { site, status, visit } = scene;
  await site.api("PUT", `gateways/${id}/budget`, { budget: "20kB/month" });
  await expect.poll(async () => (await status())[0]?.steering_version).toBeGreaterThan(0);
  await deploy(scene);

  // The gateway compiles the module before it hangs up.
  await expect.poll(async () => (await status())[0]?.state, { timeout: 120_000 }).toBe("offline");
  const page = await visit("fleet", "phone");
  await page.getByRole("row", { name: /offline budget spent/ }).waitFor();
  await page.getByText(/it hangs up until \S+ 00:00:00 UTC/).waitFor();
  await screenshot(page, "fleet-spent-phone");

  const controller = await visit("control?tab=controller", "phone");
  await region(controller, "Decisions").getByText("a user set it").waitFor();
  await screenshot(controller, "controller-long-phone");
  const budgets = await visit("control?tab=budgets", "phone");
  const remove = budgets.getByRole("button", { name: `Remove the budget of ${id}` });
  expect(await clickAndAnswer(remove, "dismiss")).toContain("next daily connection");
});

test("a long payload leaves room for its topic", async () => {
  const { site, visit } = await makeScene();
  await site.publish([{ topic: "sdm/reservoir", payload: `{"level": ${"x".repeat(400)}` }]);
  const topic = (await visit("fleet")).getByText("sdm/reservoir", { exact: true }).first();
  const size = await topic.evaluate(
    (code) => code.getBoundingClientRect().height / parseFloat(getComputedStyle(code).lineHeight),
  );
  expect(size, "the topic's lines").toBeLessThan(1.5);
});
