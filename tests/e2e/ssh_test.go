package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

// openSSH runs OpenSSH's programs as a desktop would, with none of Godel's variables.
type openSSH struct {
	*stack
	config string
}

// openSSH gets its settings from a godel whose path needs quoting.
func (s *stack) openSSH(flags ...string) openSSH {
	folder, err := os.MkdirTemp(s.dir, "it's 100% here ")
	require.NoError(s.t, err)
	godel := filepath.Join(folder, "godel")
	require.NoError(s.t, os.Symlink(filepath.Join(programs, "godel"), godel))
	config := start(s.t, s.program(godel, append([]string{"ssh-config"}, flags...)...)).succeed()
	require.Contains(s.t, config, "100%% here")
	desktop := *s
	desktop.env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.dir}
	file, err := os.CreateTemp(s.dir, "ssh-config")
	require.NoError(s.t, err)
	_, err = file.WriteString(config)
	require.NoError(s.t, errors.Join(err, file.Close()))
	return openSSH{&desktop, file.Name()}
}

func (o openSSH) command(program string, args ...string) *exec.Cmd {
	return o.program(program, slices.Concat([]string{"-F", o.config}, args)...)
}

func (o openSSH) feed(stdin, program string, args ...string) result {
	o.t.Helper()
	command := o.command(program, args...)
	command.Stdin = strings.NewReader(stdin)
	return start(o.t, command).wait()
}

func (o openSSH) succeed(program string, args ...string) string {
	o.t.Helper()
	return start(o.t, o.command(program, args...)).succeed()
}

const describeTree = `find . -type f -exec cksum {} + | sort; find . -type f -perm -100; find . -type f ! -newer old`

