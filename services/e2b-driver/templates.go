package e2b

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"time"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// At E2B a template fixes the CPUs and the memory, so each image has one for each size. The driver
// has a file for each that it has built, with E2B's id in it, whose time is that of its last use.
const (
	buildTimeout = time.Hour
	templateLife = 30 * 24 * time.Hour
	minMemory    = 128 * api.MiB
)

func digest(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return hex.EncodeToString(sum[:6])
}

// sizeOf rounds up to whole CPUs and an even number of MiB.
func sizeOf(limits api.Resources) (cpus, mebibytes int) {
	return int((limits.CPU + api.Core - 1) / api.Core), 2 * int((max(limits.Memory, minMemory)+2*api.MiB-1)/(2*api.MiB))
}

// withTemplate calls use with E2B's template for a shape, and again with a new one if that has been deleted there.
func (d *e2b) withTemplate(ctx context.Context, shape driver.Shape, use func(template string) error) error {
	build, wanted := e2bwire.Build{FromTemplate: d.Template, Steps: []e2bwire.Step{}}, e2bwire.NewTemplate{}
	if shape.Image {
		if build.FromTemplate, build.FromImage = "", shape.Fixtures.Image; build.FromImage == "" {
			return api.FieldErrorf(api.CodeUnsupported, "template", "E2B can pull only from a registry; push the image to one, and build the template from there")
		}
	}
	wanted.CPUCount, wanted.MemoryMB = sizeOf(shape.Resources)
	wanted.Name = "godel-" + d.id + "-" + digest(build.FromTemplate, build.FromImage, wanted.CPUCount, wanted.MemoryMB)
	path := d.path(templatesDir, wanted.Name)
	if id, err := os.ReadFile(path); err == nil {
		_ = os.Chtimes(path, time.Time{}, time.Now())
		if err := use(string(id)); !api.HasCode(err, api.CodeNotFound) {
			return err
		}
	}
	// A build outlives the sandbox that first needs it, and serves the next.
	built := d.building.DoChan(wanted.Name, func() (any, error) {
		ctx, cancel := context.WithTimeout(d.life, buildTimeout)
		defer cancel()
		id, err := d.cloud.Build(ctx, wanted, build)
		if err != nil {
			return nil, err
		}
		return id, durable.WriteFile(path, []byte(id))
	})
	select {
	case <-ctx.Done():
		return ctx.Err()
	case result := <-built:
		if result.Err != nil {
			return result.Err
		}
		return use(result.Val.(string))
	}
}

// pruneTemplates deletes those that are long unused, unless E2B refuses because a sandbox stands on one.
func (d *e2b) pruneTemplates(ctx context.Context) error {
	files, err := os.ReadDir(d.path(templatesDir))
	for _, file := range files {
		path := d.path(templatesDir, file.Name())
		info, statErr := file.Info()
		id, readErr := os.ReadFile(path)
		if statErr == nil && readErr == nil && time.Since(info.ModTime()) > templateLife && d.cloud.RemoveTemplate(ctx, string(id)) == nil {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}
