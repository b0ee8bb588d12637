// Score raw rows with an exported model: node score.mjs MODEL.onnx ROWS.json
import { readFile } from "node:fs/promises";

process.env.ORT_DISABLE_TELEMETRY ??= "1";
const { InferenceSession, Tensor } = await import("onnxruntime-node");

const [modelPath, rowsPath] = process.argv.slice(2);
const session = await InferenceSession.create(modelPath);
const rows = JSON.parse(await readFile(rowsPath, "utf8"));

const inputs = {};
for (const { name, type } of session.inputMetadata) {
  if (!rows.every((row) => name in row)) throw new Error(`Each row needs "${name}", with null for a missing value.`);
  // Tensors have no null: a missing string is "", and a missing number is NaN.
  const cells = rows.map((row) => (type === "string" ? String(row[name] ?? "") : (row[name] ?? NaN)));
  inputs[name] = new Tensor(type, cells, [rows.length]);
}

const { probability } = await session.run(inputs);
console.log(Array.from(probability.data).join("\n"));
