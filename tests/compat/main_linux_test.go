package compat

import (
	"embed"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

// binaries is the folder of Godel's built programs.
var binaries string

func TestMain(m *testing.M) {
	remove := func() {}
	if hosttest.Runs(hosttest.CI) {
		var err error
		if binaries, remove, err = hosttest.BuildPrograms("godel", "godeld", "godel-guest"); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	defer remove()
	m.Run()
}

//go:embed testdata
var testdata embed.FS

// bash is the command that runs some of the scripts in testdata, one after the other.
func bash(t *testing.T, names ...string) []string {
	var script []byte
	for _, name := range append([]string{"prelude"}, names...) {
		content, err := testdata.ReadFile("testdata/" + name + ".sh")
		require.NoError(t, err)
		script = append(script, content...)
	}
	return []string{"bash", "-c", string(script)}
}

func requireRoot(t *testing.T) {
	hosttest.Require(t, os.Geteuid() == 0, "root, for runc and to become another user", "run the tests with sudo")
}
