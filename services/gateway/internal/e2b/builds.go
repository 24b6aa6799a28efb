package e2b

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// Bounds on the files that wait for a team's builds.
const (
	maxUploads    = 4 * api.GiB
	uploadLife    = 24 * time.Hour
	uploadLinkAge = time.Hour
)

// build is the record of one. E2B names a build before it has its steps.
type build struct {
	Name      string        `json:"name"`
	Tags      []string      `json:"tags,omitempty"`
	Resources api.Resources `json:"resources"`
	// Ref and Job are set once it has been started. Uploads are those that the job still waits for.
	Ref     string   `json:"ref,omitempty"`
	Job     string   `json:"job,omitempty"`
	Uploads []string `json:"uploads,omitempty"`
}

func (c *call) openBuild() error {
	var wanted e2bwire.NewTemplate
	if err := c.checkMayWrite(); err != nil {
		return err
	}
	if err := c.read(&wanted); err != nil {
		return err
	}
	name, tag := splitRef(cmp.Or(wanted.Name, wanted.Alias))
	if tag != defaultTag || len(wanted.Tags) == 0 {
		wanted.Tags = append([]string{tag}, wanted.Tags...)
	}
	const largest = 1 << 30
	opened := build{Name: name, Tags: wanted.Tags, Resources: api.Resources{
		CPU: api.CPU(min(wanted.CPUCount, largest)) * api.Core, Memory: api.Size(min(wanted.MemoryMB, largest)) * api.MiB,
	}}
	// An image takes none of a sandbox's disk.
	if free := api.Size(min(wanted.MinFreeDiskMB, largest)) * api.MiB; free > api.DefaultResources.Disk {
		opened.Resources.Disk = free
	}
	if err := cmp.Or((&api.Recipe{Name: name, Resources: opened.Resources}).Validate(), checkTags(wanted.Tags)); err != nil {
		return err
	}
	id, builds := strings.ToLower(rand.Text()), c.recordDir("builds")
	builds.prune(api.Retention)
	if err := builds.put(id, opened); err != nil {
		return err
	}
	return c.reply(http.StatusAccepted, e2bwire.Template{TemplateID: name, BuildID: id, Names: []string{name}, Aliases: []string{name}, Tags: wanted.Tags})
}

func (c *call) findBuild() (opened build, err error) {
	found, err := c.recordDir("builds").get(c.r.PathValue("build"), &opened)
	if name, _ := splitRef(c.r.PathValue("template")); err == nil && (!found || name != opened.Name) {
		err = api.Errorf(api.CodeNotFound, "the template has no such build")
	}
	return opened, err
}

func checkHash(hash string) error {
	if hash == "" || len(hash) > 128 || strings.Trim(hash, "0123456789abcdef") != "" {
		return api.Invalidf("filesHash", "%.80q is not a hash in hexadecimal", hash)
	}
	return nil
}

func (c *call) uploadLink() error {
	hash, scheme := c.r.PathValue("hash"), "http"
	if err := cmp.Or(c.checkMayWrite(), checkHash(hash)); err != nil {
		return err
	}
	if c.r.TLS != nil || c.r.Header.Get("X-Forwarded-Proto") == "https" {
		scheme = "https"
	}
	// Touching it keeps it for the build that is about to start.
	present := os.Chtimes(c.recordDir("uploads").path(hash), time.Time{}, time.Now()) == nil
	token := c.mint(forUpload, fmt.Sprint(hash, "-", time.Now().Add(uploadLinkAge).Unix()), c.caller.Token)
	return c.reply(http.StatusCreated, map[string]any{"present": present, "url": scheme + "://" + c.r.Host + controlPrefix + "/uploads/" + token})
}

func (c *call) receiveUpload() error {
	subject, err := c.redeem(forUpload, c.r.PathValue("token"))
	hash, expiry, _ := strings.Cut(subject, "-")
	if seconds, _ := strconv.ParseInt(expiry, 10, 64); err != nil || seconds < time.Now().Unix() {
		return api.Errorf(api.CodeUnauthenticated, "the link is wrong or has expired")
	}
	uploads := c.recordDir("uploads")
	room := int64(max(maxUploads-uploads.prune(uploadLife), 0))
	if err := os.MkdirAll(string(uploads), 0o700); err != nil {
		return err
	}
	file, err := durable.Create(uploads.path(hash))
	if err != nil {
		return err
	}
	defer file.Abandon()
	size, err := io.Copy(file, io.LimitReader(c.r.Body, room+1))
	if size > room {
		err = api.Errorf(api.CodeTooLarge, "the files of a team's builds may take %s in a day", maxUploads)
	}
	if err == nil {
		err = file.Commit()
	}
	return c.done(err)
}

func (c *call) startBuild() error {
	var wanted e2bwire.Build
	if err := c.checkMayWrite(); err != nil {
		return err
	}
	opened, err := c.findBuild()
	if err != nil {
		return err
	}
	if err := c.read(&wanted); err != nil {
		return err
	}
	if opened.Job == "" {
		if err := c.requestBuild(&opened, &wanted); err != nil {
			return err
		}
	}
	c.deliver(opened)
	c.w.WriteHeader(http.StatusAccepted)
	return nil
}

