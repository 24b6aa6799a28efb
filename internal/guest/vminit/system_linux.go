package vminit

import (
	"errors"
	"os"
	"slices"
	"strings"

	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/wire/vmwire"
)

// systemDir holds the folders of the overlay on one of the default template's system folders.
func systemDir(disk, path string) string {
	return disk + "/system" + strings.ReplaceAll(path, "/", "-")
}

// openSystem makes those folders writable. It does nothing the second time.
func (m *machine) openSystem(g *guest, paths []string) error {
	if g.systemOpen {
		return nil
	}
	var mounts []jail.Mount
	var errs []error
	for _, path := range paths {
		dir := systemDir(ownDir, path)
		overlay := &jail.Overlay{Upper: dir + upperName, Work: dir + workName, OnHost: true}
		errs = append(errs, os.MkdirAll(overlay.Upper, 0o755), os.MkdirAll(overlay.Work, 0o700), g.writeAlias(aliasDir, path))
		layers := []string{filesDir + vmwire.PlaceOf(path), aliasDir + path, vmwire.TemplateSystem + path, path}
		if path == "/etc" || path == "/var" {
			layers = layers[:3]
		}
		overlay.Lower = slices.DeleteFunc(layers, func(layer string) bool { return !exists(layer) })
		mounts = append(mounts, jail.Mount{Target: path, Overlay: overlay})
	}
	// The overlays come to lie on these.
	for _, share := range g.shares {
		if hosttool.WithinAny(share.Target, paths) {
			mounts = append(mounts, share)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	err := m.jailer.Attach(g.pid, mounts)
	g.systemOpen = err == nil
	return err
}

// writeAlias makes a layer for path, which for /etc gives the account its other name.
func (g *guest) writeAlias(top, path string) error {
	errs := []error{os.MkdirAll(top+path, 0o755)}
	for _, share := range g.shares {
		if share.Account && path == "/etc" {
			for name, entry := range jail.AliasEntries(share.Target) {
				others, err := os.ReadFile(vmwire.TemplateSystem + name)
				errs = append(errs, err, os.WriteFile(top+name, append([]byte(entry), others...), 0o644))
			}
		}
	}
	return errors.Join(errs...)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
