import { render } from "preact";

import { TopBar } from "../shared/ui";

render(<TopBar />, document.body);
