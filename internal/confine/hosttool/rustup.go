package hosttool

import (
	"os"
	"path/filepath"
)

// addRustup includes the toolchains, if a program is one of rustup's proxies, and the other proxies, which it calls.
// Cargo's own home has credentials, and stays out.
func (n *Needs) addRustup(program string, private []string) {
	dir := filepath.Dir(program)
	rustup := filepath.Join(dir, "rustup")
	if !IsSameFile(program, rustup) {
		return
	}
	n.Paths = appendNew(n.Paths, rustup)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		// Older versions made hard links. Rustup goes by the name that it is called by, so a symbolic one does as well.
		if proxy := filepath.Join(dir, entry.Name()); proxy != rustup && proxy != program && IsSameFile(proxy, rustup) {
			n.Links[proxy] = "rustup"
		}
	}
	home, _ := os.UserHomeDir()
	cargoHome := filepath.Dir(dir)
	beside := filepath.Dir(cargoHome)
	for _, toolchains := range ResolveAll([]string{os.Getenv("RUSTUP_HOME"), filepath.Join(beside, ".rustup"), filepath.Join(beside, "rustup"), filepath.Join(home, ".rustup")}) {
		if _, err := os.Stat(filepath.Join(toolchains, "toolchains")); err == nil && !Within(cargoHome, toolchains) && !holdsAny(toolchains, private) {
			n.Paths, n.Env["RUSTUP_HOME"] = appendNew(n.Paths, toolchains), toolchains
			return
		}
	}
}

// IsSameFile reports whether two paths lead to one file or folder.
func IsSameFile(first, second string) bool {
	one, err := os.Stat(first)
	other, otherErr := os.Stat(second)
	return err == nil && otherErr == nil && os.SameFile(one, other)
}
