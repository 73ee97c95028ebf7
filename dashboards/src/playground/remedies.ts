/** Reads the choices with which the relay ends its error for a file that could be read in several ways. */

export interface Remedy {
  /** What the user asserts by choosing it, such as "It is 1 February 2026." */
  meaning: string;
  /** Lines to add to the policy, or a whole policy. */
  toml: string;
}

/** The relay puts this before each choice, and allows it nowhere else, so no text from a file can pass for one. */
const REMEDY_START = "\n\n  # ";

/** Returns the problem without its last line, which tells how to apply a remedy on the command line. */
export function splitRemedies(error: string): { problem: string; remedies: Remedy[] } {
  const [before = "", ...choices] = error.split(REMEDY_START);
  if (choices.length === 0) return { problem: error, remedies: [] };
  const remedies = choices.map((choice) => {
    const [meaning = "", ...lines] = choice.split("\n  ");
    return { meaning, toml: lines.join("\n") };
  });
  return { problem: before.replace(/\n.*$/, ""), remedies };
}

/** Returns the policy with a remedy's lines at its top, in place of those that set the same keys. */
export function withRemedy(policy: string, { toml }: Remedy): string {
  const keyOf = (line: string) => /^([\w.]+)\s*=/.exec(line)?.[1];
  const added = toml.split("\n");
  if (added.some((line) => keyOf(line) === "name")) return `${toml}\n`;
  const lines = policy.split("\n");
  const firstTable = lines.findIndex((line) => line.startsWith("["));
  const isReplaced = (line: string, index: number) =>
    (firstTable < 0 || index < firstTable) &&
    keyOf(line) !== undefined &&
    added.map(keyOf).includes(keyOf(line));
  return [...added, ...lines.filter((line, index) => !isReplaced(line, index))].join("\n");
}
