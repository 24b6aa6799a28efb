package kernel

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// neededModules drive the guest's devices and file systems.
var neededModules = []string{
	"virtio_mmio", "virtio_blk", "virtio_console", "vmw_vsock_virtio_transport", "erofs", "overlay", "fuse", "ext4",
}

// containerModules are what Docker's and podman's networks need. A kernel can be a guest's without them.
var containerModules = []string{
	"tun", "veth", "bridge", "br_netfilter", "nf_tables", "nft_compat", "nft_chain_nat", "nf_conntrack_netlink",
	"xt_addrtype", "xt_comment", "xt_conntrack", "xt_mark", "xt_MASQUERADE", "xt_multiport", "xt_nat", "xt_tcpudp",
}

// moduleTree works out a load order. A package has no modules.dep, which is made on installation.
type moduleTree struct {
	paths map[string]string
	// settled has the modules that are built in or already taken.
	settled map[string]bool
	ordered []file
}

// collectModules returns the needed modules, uncompressed, each after those that it depends on.
func collectModules(parents []string, release string) ([]file, error) {
	for _, parent := range parents {
		dir := filepath.Join(parent, release)
		if _, err := os.Stat(dir); err != nil {
			continue
		}
		tree, err := scanModules(dir)
		if err != nil {
			return nil, fmt.Errorf("list the modules in %s: %w", dir, err)
		}
		for _, name := range append(slices.Clone(neededModules), tree.present(containerModules)...) {
			if err := tree.take(name); err != nil {
				return nil, fmt.Errorf("the kernel %s cannot be a guest's: %w", release, err)
			}
		}
		return tree.ordered, nil
	}
	return nil, fmt.Errorf("the modules of the kernel %s are in none of %s", release, strings.Join(parents, ", "))
}

func (t *moduleTree) present(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return t.paths[name] == "" })
}

func scanModules(dir string) (*moduleTree, error) {
	tree := &moduleTree{paths: map[string]string{}, settled: map[string]bool{}}
	builtIn, err := os.ReadFile(filepath.Join(dir, "modules.builtin"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for path := range strings.FieldsSeq(string(builtIn)) {
		tree.settled[moduleName(path)] = true
	}
	return tree, fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
		for _, suffix := range []string{".ko", ".ko.gz", ".ko.xz", ".ko.zst"} {
			if strings.HasSuffix(path, suffix) {
				tree.paths[moduleName(path)] = filepath.Join(dir, path)
			}
		}
		return err
	})
}

// moduleName spells a module or its file as the kernel does, to which "-" and "_" are the same.
func moduleName(path string) string {
	name, _, _ := strings.Cut(filepath.Base(path), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

func (t *moduleTree) take(name string) error {
	if t.settled[name] {
		return nil
	}
	t.settled[name] = true
	if t.paths[name] == "" {
		return fmt.Errorf("the module %s is missing", name)
	}
	content, info, err := readModule(t.paths[name])
	if err != nil {
		return fmt.Errorf("read the module %s: %w", name, err)
	}
	for _, dependency := range t.dependencies(info) {
		if err := t.take(dependency); err != nil {
			return fmt.Errorf("%s needs %s: %w", name, dependency, err)
		}
	}
	t.ordered = append(t.ordered, file{name + ".ko", content})
	return nil
}

func readModule(path string) (content []byte, info string, err error) {
	content, err = os.ReadFile(path)
	if err != nil {
		return nil, "", err
	}
	if !strings.HasSuffix(path, ".ko") {
		if content, err = decompress(content); err != nil {
			return nil, "", err
		}
	}
	object, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return nil, "", err
	}
	section := object.Section(".modinfo")
	if section == nil {
		return nil, "", errors.New("it has no .modinfo section")
	}
	fields, err := section.Data()
	return content, string(fields), err
}

// dependencies lists what must be loaded before the module that has this .modinfo.
func (t *moduleTree) dependencies(info string) []string {
	var names []string
	for field := range strings.SplitSeq(info, "\x00") {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "depends":
			for name := range strings.FieldsSeq(strings.ReplaceAll(value, ",", " ")) {
				names = append(names, moduleName(name))
			}
		case "softdep":
			before := false
			for word := range strings.FieldsSeq(value) {
				if strings.HasSuffix(word, ":") {
					before = word == "pre:"
				} else if name, ok := t.provider(word); ok && before {
					names = append(names, name)
				}
			}
		}
	}
	return names
}

// provider finds the module for a soft dependency, which is optional and often an algorithm's
// alias. It takes the portable implementation, since a faster one fails to load on the wrong CPU.
func (t *moduleTree) provider(alias string) (string, bool) {
	algorithm := strings.TrimPrefix(moduleName(alias), "crypto_")
	for _, name := range []string{moduleName(alias), algorithm + "_generic", algorithm + "_cryptoapi", algorithm} {
		if t.settled[name] || t.paths[name] != "" {
			return name, true
		}
	}
	return "", false
}
