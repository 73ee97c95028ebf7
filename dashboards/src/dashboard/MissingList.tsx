import { dateTime } from "../shared/format";
import { type Missing, isThinned } from "../shared/status";
import { Badge } from "../shared/ui";

const MOST = 50;

function StateOf(missing: Missing) {
  if (isThinned(missing)) return <Badge tone="warn">thinned</Badge>;
  return <Badge tone={missing.state === "lost" ? "bad" : "info"}>{missing.state}</Badge>;
}

export function MissingList({ missing }: { missing: readonly Missing[] }) {
  const at = (word: string, time: string | null) =>
    time === null ? "" : ` ${word} ${dateTime(Date.parse(time))}`;
  return (
    <ul class="notes small">
      {missing.slice(0, MOST).map((each) => (
        <li>
          <StateOf {...each} /> {each.stream} at {each.gateway}
          {at("from", each.from)}
          {at("to", each.to)}: {each.cause}
        </li>
      ))}
      {missing.length > MOST && <li>and {missing.length - MOST} more</li>}
    </ul>
  );
}
