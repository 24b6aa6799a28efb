package snapstore

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func goSource(b *testing.B) string {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	require.NoError(b, err)
	dir, err := filepath.EvalSymlinks(filepath.Join(strings.TrimSpace(string(root)), "src"))
	require.NoError(b, err)
	return dir
}

// sandbox has Go's source as its base, with 100 files changed all over it.
type sandbox struct {
	*fixture
	folders []Folder
	changed files
	round   int
}

func newSandbox(b *testing.B) *sandbox {
	base, owner := goSource(b), -1
	if os.Geteuid() == 0 {
		owner = 54321
	}
	s := &sandbox{fixture: openFixture(b, tempDir(b), tempDir(b), owner), changed: files{}}
	s.folders = []Folder{
		{Path: workspace, Dir: tempDir(b), Lower: []string{files{".git/HEAD": "ref: refs/heads/work\n"}.dir(b), base}},
		{Path: "/home/agent", Dir: files{".gitconfig": "[user]\n"}.dir(b)}, {Path: "/tmp", Dir: tempDir(b)},
	}
	seen := 0
	require.NoError(b, filepath.WalkDir(base, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || !entry.Type().IsRegular() {
			return err
		}
		if seen++; seen%44 == 0 && len(s.changed) < 100 {
			s.changed[strings.TrimPrefix(path, base)] = read(b, path)
		}
		return nil
	}))
	s.capture("base", s.folders...)
	unix.Sync()
	return s
}

// change gives each file content that the store has never seen, and returns a new id.
func (s *sandbox) change() (id string) {
	s.round++
	s.folders[0].Dir = tempDir(s)
	for name, content := range s.changed {
		files{name: fmt.Sprintln(content, "//", s.round)}.in(s, s.folders[0].Dir)
	}
	return fmt.Sprint("round", s.round)
}

// measure times what prepare returns. It reports the median too, which other work disturbs less.
func measure(b *testing.B, prepare func() (work func())) {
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

func BenchmarkCapture100Changed(b *testing.B) {
	s := newSandbox(b)
	var summary Summary
	measure(b, func() func() {
		id := s.change()
		return func() { summary = s.capture(id, s.folders...) }
	})
	b.ReportMetric(float64(summary.Size)/1e6, "MB-changed")
}

func BenchmarkLayers100Changed(b *testing.B) {
	s := newSandbox(b)
	measure(b, func() func() {
		id := s.change()
		s.capture(id, s.folders...)
		tree := s.tree(id)
		return func() {
			_, err := s.Layers(b.Context(), team, "", tree.Layers[tree.Base:])
			require.NoError(b, err)
		}
	})
}

func BenchmarkCaptureBase(b *testing.B) {
	base := goSource(b)
	for b.Loop() {
		newFixture(b).capture("base", Folder{Path: workspace, Lower: []string{base}})
	}
}

func BenchmarkLayersBase(b *testing.B) {
	f := newFixture(b)
	f.capture("base", Folder{Path: workspace, Lower: []string{goSource(b)}})
	for b.Loop() {
		f.elsewhere().layers("base")
	}
}

func BenchmarkFileOf2GiB(b *testing.B) {
	dir := largeFile(b, 2<<30)
	var in, out int64
	for b.Loop() {
		f := newFixture(b)
		in = f.heapGrowth(func() { f.capture("s", plain(dir)) })
		out = f.heapGrowth(func() { f.layers("s") })
	}
	b.ReportMetric(float64(in>>20), "MiB-heap-in")
	b.ReportMetric(float64(out>>20), "MiB-heap-out")
}
