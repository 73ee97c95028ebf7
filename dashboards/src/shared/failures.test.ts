/** Tests the wording of refusals that come without a cause, as a proxy's do. */

import { expect, test } from "vitest";

import { failureText } from "./failures";

test.each([
  [413, "too large"],
  [502, "Central is not answering"],
  [403, "has refused the request"],
])("status %i says what happened", (status, words) => {
  expect(failureText(status, undefined)).toContain(words);
});
