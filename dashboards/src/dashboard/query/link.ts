/** Writes the builder's choices into a link, and reads them back. A link may have been edited, so it is checked. */

import { AGGREGATES, COMPARISONS, type Choices } from "./build";

/** Returns the URL's settings for these choices. With no choices, each setting is `undefined`, which removes it. */
export function paramsOf(choices: Choices | undefined) {
  return {
    stream: choices?.stream,
    aggregate: choices?.outputs.map(({ aggregate }) => aggregate),
    measure: choices?.outputs.map(({ measure }) => measure),
    column: choices?.conditions.map(({ column }) => column),
    comparison: choices?.conditions.map(({ comparison }) => comparison),
    value: choices?.conditions.map(({ value }) => value),
    group: choices?.groups,
    bucket: choices?.bucket || undefined,
    last: choices?.last || undefined,
  };
}

export function choicesIn(params: URLSearchParams): Choices | undefined {
  const stream = params.get("stream");
  if (stream === null) return undefined;
  const outputs = params.getAll("measure").flatMap((measure, index) => {
    const aggregate = AGGREGATES.find((known) => known === params.getAll("aggregate")[index]);
    return aggregate ? [{ aggregate, measure }] : [];
  });
  const conditions = params.getAll("column").flatMap((column, index) => {
    const comparison = COMPARISONS.find((known) => known === params.getAll("comparison")[index]);
    return comparison ? [{ column, comparison, value: params.getAll("value")[index] ?? "" }] : [];
  });
  return {
    stream,
    outputs,
    conditions,
    groups: params.getAll("group"),
    bucket: params.get("bucket") ?? "",
    last: params.get("last") ?? "",
  };
}
