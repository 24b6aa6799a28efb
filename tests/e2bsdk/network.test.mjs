import assert from 'node:assert/strict'
import { once } from 'node:events'
import http from 'node:http'
import { test } from 'node:test'
import { ALL_TRAFFIC, Sandbox, Secret, SecretError, SecretNotFoundError } from 'e2b'
import { all, create, godel, nativeId, serve, sh, unique, visit } from './support.mjs'

const routed = (sandbox, port, headers) =>
  fetch(process.env.E2B_SANDBOX_URL, { headers: { 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': port, ...headers } })

/** A server of the test's own on the host, and a command that asks it. */
async function outside(t) {
  const seen = []
  const server = http.createServer((request, response) => response.end(`got ${seen[seen.push(request.headers.authorization) - 1]}`))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.after(() => server.close().closeAllConnections())
  return { seen, ask: `curl -s http://host.godel.internal:${server.address().port} || true` }
}

test('ports answer by name and by header', async (t) => {
  const sandbox = await create(t)
  await serve(sandbox, 3000)
  assert.ok((await visit(sandbox.getHost(3000))).body.includes(`Host: ${sandbox.getHost(3000)}`))
  assert.equal((await routed(sandbox, 3000)).status, 200)
  const closed = await visit(sandbox.getHost(3001))
  assert.deepEqual([closed.status, closed.body.includes('port is not open')], [502, true])
  await sandbox.kill()
  assert.match((await visit(sandbox.getHost(3000))).body, /was not found/)
})

test("Godel's id opens no port, and a viewer gets neither the address nor a value", async (t) => {
  const value = `value-${unique()}`
  const sandbox = await create(t, { envs: { GIVEN: value }, metadata: { own: value.slice(-8) } })
  await serve(sandbox, 3000)
  const [bare, secret] = sandbox.sandboxId.split('x')
  const other = (await create(t)).sandboxId.split('x')[1]
  for (const sandboxId of [bare, `${bare}x`, `${bare}x${other}`]) {
    assert.equal((await routed({ sandboxId }, 3000)).status, 403)
    assert.equal((await visit(sandbox.getHost(3000).replace(sandbox.sandboxId, sandboxId))).status, 403)
  }
  const query = { metadata: { own: value.slice(-8) } }
  const [listed] = await all(Sandbox.list({ query }))
  assert.equal((await visit((await Sandbox.connect(listed.sandboxId)).getHost(3000))).status, 200)
  assert.equal((await Sandbox.getInfo(bare)).sandboxId, sandbox.sandboxId)

  const command = await sandbox.commands.run('sleep 1000', { background: true, envs: { OWN: value } })
  const apiKey = await godel('token', 'create', '--team', 'default', '--user', unique(), '--role', 'viewer')
  const viewer = await Sandbox.connect(bare, { apiKey })
  assert.ok(await viewer.isRunning())
  await assert.rejects(viewer.files.read(`/proc/${command.pid}/environ`), /viewer/)
  assert.equal((await routed(viewer, 3000, { 'X-Access-Token': viewer.envdAccessToken })).status, 403)
  const told = JSON.stringify([
    await all(Sandbox.list({ query, apiKey })), await viewer.getInfo(), await viewer.commands.list(), await godel('events', nativeId(sandbox), '--json'),
  ])
  assert.deepEqual([told.includes(bare), told.includes('OWN'), told.includes(secret), told.includes(value)], [true, true, false, false])
})

test('private ports need the token', async (t) => {
  const sandbox = await create(t, { network: { allowPublicTraffic: false, maskRequestHost: 'localhost:${PORT}' } })
  await serve(sandbox, 3000)
  const token = { 'E2B-Traffic-Access-Token': sandbox.trafficAccessToken }
  assert.deepEqual([(await visit(sandbox.getHost(3000))).status, (await routed(sandbox, 3000)).status], [403, 403])
  const { body } = await visit(sandbox.getHost(3000), token)
  assert.deepEqual([body.includes('Host: localhost:3000'), body.includes(sandbox.trafficAccessToken)], [true, false])

  const native = await godel('spawn')
  t.after(() => godel('rm', '--grace', '0', native))
  assert.equal((await routed({ sandboxId: native.replace('-', '') }, 3000)).status, 403)
})

test('rules hold and change', async (t) => {
  const { ask } = await outside(t)
  const sandbox = await create(t, { network: { denyOut: [ALL_TRAFFIC], allowOut: ['127.0.0.1'] } })
  const rules = async () => (({ allowOut, denyOut }) => [allowOut, denyOut])((await sandbox.getInfo()).network)
  assert.deepEqual([await sh(sandbox, ask), await rules()], ['got undefined', [['127.0.0.1'], [ALL_TRAFFIC]]])
  await sandbox.updateNetwork({ denyOut: ['203.0.113.0/24'] })
  assert.match(await sh(sandbox, ask), /the sandbox needs --allow/)
  assert.deepEqual([await rules(), (await sandbox.getInfo()).allowInternetAccess], [[undefined, ['203.0.113.0/24']], true])
  await assert.rejects(sandbox.updateNetwork({ denyOut: ['example.com'] }), { statusCode: 400 })
})

test('secrets reach a host, and not the sandbox', async (t) => {
  const [name, { seen, ask }] = [unique(), await outside(t)]
  const created = await Secret.create(name, 'first-value', { metadata: { use: 'test' } })
  await assert.rejects(Secret.create(name, 'again'), SecretError)
  const rules = { '127.0.0.1': [{ transform: { headers: { Authorization: `Bearer ${Secret.fill(name)}` } } }] }
  const sandbox = await create(t, { network: { allowOut: ['127.0.0.1'], rules } })
  assert.deepEqual((await sandbox.getInfo()).network.rules, rules)
  assert.match(await sh(sandbox, ask), /^got Bearer godel-secret-/)
  const updated = await Secret.update(name, 'second-value')
  await sh(sandbox, ask)
  await sandbox.updateNetwork({ allowOut: ['127.0.0.1'] })
  await sh(sandbox, ask)
  assert.deepEqual(seen, ['Bearer first-value', 'Bearer second-value', undefined])

  assert.deepEqual([updated.version, updated.metadata, updated.createdAt], [2, { use: 'test' }, created.createdAt])
  assert.deepEqual(await Secret.getInfo(created.secretId), updated)
  assert.ok((await all(Secret.list({ limit: 1 }))).some((secret) => secret.name === name))
  assert.deepEqual([await Secret.destroy(name), await Secret.destroy(name), await Secret.exists(name)], [true, false, false])
  await assert.rejects(Secret.update(name, 'late'), SecretNotFoundError)
})
