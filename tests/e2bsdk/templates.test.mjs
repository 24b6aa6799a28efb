import assert from 'node:assert/strict'
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { test } from 'node:test'
import { BuildError, Sandbox, Template, Volume, VolumeError, VolumeNotFoundError, VolumePathNotFoundError, waitForFile } from 'e2b'
import { control, create, godel, sh, unique, until } from './support.mjs'

test('a template is built from an image, with files and a start command', async (t) => {
  const [context, name, lines] = [mkdtempSync(`${tmpdir()}/context-`), `My_${unique()}`, []]
  t.after(() => rmSync(context, { recursive: true }))
  mkdirSync(`${context}/src/inner`, { recursive: true })
  for (const file of ['src/inner/deep', 'src/.hidden', 'a.txt', 'b.txt']) writeFileSync(`${context}/${file}`, file)
  const template = Template({ fileContextPath: context }).fromImage(process.env.TEST_IMAGE)
    .setEnvs({ WORD: `it's "$HOME"` }).setWorkdir('/app').copy('src', '.').copy('*.txt', 'texts/').copy('a.txt', 'renamed', { mode: 0o600 })
    .runCmd('echo "$WORD" > built; echo progress').setStartCmd('echo "$WORD" > /tmp/started', waitForFile('/tmp/started'))
  const built = await Template.build(template, name, { memoryMB: 512, onBuildLogs: (entry) => lines.push(entry.message) })
  assert.equal(lines.filter((line) => line === 'progress').length, 1)
  assert.doesNotMatch(await godel('events', '--json'), /s \\*"\$HOME/, 'the value is in no fact')
  const sandbox = await create(t, name)
  assert.equal(await sh(sandbox, 'echo $PWD $(id -u) $(cat inner/deep .hidden texts/b.txt renamed) $(stat -c %a renamed)'), '/app 0 src/inner/deepsrc/.hiddenb.txta.txt 600')
  assert.equal(await sandbox.files.read('/app/built'), `it's "/root"\n`)
  assert.equal(await sandbox.files.read('/tmp/started'), `it's "/root"\n`.replace('/root', await sh(sandbox, 'echo $HOME')))
  assert.doesNotMatch(await sh(sandbox, 'env'), /it's|GODEL_SETUP_/, 'only the build and the start command have the value')
  assert.equal((await sandbox.getInfo()).memoryMB, 512)

  const child = unique()
  await Template.build(Template().fromTemplate(name).runCmd('cat renamed > second'), child)
  assert.equal(await sh(await create(t, child), 'cat /app/second /tmp/started'), `a.txtit's "${await sh(sandbox, 'echo $HOME')}"`)
  assert.ok((await (await control('GET', '/templates')).json()).some((listed) => listed.templateID === built.templateId))
  assert.equal((await control('DELETE', `/templates/${built.templateId}`)).status, 204)
  assert.deepEqual([await Template.exists(name), await Template.exists(child)], [false, true])
})

test('tags follow builds', async (t) => {
  const name = unique()
  const saying = (word) => Template().fromBaseImage().runCmd(`echo ${word} > word`)
  const word = async (ref) => (await (await create(t, ref)).files.read('/home/user/word')).trim()
  await Template.build(saying('one'), `${name}:v1`)
  const second = await Template.buildInBackground(saying('two'), name, { tags: ['v2'] })
  await until(async () => (await Template.getBuildStatus(second)).status === 'ready')
  await assert.rejects(Template.build(saying('three; echo the cause; exit 3'), `${name}:v1`), (error) => error instanceof BuildError && /the cause/.test(error.message))
  await Template.assignTags(`${name}:v1`, 'stable')
  assert.deepEqual([await word(name), await word(`${name}:v1`), await word(`${name}:stable`), await word(`${name}:${second.buildId}`)], ['two', 'one', 'one', 'two'])
  await Template.removeTags(name, 'v1')
  assert.deepEqual((await Template.getTags(name)).map(({ tag }) => tag), ['default', 'stable', 'v2'])
  await assert.rejects(Sandbox.create(`${name}:v1`), { statusCode: 404 })
})

test('volumes', async (t) => {
  const volume = await Volume.create(unique())
  await assert.rejects(Volume.create(volume.name), VolumeError)
  assert.ok((await Volume.list()).some(({ volumeId }) => volumeId === volume.volumeId))
  await assert.rejects(volume.makeDir('/a/b'), VolumePathNotFoundError)
  assert.equal((await volume.makeDir('/a/b', { force: true })).type, 'directory')
  const written = await volume.writeFile('/a/file', 'outside', { mode: 0o640 })
  assert.deepEqual([written.path, written.size, written.mode], ['/a/file', 7, 0o640])
  await assert.rejects(volume.writeFile('/a/file', 'again'), VolumeError)

  const sandbox = await create(t, { volumeMounts: { '/home/user/data': volume } })
  assert.equal(await sh(sandbox, 'cat data/a/file; echo inside > data/a/file'), 'outside')
  assert.deepEqual((await sandbox.getInfo()).volumeMounts, [{ name: volume.name, path: '/home/user/data' }])
  const again = await Volume.connect(volume.volumeId)
  assert.equal(await again.readFile('/../a/file'), 'inside\n')
  assert.deepEqual((await again.list('/', { depth: 2 })).map(({ path }) => path), ['/a', '/a/b', '/a/file'])
  assert.equal((await again.updateMetadata('/a/file', { mode: 0o600 })).mode, 0o600)
  await again.remove('/a')
  assert.equal(await again.exists('/a'), false)
  await assert.rejects(again.readFile('/a/file'), VolumePathNotFoundError)

  await assert.rejects(Volume.destroy(volume.volumeId), VolumeError)
  await sandbox.kill()
  assert.deepEqual([await Volume.destroy(volume.volumeId), await Volume.destroy(volume.volumeId)], [true, false])
  await assert.rejects(Volume.getInfo(volume.volumeId), VolumeNotFoundError)
})
