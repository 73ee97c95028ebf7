/** A running site with an admin's page on it, and the steps that tests of such a page share. */

import type { Locator, Page } from "playwright-core";
import { expect } from "vitest";

import type { Answer, Fleet } from "../../src/shared/apiTypes";
import { type Screen, open } from "./harness";
import { TOKENS, makeSite, signIn } from "./site";

type Reading = { time?: number } & Record<string, unknown>;

export async function makeScene(options?: Parameters<typeof makeSite>[0]) {
  const site = await makeSite(options);
  const central = await site.central();
  const gateway = await site.gateway();
  const status = async () => (JSON.parse(await site.api("GET", "status")) as Fleet).gateways;
  await expect.poll(async () => (await status())[0]?.streams.length).toBeGreaterThan(0);

  const storedRows = async () => {
    const sql = "SELECT count(*) FROM tank";
    const cell = (JSON.parse(await site.api("POST", "query", { sql })) as Answer).rows[0]?.[0];
    return typeof cell === "object" && cell !== null && "value" in cell ? Number(cell.value) : 0;
  };
  let sentRows = 0;
  const publish = async (readings: Reading[], place = "a") => {
    const messages = readings.map(({ time, ...fields }) => ({
      topic: `sdm/${place}`,
      payload: JSON.stringify({ time: time === undefined ? undefined : new Date(time), ...fields }),
    }));
    await site.publish(messages);
    sentRows += readings.length;
  };
  /** Publishes readings of one device, and waits until central has stored them. */
  const store = async (readings: Reading[], place?: string) => {
    await publish(readings, place);
    await expect.poll(storedRows).toBe(sentRows);
  };

  const visit = async (place: string, screen: Screen = "desktop", expected?: RegExp) => {
    const page = await open(`${site.url}/#/${place}`, screen, expected);
    await signIn(page, TOKENS.admin);
    return page;
  };
  return { site, central, gateway, status, publish, store, visit };
}

export function region(page: Page, name: string): Locator {
  return page.getByRole("region", { name, exact: true });
}

export function queryPlace(sql: string, show?: "chart"): string {
  return `query?${new URLSearchParams({ sql, ...(show && { show }) }).toString()}`;
}

/** Clicks a button that asks a question, answers it, and returns the question. */
export async function clickAndAnswer(button: Locator, answer: "accept" | "dismiss"): Promise<string> {
  const question = button
    .page()
    .waitForEvent("dialog")
    .then(async (dialog) => {
      await dialog[answer]();
      return dialog.message();
    });
  await button.click();
  return question;
}

export function legendOf(card: Locator): Promise<string[]> {
  return card
    .getByRole("list", { name: "Legend" })
    .getByRole("listitem")
    .allInnerTexts()
    .then((labels) => labels.map((label) => label.trim()));
}
