// Starts every toolbar and board on the page.

import { boardOf } from "./board.js";
import { mountToolbar } from "./toolbar.js";

document.querySelectorAll("[data-chart-toolbar]").forEach(mountToolbar);
document.querySelectorAll("[data-board]").forEach(boardOf);
