// Instructions for sending the first event to this process, shown while the model is empty.
import { createElement, setChildren } from "./common.js";

const EXAMPLE_EVENT = '{"visitor": "v1", "page": "/news"}';
const SIMULATE_COMMAND = "nextpage simulate --events 20000 > traffic.jsonl";

export function renderEmptyState({ setup: { topic, namespace, origin, port, public_port } }) {
  const publicUrl = `http://${location.hostname}:${public_port}`;
  // Each instruction is [heading, explanation, code].
  const browserInstructions = origin
    ? [
        ["From your site's pages", "Add this tag to every page.", `<script async src="${publicUrl}/nextpage.js"></script>`],
        ["With curl", "This sends one page view.", `curl ${publicUrl}/events -H 'Origin: ${origin}' -A Mozilla/5.0 -d '${EXAMPLE_EVENT}'`],
      ]
    : [["From your site's pages", "Restart with this variable set to your site, and this page shows the script tag.", "NEXTPAGE_SITE=https://example.com"]];
  const fileHeading = "From a log, an export or simulated traffic";
  const fileInstructions = topic
    ? [
        [fileHeading, "Run this with the same Kafka settings as the worker.", `${SIMULATE_COMMAND}\nNEXTPAGE_NAMESPACE=${namespace} nextpage replay traffic.jsonl`],
        [`On the Kafka topic ${topic}`, "Produce one record for each page view.", EXAMPLE_EVENT],
      ]
    : [[fileHeading, "nextpage serve takes its files when it starts. Stop this process, then run:", `${SIMULATE_COMMAND}\nnextpage serve traffic.jsonl --port ${port}`]];
  const instructions = origin ? [...browserInstructions, ...fileInstructions] : [...fileInstructions, ...browserInstructions];
  setChildren(
    "instructions",
    instructions.flatMap(([heading, explanation, code]) => [
      createElement("h3", {}, heading),
      createElement("p", { class: "faint" }, explanation),
      createElement("pre", {}, code),
    ]),
  );
}
