import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import http from 'node:http'
import { setTimeout as pause } from 'node:timers/promises'
import { promisify } from 'node:util'
import { Sandbox } from 'e2b'

// With any of these missing, the SDK would call E2B's cloud.
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL', 'E2B_VOLUME_API_URL']) {
  assert.equal(new URL(process.env[name] ?? 'unset:').hostname, '127.0.0.1', `${name} must be a local Godel's`)
}
assert.equal(process.env.E2B_DOMAIN, 'localhost')

export const unique = () => `n${crypto.randomUUID().slice(0, 8)}`

/** A sandbox that ends with the test. */
export async function create(t, ...args) {
  const sandbox = await Sandbox.create(...args)
  t.after(() => sandbox.kill())
  return sandbox
}

export const sh = async (sandbox, command, options) => (await sandbox.commands.run(command, options)).stdout.trim()

/** The first result that is truthy. The runner's timeout ends a wait that is in vain. */
export async function until(look) {
  for (;; await pause(20)) {
    const seen = await look()
    if (seen) return seen
  }
}

export async function all(paginator) {
  const items = []
  while (paginator.hasNext) items.push(...(await paginator.nextItems()))
  return items
}

export const godel = async (...args) => (await promisify(execFile)(process.env.GODEL_PROGRAM, args)).stdout.trim()

export const nativeId = (sandbox) => sandbox.sandboxId.split('x')[0].replace('sb', 'sb-')

/** Asks the loopback for a name below localhost, which not every resolver knows. */
export function visit(host, headers = {}) {
  return new Promise((resolve, reject) => {
    const options = { host: '127.0.0.1', port: host.split(':')[1], headers: { ...headers, host }, agent: false }
    http.get(options, async (response) => resolve({ status: response.statusCode, body: (await response.toArray()).join('') })).on('error', reject)
  })
}

/** Starts a server in a sandbox that answers with the headers that it gets. */
export async function serve(sandbox, port) {
  await sandbox.files.write('serve.py', `from http.server import *
class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(str(self.headers).encode())
server = HTTPServer(("127.0.0.1", ${port}), Echo); print("up", flush=True); server.serve_forever()`)
  const server = await sandbox.commands.run('python3 serve.py', { background: true, timeoutMs: 0 })
  await until(() => server.stdout)
  await server.disconnect()
}

/** Calls a route for which the SDK has no method. */
export function control(method, path, body, key = process.env.E2B_API_KEY) {
  return fetch(process.env.E2B_API_URL + path, { method, headers: { 'X-API-Key': key }, body: body && JSON.stringify(body) })
}