func (c *call) requestBuild(opened *build, wanted *e2bwire.Build) error {
	request := api.NewTemplate{Rebuild: wanted.Force || slices.ContainsFunc(wanted.Steps, func(step e2bwire.Step) bool { return step.Force })}
	request.Recipe = api.Recipe{Name: opened.Name, Image: wanted.FromImage, Resources: opened.Resources, User: defaultUser, SetupAllow: c.internet()}
	if len(wanted.Registry) > 0 && string(wanted.Registry) != "null" {
		return unsupported("fromImageRegistry", "nodes fetch images with the Docker credentials of the user who runs godeld")
	}
	if wanted.FromImage == baseImage {
		request.Image, wanted.FromTemplate = "", baseTemplate
	}
	var base origin
	if wanted.FromTemplate != "" {
		var err error
		if base, err = c.origin(wanted.FromTemplate); err != nil {
			return err
		}
		if base.snapshot.ID != "" {
			return unsupported("fromTemplate", "a template cannot be built on a snapshot")
		}
	}
	steps := script{templateDefaults: base.templateDefaults, values: map[string]string{}, nameOf: c.valueName}
	if err := steps.translate(wanted); err != nil {
		return err
	}
	if err := c.keepValues(&steps.templateDefaults, steps.values); err != nil {
		return err
	}
	for _, hash := range steps.uploads {
		if _, err := os.Stat(c.recordDir("uploads").path(hash)); err != nil {
			return api.Invalidf("filesHash", "the files %s have not been uploaded", hash)
		}
	}
	request.From, request.Setup, request.Stdin, request.Note = base.template, steps.setup, len(steps.uploads) > 0, notes(steps.templateDefaults)
	request.Env = steps.values
	template, err := c.godel.BuildTemplate(c.ctx, c.team(), request)
	if err != nil {
		return err
	}
	for _, tag := range opened.Tags {
		if tag == defaultTag {
			err = c.recordDir("tags", opened.Name).remove(tag)
		} else {
			err = c.tag(template, tag)
		}
		if err != nil {
			return err
		}
	}
	if opened.Ref, opened.Job = template.Ref(), template.Build; template.State == api.Pending {
		opened.Uploads = steps.uploads
	}
	return c.recordDir("builds").put(c.r.PathValue("build"), opened)
}

// deliver sends a build its files once it runs, which may be long after the call. Each question about
// the build tries again, in case the gateway has been restarted.
func (c *call) deliver(opened build) {
	if len(opened.Uploads) == 0 || c.checkMayWrite() != nil {
		return
	}
	if _, busy := c.delivering.LoadOrStore(opened.Job, true); busy {
		return
	}
	ctx, id := context.WithoutCancel(c.ctx), c.r.PathValue("build")
	go func() {
		defer c.delivering.Delete(opened.Job)
		err := c.sendUploads(ctx, opened)
		if api.HasCode(err, api.CodeUnavailable) {
			return
		}
		if err != nil && !api.HasCode(err, api.CodeNotRunning) {
			slog.Warn("a build is stopped, since it cannot have its files", "sandbox", opened.Job, "error", err)
			c.discard(opened.Job)
		}
		opened.Uploads = nil
		// At worst they are sent again.
		_ = c.recordDir("builds").put(id, opened)
	}()
}

func (c *call) sendUploads(ctx context.Context, opened build) error {
	for _, hash := range opened.Uploads {
		file, err := os.Open(c.recordDir("uploads").path(hash))
		if err != nil {
			return err
		}
		err = c.godel.WriteFile(ctx, opened.Job, stagedArchive(hash), 0, file)
		closeErr := file.Close()
		if err := cmp.Or(err, closeErr); err != nil {
			return err
		}
	}
	if err := c.godel.WriteStdin(ctx, opened.Job, api.JobProcess, nil, true); !api.HasCode(err, api.CodeConflict) {
		return err
	}
	return nil
}

func (c *call) buildStatus() error {
	opened, err := c.findBuild()
	offset, offsetErr := c.number("logsOffset", 0)
	if err = cmp.Or(err, offsetErr); err != nil {
		return err
	}
	status := e2bwire.BuildStatus{
		TemplateID: opened.Name, BuildID: c.r.PathValue("build"), Status: e2bwire.BuildWaiting, Logs: []string{}, LogEntries: []e2bwire.LogEntry{},
	}
	if opened.Job == "" {
		return c.reply(http.StatusOK, status)
	}
	c.deliver(opened)
	template, err := c.godel.Template(c.ctx, c.team(), opened.Ref)
	if err != nil {
		return err
	}
	lines := c.buildLog(template)
	if status.Status = buildStatuses[template.State]; template.Error != nil {
		status.Reason = &e2bwire.BuildReason{Message: strings.Join(append([]string{template.Error.Message}, lines[max(0, len(lines)-5):]...), "\n")}
	}
	for _, line := range lines[min(offset, int64(len(lines))):] {
		status.Logs = append(status.Logs, line)
		status.LogEntries = append(status.LogEntries, e2bwire.LogEntry{Timestamp: time.Now().UTC(), Level: "info", Message: line})
	}
	return c.reply(http.StatusOK, status)
}

// buildLog has the whole lines so far. There are none before the job runs, nor long after its end.
func (c *call) buildLog(template api.Template) (lines []string) {
	var output bytes.Buffer
	if job, err := c.godel.Get(c.ctx, template.Build); err == nil && !job.StartedAt.IsZero() {
		_, _ = c.godel.Logs(c.ctx, job.ID, client.LogOptions{}, client.Streams{Stdout: &output, Stderr: &output})
	}
	for line := range strings.Lines(output.String()) {
		if text, whole := strings.CutSuffix(line, "\n"); whole || template.State != api.Pending {
			lines = append(lines, text)
		}
	}
	return lines
}
