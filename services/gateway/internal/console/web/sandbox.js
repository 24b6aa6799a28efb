// One sandbox: what it is, what can be done to it, and its tabs.
import { call, sandboxPath } from "./api.js";
import { Charts } from "./charts.js";
import { Diff } from "./diff.js";
import { ForkTree } from "./forks.js";
import { commandLine, moment, now, plain, sentence, size, span, words } from "./format.js";
import { useAction, usePoll } from "./hooks.js";
import { Output } from "./output.js";
import { Confirm, Empty, hasEnded, html, Labels, Message, Pending, Problem, sandboxLink, State } from "./parts.js";
import { Terminal } from "./terminal.js";
import { Timeline } from "./timeline.js";

const tabs = ["timeline", "output", "diff", "resources", "terminal", "forks"];

function facts(s) {
  const { cpu, memory, disk } = s.resources;
  return [
    ["Owner", `${s.team} · ${s.member}`],
    ["Backend", [s.backend, s.isolation && `${s.isolation} isolation`].filter(Boolean).join(" · ")],
    ["Name", s.name],
    ["Limits", cpu && `${cpu} CPU · ${size(memory ?? 0)} · ${size(disk ?? 0)} disk`],
    ["Created", moment(s.created_at)],
    [hasEnded(s) ? "Ran for" : "Up for", s.started_at && span((s.ended_at ? Date.parse(s.ended_at) : now()) - Date.parse(s.started_at))],
    ["Reason", s.reason && sentence(words(s.reason))],
    ["Expires", !hasEnded(s) && s.expires_at && moment(s.expires_at)],
    ["Task", s.task_count && `${s.fork_index}`],
    ["Attempt", s.attempt > 1 && `${s.attempt}`],
    ["Node", s.node],
    ["Generation", s.generation > 1 && `${s.generation}`],
    ["Template", s.template],
    ["Repository", s.repo],
    ["Branch", s.branch],
    ["Network", s.allow?.join(", ")],
  ].filter(([, value]) => value);
}

function trouble(s) {
  if (s.error) return ["bad", s.error.message];
  if (s.queue) return ["warn", `number ${s.queue.position} in its team's queue, waiting for ${s.queue.waiting_for}`];
  if (!hasEnded(s) && s.health_cause) return ["bad", s.health_cause];
  if (s.migration?.state === "pending") return ["info", `moving to ${s.migration.to ?? "another node"}`];
  return s.work?.push_error ? ["warn", `the work is saved but was not pushed: ${s.work.push_error}`] : [];
}

function Controls({ sandbox: { id, state }, action }) {
  const ask = (method, rest) => () => action.run(() => call(sandboxPath(id, rest), { method }));
  const fork = () => action.run(async () => {
    await call(sandboxPath(id, "/fork?wait=none"), { method: "POST", json: {} });
    location.hash = sandboxLink(id, "forks");
  });
  return html`
    <div class="actions" aria-busy=${action.busy}>
      ${(state === "running" || state === "paused") && html`
        <button onClick=${ask("POST", state === "paused" ? "/resume" : "/pause")}>${state === "paused" ? "Resume" : "Pause"}</button>
        <button onClick=${fork}>Fork</button>`}
      <${Confirm} label="Stop" question="Stop ${id}?" onConfirm=${ask("DELETE", "?wait=none")}>Its commands are ended, its work is saved, and the sandbox is destroyed.<//>
    </div>`;
}

export function Sandbox({ id, tab, fleet, caller }) {
  const { data: sandbox, error } = usePoll(sandboxPath(id), 10, fleet.byID.get(id));
  const action = useAction();
  if (error?.code === "not_found") {
    return html`<div class="card"><${Empty} title="There is no such sandbox">It may be another team's, or have ended more than 7 days ago. <a href="#/">Go to the fleet</a><//></div>`;
  }
  if (!sandbox) return html`<${Pending} error=${error} />`;
  const shown = tabs.includes(tab) ? tab : tabs[0];
  const mayAct = caller.role !== "viewer";
  const [tone, text] = trouble(sandbox);
  return html`
    <header class="heading row">
      <h1 class="mono">${sandbox.id}</h1>
      <${State} sandbox=${sandbox} />
      <span class="labels"><${Labels} labels=${sandbox.labels} /></span>
      ${mayAct && !hasEnded(sandbox) && html`<${Controls} sandbox=${sandbox} action=${action} />`}
    </header>
    <${Problem} error=${action.error} />
    ${text && html`<p class="notice ${tone}"><${Message} text=${sentence(text)} /></p>`}
    <div class="card body">
      <dl class="facts">
        ${facts(sandbox).map(([name, value]) => html`<div><dt>${name}</dt><dd>${plain(value)}</dd></div>`)}
        ${sandbox.parent && html`<div><dt>Fork of</dt><dd><a class="mono" href=${sandboxLink(sandbox.parent)}>${sandbox.parent}</a></dd></div>`}
        ${sandbox.retried_as && html`<div><dt>Retried as</dt><dd><a class="mono" href=${sandboxLink(sandbox.retried_as)}>${sandbox.retried_as}</a></dd></div>`}
      </dl>
      ${sandbox.command && html`<pre class="command" tabindex="0" aria-label="Command">${plain(commandLine(sandbox.command))}</pre>`}
    </div>
    <div class="card">
      <nav class="tabs" aria-label="Sandbox">
        ${tabs.map((name, index) => html`<a href=${sandboxLink(id, name)} data-key=${index + 1} aria-current=${name === shown ? "page" : undefined}>${sentence(name)}</a>`)}
      </nav>
      ${shown === "timeline" && html`<${Timeline} sandbox=${sandbox} />`}
      ${shown === "output" && html`<${Output} key=${sandbox.generation} sandbox=${sandbox} />`}
      ${shown === "diff" && html`<${Diff} sandbox=${sandbox} />`}
      ${shown === "resources" && html`<${Charts} sandbox=${sandbox} />`}
      ${shown === "forks" && html`<${ForkTree} rows=${fleet.rows} byID=${fleet.byID} id=${id} />`}
      <div key="terminal" hidden=${shown !== "terminal"}><${Terminal} sandbox=${sandbox} mayAct=${mayAct} /></div>
    </div>`;
}
