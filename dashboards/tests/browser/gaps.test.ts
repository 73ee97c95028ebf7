/** A gap in Explore is given a cause only where that is known. */

import { expect, test } from "vitest";

import { colouredPixels } from "./charts";
import { screenshot } from "./harness";
import { legendOf, makeScene, region } from "./scene";
import { POLICY } from "./site";

const START = Date.UTC(2025, 11, 10);

/** A steady level, between two times in seconds after `START`. */
function steady(from: number, to: number, step: number) {
  const length = Math.floor((to - from) / step) + 1;
  return Array.from({ length }, (_, index) => ({ time: START + (from + index * step) * 1000, level: 40 }));
}

function between(from: number, to: number, start = START): string {
  const at = (second: number) => new Date(start + second * 1000).toISOString();
  return `explore?from=${at(from)}&to=${at(to)}`;
}

test("a sensor that slows down, or is zoomed to one reading, has no gap", async () => {
  const { store, visit } = await makeScene();
  await store([...steady(0, 300, 1), ...steady(360, 900, 60)]);
  for (const [place, readings] of [
    [between(0, 901), "311 readings"],
    [between(570, 630), "1 reading"],
  ] as const) {
    const card = region(await visit(place), "level");
    await card.getByText(readings).waitFor();
    expect(await legendOf(card), readings).toEqual(["Exact values"]);
  }
});

test("a silence within one long period is a gap, which today's outage does not explain", async () => {
  const { site, gateway, publish, visit } = await makeScene({ policy: POLICY.replace('"2s"', '"15m"') });
  await publish([...steady(0, 90, 10), ...steady(810, 890, 10)]);
  // A gateway that is stopped sends its open period.
  await gateway.stop();
  const restarted = await site.gateway();

  const page = await visit(between(0, 900));
  const card = region(page, "level");
  await card.getByText("Sensor silent").waitFor();
  expect(await colouredPixels(card.getByRole("img"), 0.3, 0.7)).toBe(0);

  await restarted.stop("SIGKILL");
  const fleet = await visit("fleet");
  await fleet.getByRole("row", { name: /north.*offline/ }).waitFor();
  const cutOff = region(await visit(between(0, 600)), "level");
  await cutOff.getByText("10 readings").waitFor();
  expect(await legendOf(cutOff)).toEqual(["Exact values", "No readings"]);
});

test("the time for which a gateway was dead is not blamed on the sensor", async () => {
  const { site, gateway, store, visit } = await makeScene();
  const burst = (start: number) =>
    Array.from({ length: 11 }, (_, index) => ({ time: start + index * 10, level: 40 }));
  const before = Date.now() - 100;
  await store(burst(before));
  await gateway.stop("SIGKILL");
  await site.gateway();
  const after = Date.now();
  await store(burst(after));

  const page = await visit(between(0, (after + 101 - before) / 1000, before));
  const card = region(page, "level");
  await card.getByText("22 readings").waitFor();
  await card.getByText("Gateway not listening").waitFor();
  expect(await legendOf(card)).not.toContain("Sensor silent");
  await screenshot(page, "explore-unobserved");
});
