import { render } from "preact";

import { App } from "./App";
import "./playground.css";

render(<App />, document.body);
