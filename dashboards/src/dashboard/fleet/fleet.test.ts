/** Tests the figures, warnings and phrases that are derived from the fleet's status. */

import { expect, test } from "vitest";

import type { Budget, Gateway } from "../../shared/apiTypes";
import { missingStatusOf, phrasesOf } from "../../shared/status";
import { tightest, toneOf } from "../budgets";
import { conditionNames, urgency } from "./health";
import { savingOf, savingText } from "./saving";

const saved = (...pairs: [number, number][]) =>
  savingText(savingOf(pairs.map(([raw_billed_bytes, billed_bytes]) => ({ raw_billed_bytes, billed_bytes }))));

test("a saving is claimed only where there is one", () => {
  expect([saved([900, 200]), saved([200, 200]), saved([200, 500])]).toEqual([
    "4.5×",
    "none",
    "none, 2.5× the bytes",
  ]);
});

test("a stream with one side unknown is left out of the saving", () => {
  expect([saved(), saved([0, 200]), saved([900, 200], [0, 700], [50, 0])]).toEqual(["–", "–", "4.5×"]);
});

const WELL: Gateway = {
  id: "north",
  state: "online",
  last_contact: null,
  software: null,
  link_bytes: 0,
  deployment: 0,
  wanted_deployment: 0,
  module_error: null,
  steering_version: 0,
  wanted_steering_version: 0,
  setup_version: 0,
  wanted_setup_version: 0,
  budgets: [],
  streams: [],
};

test("a condition of any kind is named once, and puts its gateway among those to look at", () => {
  const kinds = ["stream_failed", "stream_failed", "of_a_later_release"];
  const troubled = { ...WELL, conditions: kinds.map((kind) => ({ kind, message: "" })) };
  expect([WELL, troubled].map(conditionNames)).toEqual([[], ["stream failed", "of a later release"]]);
  expect([WELL, { ...WELL, conditions: [] }, troubled].map(urgency)).toEqual([0, 0, 2]);
});

test("only readings that are known to be gone are called lost", () => {
  const kinds = ["dropped", "thinned", "unobserved"] as const;
  expect(kinds.map((kind) => missingStatusOf({ state: "lost", kind }))).toEqual([
    "lost",
    "thinned",
    "unobserved",
  ]);
  expect(missingStatusOf({ state: "outstanding", kind: "offline" })).toBe("outstanding");
});

function budget(spent: number, limit: number): Budget {
  const from = new Date(0).toISOString();
  const to = new Date(100).toISOString();
  return { kind: "central", budget: "", from, to, spent, limit };
}

test("a budget that is nearly spent is a worry only ahead of its time", () => {
  const tones = [toneOf(budget(50, 100), 10), toneOf(budget(92, 100), 50), toneOf(budget(92, 100), 95)];
  expect(tones).toEqual([undefined, "warn", undefined]);
  expect([toneOf(budget(100, 100), 99), toneOf(budget(0, 0), 0)]).toEqual(["bad", "bad"]);
});

test("the tightest budget is the one with the least share left", () => {
  expect(tightest({ budgets: [budget(500, 1000), budget(60, 100)] })?.limit).toBe(100);
  expect(tightest({ budgets: [] })).toBeUndefined();
});

test("all that is steered is put in words", () => {
  expect(
    phrasesOf({
      period: "5s",
      coarseness: "4",
      ceilings: { flow: "0.25" },
      thresholds: { flow: ["10", "130"] },
      alarms: ["burst"],
    }),
  ).toEqual([
    "period 5s",
    "tolerances 4 times the policy's",
    "tolerance of flow at most 0.25",
    "flow split at 10, 130",
    "alarm burst",
  ]);
});
