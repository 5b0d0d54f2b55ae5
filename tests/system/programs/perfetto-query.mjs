// perfetto-query.mjs ENGINE_DIR TRACE SQL...: loads a trace into Perfetto's own trace processor,
// and prints each query's rows as one line of JSON. Every cell must be text.
//
// ENGINE_DIR holds the processor as Perfetto's web interface ships it: a script for a browser's
// worker, and its WebAssembly. protobufjs must be found from the working directory.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { runInNewContext } from "node:vm";

const [engineDir, tracePath, ...queries] = process.argv.slice(2);
const protobuf = createRequire(`${process.cwd()}/`)("protobufjs");

// The few fields of the processor's protocol that are used here.
const Stream = protobuf
  .parse(
    `syntax = "proto2";
     message Stream { repeated Call calls = 1; }
     message Call {
       optional int64 seq = 1; optional int32 request = 2; optional string fatal = 5;
       optional bytes data = 101; optional Query query = 103;
       optional Loaded appended = 201; optional Rows rows = 203;
     }
     message Query { optional string sql = 1; }
     message Loaded { optional string error = 2; }
     message Rows { repeated string columns = 1; optional string error = 2; repeated Batch batches = 3; }
     message Batch { optional string texts = 5; }`,
  )
  .root.lookupType("Stream");
const [APPEND, FINALIZE, QUERY] = [1, 2, 3];

// The engine asks for its WebAssembly in this way, and waits for it.
class LocalFile {
  open(_method, name) {
    this.response = readFileSync(join(engineDir, name));
  }
  send() {}
}

async function startEngine() {
  const worker = {
    XMLHttpRequest: LocalFile,
    WorkerGlobalScope: class {},
    importScripts() {},
    location: { href: "engine_bundle.js" },
    console: { log() {}, warn() {}, error: console.error },
    ...{ crypto, performance, setTimeout, TextDecoder, TypeError, Uint8Array, WebAssembly },
  };
  worker.self = worker;
  runInNewContext(readFileSync(join(engineDir, "engine_bundle.js"), "utf8"), worker);
  // It finishes starting in promise callbacks, which all run before a timer's.
  await new Promise((resolve) => setTimeout(resolve, 0));
  return worker;
}

const replies = [];
const port = { postMessage: (bytes) => replies.push(Buffer.from(bytes)) };
(await startEngine()).onmessage({ data: port });

let seq = 0;
function call(request) {
  port.onmessage({ data: Stream.encode({ calls: [{ seq: ++seq, ...request }] }).finish() });
  const { calls } = Stream.decode(Buffer.concat(replies.splice(0)));
  const error = calls.map((reply) => reply.fatal || reply.appended?.error || reply.rows?.error).join("");
  if (error) throw new Error(error);
  return calls;
}

call({ request: APPEND, data: readFileSync(tracePath) });
call({ request: FINALIZE });
for (const sql of queries) {
  const parts = call({ request: QUERY, query: { sql } }).map((reply) => reply.rows);
  const cells = parts.flatMap((part) => part.batches).flatMap((batch) => batch.texts.split("\0").slice(0, -1));
  const rows = [];
  while (cells.length > 0) rows.push(cells.splice(0, parts[0].columns.length));
  console.log(JSON.stringify(rows));
}
