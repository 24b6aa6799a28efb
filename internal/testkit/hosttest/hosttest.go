// Package hosttest lets a test say what it needs from its host: tools, rights, time and Godel's programs.
package hosttest

import (
	"os"
	"os/exec"
	"testing"
)

// Require skips the test unless ok, saying how to get what is missing. Under CI=true it fails
// instead, because CI installs everything.
func Require(t testing.TB, ok bool, what, remedy string) {
	t.Helper()
	switch {
	case ok:
	case os.Getenv("CI") == "true":
		t.Fatalf("CI lacks %s: %s", what, remedy)
	default:
		t.Skipf("needs %s: %s", what, remedy)
	}
}

// RequireProgram is Require for a program on PATH that the named package provides.
func RequireProgram(t testing.TB, program, debianPackage string) {
	t.Helper()
	_, err := exec.LookPath(program)
	Require(t, err == nil, program, "install the package "+debianPackage)
}
