// Starts the parts of the Monitoring tab that this perspective and category have.

import { boardOf } from "../charts/board.js";
import { mountMetricList } from "./metric-list.js";
import { mountPicker } from "./picker.js";
import { mountTimeline } from "./timeline.js";

const board = document.querySelector("[data-board]");
const parts = { "[data-timeline]": mountTimeline, "[data-picker]": mountPicker, "[data-metric-list]": mountMetricList };

for (const [selector, mount] of Object.entries(parts)) {
  for (const element of document.querySelectorAll(selector)) mount(element, board && boardOf(board));
}