// makeTree returns describeTree of a new folder. One of its files holds the text.
func (s *stack) makeTree(name, text string) string {
	data := make([]byte, 5<<20)
	_, _ = rand.Read(data)
	for path, content := range map[string]string{"large": string(data) + text, "a folder/é*": "small", "empty": "", "old": "old"} {
		path = filepath.Join(s.dir, name, path)
		require.NoError(s.t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(s.t, os.WriteFile(path, []byte(content), 0o644))
	}
	require.NoError(s.t, os.Chmod(filepath.Join(s.dir, name, "large"), 0o755))
	require.NoError(s.t, os.Chtimes(filepath.Join(s.dir, name, "old"), time.Unix(1e9, 0), time.Unix(1e9, 0)))
	return s.describeTree(name)
}

func (s *stack) describeTree(name string) string {
	return start(s.t, s.program("sh", "-ec", "cd "+name+"; "+describeTree)).succeed()
}

func TestSSH(t *testing.T) {
	hosttest.RequireProgram(t, "ssh", "openssh-client")
	t.Parallel()
	s := upStack(t)
	needsConfinement(t)
	const secret = "a-made-up-value"
	require.Zero(t, s.feed(secret, "secret", "set", "KEY", "--unbound").code)
	id := s.spawn("--name", "box", "--secret", "KEY:env")

	s.run("commands", func(t *testing.T, s *stack) {
		o := s.openSSH()
		assert.Equal(t, result{stdout: "in\nset\n", stderr: "err\n", code: 3},
			o.feed("in\n", "ssh", "-o", "SetEnv=GIVEN=set", "box.godel", `cat; echo $GIVEN; echo err >&2; test "$PWD" = "$HOME" && exit 3`))
		assert.Equal(t, "from a script\n", o.feed("echo from a script\n", "ssh", "-T", id+".godel").stdout)
		assert.Equal(t, result{stdout: "/workspace\n", code: 4}, s.try("ssh", "box", "pwd; exit 4"))
		assert.Equal(t, strings.Repeat("*", len(secret))+"\r\n", o.succeed("ssh", "-tt", "box.godel", "echo $KEY"))

		assert.Equal(t, "y\n", start(t, o.program("sh", "-c", `ssh -F "$0" box.godel yes | head -n 1`, o.config)).succeed())

		missing := o.feed("", "ssh", "other.godel", "true")
		assert.Equal(t, 255, missing.code)
		assert.Contains(t, missing.stderr, `no sandbox "other"`)
		assert.Contains(t, o.feed("", "ssh", "nobody-at-all@box.godel", "true").stderr, "nobody-at-all")
	})

	s.run("a terminal", func(t *testing.T, s *stack) {
		screen := s.onTerminal("ssh", "box")
		screen.press("echo $TERM in $PWD; stty size\r")
		screen.shows("xterm in /workspace\r\n30 100")
		screen.resize(40, 120)
		screen.press(`until [ "$(stty size)" = "40 120" ]; do sleep 0.02; done; nohup sleep 901 >/dev/null 2>&1 &` + "\r")
		// Until nohup has become sleep, it may not ignore the hang-up yet.
		await(t, "the background process", func() bool {
			listed := s.godel("ps", id)
			return strings.Contains(listed, " sleep 901") && !strings.Contains(listed, "nohup")
		})
		screen.hangUp()
		await(t, "the shell to end", func() bool { return len(parse[[]api.SystemProcess](t, s.godel("ps", id, "--json"))) == 1 })
		assert.Contains(t, s.godel("ps", id), "sleep 901")
	})

	s.run("scp and sftp", func(t *testing.T, s *stack) {
		o, tree := s.openSSH(), s.makeTree("tree", secret)
		o.succeed("scp", "-rp", "tree", "box.godel:/workspace/copy")
		assert.Equal(t, tree, s.sh(id, "cd copy; "+describeTree))
		o.succeed("scp", "-rp", "box.godel:/workspace/copy", "back")
		assert.Equal(t, tree, s.describeTree("back"))
		o.succeed("scp", "tree/old", "box.godel:~/")
		assert.Equal(t, "old", s.sh(id, "cat ~/old"))
		assert.Contains(t, o.feed("", "scp", "box.godel:/missing", ".").stderr, "No such file")
		assert.NotZero(t, o.feed("", "scp", "tree/old", "box.godel:/usr/").code)

		batch := o.feed("cd /workspace\nmkdir made\ncd made\nput tree/old one\nln -s one link\nln one hard\nput tree/empty two\nrename hard two\n"+
			"chmod 600 one\nmkdir gone\nrmdir gone\nput tree/old three\nrm three\nreput tree/large one\nls -l\n", "sftp", "-b", "-", "box.godel")
		require.Zero(t, batch.code, batch.stderr)
		assert.Regexp(t, `lrwxrwxrwx .* link\n-rw------- +2 .* 5242895 .* one\n`, batch.stdout)
		assert.Equal(t, "link one two one old", s.sh(id, "cd made; printf '%s ' * $(readlink link); head -c 3 two"))
	})

	s.run("rsync", func(t *testing.T, s *stack) {
		hosttest.RequireProgram(t, "rsync", "rsync")
		o, tree := s.openSSH(), s.makeTree("source", secret)
		for _, way := range [][]string{{"source/", "box.godel:/workspace/synced/"}, {"box.godel:/workspace/synced/", "returned/"}} {
			start(t, o.program("rsync", append([]string{"-a", "-e", "ssh -F " + o.config}, way...)...)).succeed()
		}
		assert.Equal(t, tree, s.describeTree("returned"))
	})

	s.run("another server", func(t *testing.T, s *stack) {
		access, token := s.access(), filepath.Join(s.dir, "token")
		require.NoError(t, os.WriteFile(token, []byte(access["GODEL_TOKEN"]+"\r\n"), 0o600))
		remote := s.with("GODEL_URL="+access["GODEL_URL"], "GODEL_HOME=/nowhere")
		assert.Equal(t, "reached\n", remote.openSSH("--domain", "work.example", "--token-file", token).succeed("ssh", "box.work.example", "echo reached"))
		assert.Equal(t, 255, remote.openSSH().feed("", "ssh", "box.godel", "true").code, "the token is the authority")
		assert.Contains(t, s.as("--role", "viewer").try("ssh", "box", "true").stderr, "viewer")
	})

	s.run("a paused sandbox", func(t *testing.T, s *stack) {
		idle := s.spawn("--idle-timeout", "200ms")
		await(t, "a pause", func() bool { return s.get(idle).State == api.Paused })
		assert.Equal(t, "awake\n", s.godel("ssh", idle, "echo awake"))
		s.godel("pause", id)
		s.fails(125, "godel resume box", "ssh", "box", "true")
	})
}

// echoServer answers on a port, or on a socket if it is given a path. It prints the port, and ends each answer after the end of the input.
const echoServer = `use IO::Socket; $| = 1;
$server = $ARGV[0] ? IO::Socket::UNIX->new(Local => $ARGV[0], Listen => 5) : IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 5);
print $ARGV[0] ? "0\n" : $server->sockport . "\n";
while ($client = $server->accept) { print $client "got ", <$client>; close $client }`

func TestSSHForwards(t *testing.T) {
	hosttest.RequireProgram(t, "ssh", "openssh-client")
	hosttest.RequireProgram(t, "perl", "perl")
	t.Parallel()
	s := upStack(t)
	for _, isolation := range slices.Compact([]api.Isolation{hostIsolation, api.IsolationNone}) {
		s.run(string(isolation), func(t *testing.T, s *stack) {
			o, id := s.openSSH(), s.spawn("--isolation", string(isolation))
			serve := func(args ...string) string {
				server := s.start(slices.Concat([]string{"exec", id, "--", "perl", "-e", echoServer}, args)...)
				server.says("\n")
				return strings.TrimSpace(server.stdout.String())
			}
			port := serve()
			serve("inner.sock")
			// -D cannot listen on a socket, but sends the same request as -W and -L.
			assert.Equal(t, result{stdout: "got direct"}, o.feed("direct", "ssh", "-W", "localhost:"+port, id+".godel"))

			toPort, toSocket := filepath.Join(s.dir, id+"-port"), filepath.Join(s.dir, id+"-socket")
			forwarding := start(t, o.command("ssh", "-L", toPort+":127.0.0.1:"+port, "-L", toSocket+":/proc/self/cwd/inner.sock", id+".godel", "echo ready; "+forever))
			forwarding.says("ready")
			for _, socket := range []string{toPort, toSocket} {
				conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
				require.NoError(t, err)
				fmt.Fprint(conn, "forwarded")
				require.NoError(t, conn.CloseWrite())
				answer, err := io.ReadAll(conn)
				require.NoError(t, errors.Join(err, conn.Close()))
				assert.Equal(t, "got forwarded", string(answer), socket)
			}
			forwarding.signal(syscall.SIGTERM)
			await(t, "its command to end", func() bool { return !strings.Contains(s.godel("ps", id), "sleep 1") })
		})
	}
}
