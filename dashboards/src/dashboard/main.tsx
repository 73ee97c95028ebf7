/** The dashboard's entry point, which index.html loads. */

import { render } from "preact";

import { App } from "./App";
import "./dashboard.css";

render(<App />, document.body);
