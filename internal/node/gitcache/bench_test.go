package gitcache

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/testkit/gittest"
)

// largeSource is a repository of Go's own source, which has about 11,000 files.
func largeSource(b *testing.B) *gittest.Repo {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	require.NoError(b, err)
	source := gittest.Empty(b)
	const script = `cp -RLp "$1"/. "$2" && chmod -R u+w "$2"`
	require.NoError(b, exec.Command("sh", "-c", script, "sh", filepath.Join(strings.TrimSpace(string(root)), "src"), source.Dir).Run())
	source.Git("config", "gc.auto", "0")
	source.Git("-c", "core.compression=0", "-c", "core.bigFileThreshold=1", "add", "--all", "--force")
	source.Commit()
	return source
}

// measure times what prepare returns. It reports the median too, which other work disturbs less.
func measure(b *testing.B, prepare func() (work func())) {
	unix.Sync()
	var times []time.Duration
	for b.Loop() {
		b.StopTimer()
		work := prepare()
		b.StartTimer()
		began := time.Now()
		work()
		times = append(times, time.Since(began))
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "ms-median")
	b.ReportMetric(times[0].Seconds()*1000, "ms-least")
}

func BenchmarkLargeRepository(b *testing.B) {
	source, f := largeSource(b), newFixture(b)
	k := f.resolve(source.Dir, "main")
	f.layers(k)
	b.Run("FirstUseAfterARestart", func(b *testing.B) {
		measure(b, func() func() {
			f := openFixture(b, f.options.Dir)
			return func() { f.layers(f.resolve(source.Dir, "main")) }
		})
	})
	for _, edited := range [][]string{nil, {"fmt/print.go", "edited", "os/file.go", "edited", "net/new.go", "new"}} {
		source.Write(edited...)
		b.Run(fmt.Sprint("GitStatus/", len(edited)/2), func(b *testing.B) {
			measure(b, func() func() { return func() { source.Git("status") } })
		})
		b.Run(fmt.Sprint("Changes/", len(edited)/2), func(b *testing.B) {
			measure(b, func() func() {
				return func() {
					changes, err := k.Changes(b.Context())
					require.NoError(b, err)
					require.Len(b, changes.Changed, len(edited)/2)
				}
			})
		})
	}
	b.Run("NewCommit", func(b *testing.B) {
		measure(b, func() func() {
			source.Commit("net/http/server.go", source.Head())
			return func() { f.layers(f.resolve(source.Dir, "main")) }
		})
	})
}
