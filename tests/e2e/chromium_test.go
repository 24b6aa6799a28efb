package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

// screenshotsVariable names a folder for pictures of the pages that the tests visit.
const screenshotsVariable = "GODEL_SCREENSHOTS"

// chromium is a headless browser, driven by the DevTools protocol over a pair of pipes.
type chromium struct {
	commands *os.File
	mutex    sync.Mutex
	sent     int
	answers  map[int]chan devToolsMessage
	// faults are each tab's uncaught exceptions and breaches of its content security policy.
	faults map[string][]string
}

type devToolsMessage struct {
	ID                    int
	SessionID, Method     string
	Params, Result, Error json.RawMessage
}

type object = map[string]any

func newChromium(t *testing.T) *chromium {
	t.Helper()
	hosttest.RequireProgram(t, "chromium", "chromium")
	commandsIn, commands, err := os.Pipe()
	require.NoError(t, err)
	messages, messagesOut, err := os.Pipe()
	require.NoError(t, err)
	// Chromium puts a socket here, so the path must be shorter than t.TempDir's.
	dir, err := os.MkdirTemp("", "godel-e2e-")
	require.NoError(t, err)
	command := exec.Command("chromium", "--headless", "--remote-debugging-pipe", "--user-data-dir="+dir, "--disable-gpu", "--disable-quic",
		"--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-dev-shm-usage",
		"--disable-extensions", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost, EXCLUDE *.localhost")
	if os.Geteuid() == 0 {
		command.Args = append(command.Args, "--no-sandbox")
	}
	command.Env = []string{"HOME=" + dir, "TMPDIR=" + dir, "PATH=" + os.Getenv("PATH")}
	command.ExtraFiles, command.SysProcAttr = []*os.File{commandsIn, messagesOut}, &syscall.SysProcAttr{Setpgid: true}
	running := startUnowned(t, command)
	_, _ = commandsIn.Close(), messagesOut.Close()
	t.Cleanup(func() {
		_ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL)
		running.wait()
		_, _ = commands.Close(), messages.Close()
		await(t, "Chromium to leave its folder alone", func() bool { return os.RemoveAll(dir) == nil })
	})
	b := &chromium{commands: commands, answers: map[int]chan devToolsMessage{}, faults: map[string][]string{}}
	go b.listen(bufio.NewReader(messages))
	return b
}

func (b *chromium) listen(messages *bufio.Reader) {
	for {
		text, err := messages.ReadBytes(0)
		var message devToolsMessage
		if err != nil || json.Unmarshal(text[:len(text)-1], &message) != nil {
			return
		}
		b.mutex.Lock()
		switch params := string(message.Params); {
		case b.answers[message.ID] != nil:
			b.answers[message.ID] <- message
			delete(b.answers, message.ID)
		case message.Method == "Runtime.exceptionThrown",
			message.Method == "Runtime.consoleAPICalled" && strings.Contains(params, `"type":"error"`),
			message.Method == "Log.entryAdded" && strings.Contains(params, "Content Security Policy"):
			b.faults[message.SessionID] = append(b.faults[message.SessionID], params)
		}
		b.mutex.Unlock()
	}
}

// tab is a page with storage of its own.
type tab struct {
	*chromium
	t       *testing.T
	session string
}

func (b *chromium) newTab(t *testing.T) *tab {
	t.Helper()
	whole := &tab{chromium: b, t: t}
	profile := whole.send("Target.createBrowserContext", nil)
	target := whole.send("Target.createTarget", object{"url": "about:blank", "browserContextId": profile["browserContextId"]})
	attached := whole.send("Target.attachToTarget", object{"targetId": target["targetId"], "flatten": true})
	p := &tab{b, t, fmt.Sprint(attached["sessionId"])}
	p.send("Runtime.enable", nil)
	p.send("Log.enable", nil)
	p.send("Emulation.setFocusEmulationEnabled", object{"enabled": true})
	p.send("Emulation.setDeviceMetricsOverride", object{"width": 1280, "height": 760, "deviceScaleFactor": 1, "mobile": false})
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the page says:\n%.3000s", p.eval("document.body.innerText"))
		}
		whole.send("Target.disposeBrowserContext", profile)
		b.mutex.Lock()
		defer b.mutex.Unlock()
		assert.Empty(t, b.faults[p.session])
	})
	return p
}

