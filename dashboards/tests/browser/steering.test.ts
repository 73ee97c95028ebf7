/** Budgets, pins, the controller and alarms, from the click to the gateway and back. */

import { readFile, writeFile } from "node:fs/promises";

import type { Locator, Page } from "playwright-core";
import { describe, expect, test } from "vitest";

import { EACH_SCREEN, type Screen, open, screenshot } from "./harness";
import { queryPlace, region } from "./scene";
import { MARKUP, TOKENS, makeSite, signIn } from "./site";

/** A site that has stored a reading, and a page of an admin who confirms everything. */
async function begin(screen: Screen, expected?: RegExp, encoding = "packed") {
  const site = await makeSite();
  const config = await readFile(site.file("gateway.toml"), "utf8");
  const stream = `[[stream]]\nencoding = "${encoding}"`;
  await writeFile(site.file("gateway.toml"), config.replace("[[stream]]", stream));
  await site.central();
  await site.gateway();
  const level = (value: string) => site.publish([{ topic: `sdm/${MARKUP}`, payload: `{"level": ${value}}` }]);
  await level("40");
  const visit = async (place: string, token = TOKENS.admin) => {
    const page = await open(`${site.url}/#/${place}`, screen, expected);
    page.on("dialog", (dialog) => void dialog.accept());
    await signIn(page, token);
    return page;
  };
  const fleet = await visit("fleet", TOKENS.read);
  await fleet.locator(".stat", { hasText: "Messages counted" }).getByText("1", { exact: true }).waitFor();
  return { level, visit, fleet };
}

/** A click returns before the view changes, and the old view may have rows like the new one's. */
async function switchView(page: Page, name: string) {
  const link = page.getByRole("navigation").getByRole("link", { name, exact: true });
  await link.click();
  await link.and(page.locator('[aria-current="page"]')).waitFor();
}

async function setBudget(page: Page, subject: string, budget: string) {
  await page.getByLabel(`Size of ${subject}`).fill(budget);
  await page.getByRole("button", { name: `Set ${subject}` }).click();
}

async function beginSaving(page: Page, name: string): Promise<Locator> {
  const saved = region(page, "Saved");
  await saved.getByRole("button", { name: "Save as continuous" }).click();
  await saved.getByLabel("Name").fill(name);
  return saved;
}

