package hosttest

import (
	"fmt"
	"os"
	"os/exec"
)

// programsVariable hands the programs to a test binary that another one started.
const programsVariable = "GODEL_TEST_PROGRAMS"

// BuildPrograms builds the named programs of cmd/ into a folder that every user can read. It is
// meant for TestMain.
func BuildPrograms(names ...string) (dir string, remove func(), err error) {
	if dir := os.Getenv(programsVariable); dir != "" {
		return dir, func() {}, nil
	}
	if dir, err = os.MkdirTemp("", "godel-programs-"); err != nil {
		return "", nil, err
	}
	remove = func() { _ = os.RemoveAll(dir) }
	build := exec.Command("go", "build", "-o", dir+"/")
	for _, name := range names {
		build.Args = append(build.Args, "godel.dev/godel/cmd/"+name)
	}
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	if err == nil {
		output, err = exec.Command("chmod", "-R", "a+rX", dir).CombinedOutput()
	}
	if err != nil {
		remove()
		return "", nil, fmt.Errorf("building %v: %w\n%s", names, err, output)
	}
	return dir, remove, os.Setenv(programsVariable, dir)
}