func (p *tab) try(method string, params object) (result object, err error) {
	p.t.Helper()
	answer := make(chan devToolsMessage, 1)
	p.mutex.Lock()
	p.sent++
	p.answers[p.sent] = answer
	command := object{"id": p.sent, "method": method}
	p.mutex.Unlock()
	if params != nil {
		command["params"] = params
	}
	if p.session != "" {
		command["sessionId"] = p.session
	}
	_, err = p.commands.WriteString(literal(command) + "\x00")
	require.NoError(p.t, err)
	select {
	case message := <-answer:
		if message.Error != nil {
			return nil, fmt.Errorf("%s: %s", method, message.Error)
		}
		return result, json.Unmarshal(message.Result, &result)
	case <-time.After(patience):
		return nil, fmt.Errorf("%s has no answer", method)
	}
}

func (p *tab) send(method string, params object) object {
	p.t.Helper()
	result, err := p.try(method, params)
	require.NoError(p.t, err)
	return result
}

// literal is a value as JavaScript.
func literal(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func (p *tab) tryEval(script string) (value any, err error) {
	p.t.Helper()
	result, err := p.try("Runtime.evaluate", object{"expression": script, "awaitPromise": true, "returnByValue": true})
	if err != nil {
		return nil, err
	}
	if thrown := result["exceptionDetails"]; thrown != nil {
		return nil, fmt.Errorf("%s threw %v", script, thrown)
	}
	return result["result"].(object)["value"], nil
}

func (p *tab) eval(script string) any {
	p.t.Helper()
	value, err := p.tryEval(script)
	require.NoError(p.t, err)
	return value
}

// until waits for a script to be true, also across a navigation.
func (p *tab) until(script string) {
	p.t.Helper()
	await(p.t, script, func() bool {
		value, _ := p.tryEval("Boolean(" + script + ")")
		if value != true {
			time.Sleep(40 * time.Millisecond)
		}
		return value == true
	})
}

func (p *tab) visit(address string) {
	p.t.Helper()
	require.Empty(p.t, p.send("Page.navigate", object{"url": address})["errorText"])
}

func finding(selector, text string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%s)].find(e => e.checkVisibility() && e.innerText.includes(%s))", literal(selector), literal(text))
}

// shows waits for each text to be visible in an element that the selector matches.
func (p *tab) shows(selector string, texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		p.until(finding(selector, text))
	}
}

func (p *tab) text(selector string) string {
	p.t.Helper()
	return fmt.Sprint(p.eval(fmt.Sprintf("document.querySelector(%s).innerText", literal(selector))))
}

func (p *tab) hasCount(selector string, count int) {
	p.t.Helper()
	p.until(fmt.Sprintf("document.querySelectorAll(%s).length === %d", literal(selector), count))
}

// activate uses a control as a keyboard does, so it fails on one that cannot take the focus.
func (p *tab) activate(selector, text string) {
	p.t.Helper()
	p.hasCount("[aria-busy=true]", 0)
	p.until(fmt.Sprintf("(e => e && (e.focus(), e === document.activeElement))(%s)", finding(selector, text)))
	p.press("Enter")
}

// press takes characters, "Enter", "Escape", and any of those after "Ctrl+".
func (p *tab) press(keys ...string) {
	p.t.Helper()
	for _, key := range keys {
		key, withControl := strings.CutPrefix(key, "Ctrl+")
		event := object{"type": "keyDown", "key": key, "text": key}
		switch {
		case withControl:
			event["modifiers"], event["text"], event["windowsVirtualKeyCode"] = 2, "", strings.ToUpper(key)[0]
		case key == "Enter":
			event["text"], event["windowsVirtualKeyCode"] = "\r", 13
		case key == "Escape":
			event["text"], event["windowsVirtualKeyCode"] = "", 27
		}
		p.send("Input.dispatchKeyEvent", event)
		event["type"] = "keyUp"
		p.send("Input.dispatchKeyEvent", event)
	}
}

func (p *tab) enter(line string) {
	p.t.Helper()
	p.send("Input.insertText", object{"text": line})
	p.press("Enter")
}

func (p *tab) picture(name string) {
	p.t.Helper()
	if dir := os.Getenv(screenshotsVariable); dir != "" {
		png := parse[[]byte](p.t, literal(p.send("Page.captureScreenshot", nil)["data"]))
		require.NoError(p.t, os.WriteFile(filepath.Join(dir, name+".png"), png, 0o644))
	}
}