describe.each(EACH_SCREEN)("on a %s", (screen) => {
  test("the pool and a budget are set and removed, and a reader sees it happen", async () => {
    const { visit, fleet } = await begin(screen, /status of 400/, "plain");
    await fleet.getByRole("row", { name: /north.*No budget/ }).waitFor();
    // One message costs more as a plain frame than as it was.
    await fleet.locator(".stat", { hasText: "for raw MQTT" }).getByText("None", { exact: true }).waitFor();

    const [page, reader] = [
      await visit("control?tab=budgets"),
      await visit("control?tab=budgets", TOKENS.read),
    ];
    await reader.getByText("There is no pool").waitFor();
    await setBudget(page, "the pool", "plenty");
    await page.getByRole("alert").getByText('"plenty" is not a budget').waitFor();
    await setBudget(page, "the pool", "30 MB a month");
    await expect.poll(() => page.getByLabel("Size of the pool").inputValue()).toBe("30MB/month");
    await reader.getByRole("meter", { name: "The pool", exact: true }).waitFor();
    await reader.getByRole("meter", { name: "Its quota of the pool" }).waitFor();
    expect(await reader.getByRole("textbox").count()).toBe(0);

    await setBudget(page, "the budget of north", "500kB/day");
    await reader.getByText("Set at central: 500kB/day").waitFor();
    const meter = fleet.getByRole("meter", { name: "Budget of north" });
    await expect.poll(() => meter.getAttribute("aria-valuetext")).toMatch(/B of 500 kB$/);
    await screenshot(page, `budgets-${screen}`);
    await screenshot(reader, `budgets-reader-${screen}`);

    await reader.getByRole("button", { name: "Controller" }).click();
    await reader.getByRole("row", { name: /north.*a quota of.*it joins the pool/ }).waitFor();
    await reader.getByLabel("Decisions for").selectOption("north");
    await reader.getByRole("row", { name: /a budget of 500 ?kB a day.*a user set it/ }).waitFor();

    await page.getByRole("button", { name: "Remove the pool" }).click();
    await page.getByText("There is no pool").waitFor();
    await page.getByRole("button", { name: "Remove the budget of north" }).click();
    await reader.getByRole("row", { name: /no budget.*a user removed it/ }).waitFor();
    await fleet.getByRole("row", { name: /north.*No budget/ }).waitFor();
    await expect.poll(() => page.getByLabel("Size of the budget of north").inputValue()).toBe("");
  });

  test("a query's precision steers a policy, and a pin makes that a conflict", async () => {
    const { visit, fleet } = await begin(screen);
    const page = await visit(queryPlace("SELECT median(level) FROM tank"));
    const saved = await beginSaving(page, "usual");
    await saved.getByLabel("Delay").fill("30s");
    await saved.getByLabel("Precision").fill("0.2");
    await screenshot(page, `query-continuous-${screen}`);
    await saved.getByRole("button", { name: "Save", exact: true }).click();
    await saved.getByRole("row", { name: /usual.*a delay of 30s, a precision of 0.2/ }).waitFor();

    await fleet.getByText("tolerance of level at most 0.1").waitFor();
    await fleet.getByRole("link", { name: "Why?" }).click();
    await fleet.getByRole("row", { name: /tank at north.*usual wants a precision of 0.2/ }).waitFor();
    await region(fleet, "Conflicts").getByText("None").waitFor();

    await switchView(page, "Control");
    await page.getByRole("button", { name: "Pin", exact: true }).click();
    await page.getByRole("row", { name: /tank at north.*pinned/ }).waitFor();
    await fleet.getByRole("row", { name: /usual.*north.*the policy of tank is pinned.*unpin/ }).waitFor();
    await screenshot(page, `policies-pinned-${screen}`);
    await screenshot(fleet, `controller-${screen}`);
    await switchView(fleet, "Fleet");
    await fleet.getByRole("row", { name: /north.*pinned/ }).waitFor();
    await fleet.getByRole("link", { name: "See 1 conflict" }).click();

    await page.getByRole("button", { name: "Unpin" }).click();
    await region(fleet, "Conflicts").getByText("None").waitFor();
  });

  test("an alarm is saved, raised with every digit and removed, and another is cleared", async () => {
    const { level, visit, fleet } = await begin(screen);
    const page = await visit(queryPlace("SELECT place, level FROM tank WHERE level > 90"));
    const saved = await beginSaving(page, "overflow");
    // What an alarm does not take is not sent, even if it was typed.
    await saved.getByLabel("Delay").fill("30s");
    await saved.getByRole("button", { name: "Alarm" }).click();
    await screenshot(page, `query-alarm-${screen}`);
    await saved.getByRole("button", { name: "Save", exact: true }).click();
    await saved.getByRole("row", { name: /overflow.*Alarm, watched by the gateways/ }).waitFor();
    await fleet.getByText("alarm overflow").waitFor();
    await fleet.getByText("orders pending").waitFor({ state: "hidden" });

    const alarms = region(fleet, "Alarms");
    await level("9007199254740993");
    await alarms.getByRole("row", { name: /overflow raised.*level > 90.*9007199254740993/ }).waitFor();
    await screenshot(fleet, `fleet-alarm-${screen}`);
    await saved.getByRole("button", { name: "Remove overflow" }).click();
    await alarms.getByText("No alarm is raised").waitFor();

    // A query's alarm is held for a minute, and the one in the site's policy is not.
    await level("5");
    await alarms.getByRole("row", { name: /dry raised.*level < 10/ }).waitFor();
    await level("41");
    await alarms.getByText("No alarm is raised").waitFor();
    await alarms.getByRole("button", { name: "Latest" }).click();
    await alarms.getByRole("row", { name: /dry cleared/ }).waitFor();
    expect(await fleet.locator("main img").count()).toBe(0);
    await alarms.getByRole("link", { name: MARKUP }).first().click();
    await fleet.getByRole("heading", { name: MARKUP }).waitFor();
  });

  test("a gateway under load shows as lagging, and its thinned readings are still drawn", async () => {
    const { fleet: page } = await begin(screen);
    // Real overload would take the whole machine, so central's answers are amended on their way.
    const thinned = {
      gateway: "north",
      stream: "tank",
      state: "lost",
      kind: "thinned",
      from: new Date(Date.now() - 300_000).toISOString(),
      to: new Date().toISOString(),
      cause: "12 messages were thinned out under load, and answers are over the rest",
    };
    await page.evaluate((missing) => {
      const plain = fetch.bind(window);
      const amend = (text: string) =>
        text.includes('"missing":')
          ? text
              .replace('"lagging":false', '"lagging":true')
              .replace(/"missing":\[(\])?/, (_, end?: string) => `"missing":[${missing}${end ?? ","}`)
          : text.replace('"complete":', `"missing":[${missing}],"complete":`);
      window.fetch = async (...call) => {
        const response = await plain(...call);
        const amending = new TransformStream<string, string>({
          transform: (text, out) => out.enqueue(amend(text)),
        });
        const text = response.body?.pipeThrough(new TextDecoderStream()).pipeThrough(amending);
        return new Response(text?.pipeThrough(new TextEncoderStream()), response);
      };
      document.dispatchEvent(new Event("visibilitychange"));
    }, JSON.stringify(thinned));

    await page.getByRole("row", { name: /north.*lagging/ }).waitFor();
    await page.getByText("1 to look at").waitFor();
    await page.getByText("thinned", { exact: true }).waitFor();
    await screenshot(page, `fleet-lagging-${screen}`);
    await switchView(page, "Explore");
    const card = region(page, "level");
    await card.getByText("Thinned under load").waitFor();
    await card.getByText("1 reading in 1 item").waitFor();
    expect(await card.getByText("Lost").count()).toBe(0);
    await screenshot(page, `explore-thinned-${screen}`);
  });
});
