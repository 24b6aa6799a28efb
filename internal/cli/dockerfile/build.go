package dockerfile

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"godel.dev/godel/internal/workspace/buildstep"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

const (
	// digestNote stands for all that a template was built from.
	digestNote = "dockerfile.digest"
	// StepNote has the instruction that a cached template is the result of.
	StepNote = "dockerfile.step"
)

// builder is one call of Build.
type builder struct {
	plan     *Plan
	server   *client.Client
	team     string
	request  api.NewTemplate
	progress io.Writer

	built   map[origin]built
	digests map[string]string
	// spooled are the files that the current step reads.
	spooled []*os.File
	buffer  []byte
	// shown counts the steps so far, of total.
	shown, total int
	// movedCode says that the image ends with files in buildstep.InstalledDir.
	movedCode bool
}

// built is an image or a stage. Its template's own user is root, whoever the scope's is.
type built struct {
	template api.Template
	scope    *scope
}

// Build makes the image, and then builds request on top of it. The network rules, the secrets, the limits and the
// isolation of request and of its Checkout hold for each step too. With Rebuild it fetches the images again and uses no cached step. If nothing has
// changed it returns the latest version, and prints nothing.
func (p *Plan) Build(ctx context.Context, server *client.Client, team string, request api.NewTemplate, progress io.Writer) (api.Template, error) {
	if request.Image != "" || request.From != "" {
		return api.Template{}, api.Invalidf("image", "%s names the base, so leave out the image", p.file)
	}
	if err := request.Validate(); err != nil {
		return api.Template{}, err
	}
	b := &builder{plan: p, server: server, team: team, request: request, progress: progress, digests: map[string]string{}, buffer: make([]byte, bufferSize)}
	if c := request.Checkout; c != nil {
		b.request.SetupAllow, b.request.SetupSecret = slices.Concat(request.SetupAllow, c.Allow), slices.Concat(request.SetupSecret, c.Secret)
		b.request.Resources, b.request.Backend, b.request.Isolation = c.Or(request.Resources), c.Backend, c.Isolation
	}
	if err := p.hideIgnored(ctx); err != nil {
		return api.Template{}, err
	}
	digest, err := b.digest(request.Recipe)
	if err != nil {
		return api.Template{}, err
	}
	if latest, err := server.Template(ctx, team, request.Name); err == nil && !request.Rebuild && latest.State == api.Ready && latest.Note[digestNote] == digest {
		return latest, nil
	}
	for _, warning := range p.Warnings {
		b.say("%s", warning)
	}
	image, err := b.buildImage(ctx)
	if other, ok := errors.AsType[otherArchitecture](err); ok {
		if err = p.resolve(string(other)); err == nil {
			image, err = b.buildImage(ctx)
		}
	}
	if err != nil {
		return api.Template{}, err
	}
	if request.From = image.Ref(); p.container != nil {
		request.Env = merged(p.container.Private, request.Env)
	}
	if b.movedCode {
		request.Setup = slices.Concat([]string{adoptInstalled}, request.Setup)
	}
	if request.Backend, request.Isolation = b.request.Backend, b.request.Isolation; len(request.Setup) == 0 {
		request.Checkout = nil
	}
	request.Note = merged(request.Note, map[string]string{digestNote: digest})
	template, err := server.BuildTemplate(ctx, team, request)
	if err != nil {
		return template, err
	}
	if template.State == api.Pending && len(request.Setup) > 0 {
		b.follow(ctx, template)
	}
	return server.WaitTemplate(ctx, template)
}

func merged(below, above map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, below)
	maps.Copy(all, above)
	return all
}

// digest reads all that the build copies from its context, and finds a secret that is missing.
func (b *builder) digest(last api.Recipe) (string, error) {
	parts := []any{b.plan.definition(), last, b.plan.project != nil}
	for _, step := range b.plan.steps {
		if _, err := step.secretMounts(b.request.SetupSecret); err != nil {
			return "", err
		}
	}
	for at, source := range b.plan.localSources {
		if slices.ContainsFunc(source.selection.Patterns, isUnknown) {
			source.selection.Patterns, source.exclude = []string{"."}, nil
		}
		digest, err := b.contextDigest(source)
		if err != nil {
			return "", at.wrap(err)
		}
		parts = append(parts, digest)
	}
	return hashOf(parts...), nil
}

func (b *builder) say(format string, args ...any) {
	fmt.Fprintln(b.progress, "godel:", oneLine(fmt.Sprintf(format, args...)))
}

// buildImage returns the target with its USER, ENV and WORKDIR.
func (b *builder) buildImage(ctx context.Context) (api.Template, error) {
	b.built = map[origin]built{}
	features, err := b.fetchFeatures(ctx)
	if err != nil {
		return api.Template{}, err
	}
	b.shown, b.total = 0, len(b.plan.steps)+len(features)
	target, err := b.build(ctx, origin{stage: b.plan.target})
	if err == nil {
		target, err = b.installFeatures(ctx, target, features)
	}
	if err != nil {
		return api.Template{}, err
	}
	config, at := b.plan.container.configure(target.scope.config), b.plan.target.userAt()
	if b.plan.container != nil {
		at = cmp.Or(b.plan.container.userAt, at)
	}
	finish := &buildstep.Finish{User: config.User}
	last := job{inputs: b.replaceCode(target.scope, finish)}
	reads := []any{config}
	if b.movedCode = finish.Code != nil; b.movedCode {
		reads = append(reads, b.plan.project.files)
	}
	last.recipe = stepRecipe(target.template, buildstep.Step{Folders: target.scope.folders, Finish: finish}, reads)
	last.recipe.Config = &config
	image, err := b.ensure(ctx, last)
	return image, at.wrap(err)
}

// userAt is where the user that a stage ends with is set.
func (s *stage) userAt() position {
	for _, in := range slices.Backward(s.body) {
		if in.keyword == "USER" {
			return in.position
		}
	}
	if s.base.stage != nil {
		return s.base.stage.userAt()
	}
	return s.from.position
}

func (b *builder) build(ctx context.Context, from origin) (result built, err error) {
	if result, done := b.built[from]; done {
		return result, nil
	}
	if from.stage != nil {
		result, err = b.buildStage(ctx, from.stage)
	} else {
		result, err = b.fetch(ctx, from.image)
	}
	if err == nil {
		b.built[from] = result
	}
	return result, err
}

// otherArchitecture is the nodes', if the plan was made for another.
type otherArchitecture string

func (a otherArchitecture) Error() string { return "the image was fetched for " + string(a) }

func (b *builder) fetch(ctx context.Context, image string) (built, error) {
	base := job{recipe: api.Recipe{Name: cacheName(image, stampOf(image)), Image: image}, rebuild: b.request.Rebuild}
	if image != api.ScratchImage {
		base.title = "FROM " + image
	}
	template, err := b.ensure(ctx, base)
	if err != nil {
		return built{}, err
	}
	config, err := b.server.ImageConfig(ctx, b.team, template.Ref())
	switch {
	case err != nil:
	case config.Architecture != b.plan.architecture:
		err = otherArchitecture(config.Architecture)
	case config.User == "0:0":
		config.User = ""
	default:
		asRoot := &api.ImageConfig{User: "0:0", Env: config.Env}
		template, err = b.ensure(ctx, job{recipe: api.Recipe{Name: cacheName(template.Build, asRoot), From: template.Ref(), Config: asRoot}})
	}
	return built{template, b.plan.newScope(config, false)}, err
}

func (b *builder) buildStage(ctx context.Context, stage *stage) (built, error) {
	base, err := b.build(ctx, stage.base)
	if err != nil {
		return built{}, stage.from.wrap(err)
	}
	global := &scope{plan: b.plan, vars: b.plan.globalArgs, at: stage.from}
	platform, own := strings.ToLower(global.expand(stage.from.flag("platform"))), "linux/"+b.plan.architecture
	platform = strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(platform)
	if platform != "" && !strings.HasPrefix("linux/"+strings.TrimPrefix(platform, "linux/")+"/", own+"/") && platform != "linux" {
		return built{}, stage.from.errorf("--platform=%.40s is not supported, since the nodes run %s", platform, own)
	}
	steps, end, err := base.scope.evaluate(stage)
	if err != nil {
		return built{}, err
	}
	for _, step := range steps {
		if base.template, err = b.runStep(ctx, base.template, step); err != nil {
			return built{}, step.at.wrap(err)
		}
	}
	return built{base.template, end}, nil
}

func cacheName(parts ...any) string { return "step-" + hashOf(parts...) }

// stepRecipe names a step after its parent's build, so all that stands on an image is built again when that is.
func stepRecipe(parent api.Template, spec buildstep.Step, inputs any) api.Recipe {
	spec.Version = buildstep.Version
	encoded, _ := json.Marshal(spec)
	return api.Recipe{
		Name: cacheName(parent.Build, spec, inputs), From: parent.Ref(),
		Command: buildstep.Command(), Env: map[string]string{buildstep.Variable: string(encoded)},
	}
}

func (b *builder) rules() []string { return slices.Concat(b.request.Allow, b.request.SetupAllow) }

func (b *builder) runStep(ctx context.Context, parent api.Template, step step) (api.Template, error) {
	var inputs []string
	for _, source := range slices.Concat(step.inputs...) {
		identity, err := b.identify(ctx, source)
		if err != nil {
			return parent, err
		}
		inputs = append(inputs, identity)
	}
	secrets, err := step.secretMounts(b.request.SetupSecret)
	if err != nil {
		return parent, err
	}
	if step.spec.Run != nil {
		step.spec.Run.Mounts = append(step.spec.Run.Mounts, secrets...)
	}
	b.shown++
	next := job{
		recipe: stepRecipe(parent, step.spec, []any{inputs, step.offline}), inputs: step.inputs,
		title: fmt.Sprintf("[%d/%d] %s", b.shown, b.total, step.at.summary()),
	}
	if next.recipe.Note = map[string]string{StepNote: step.at.summary()}; step.spec.Run != nil {
		if next.recipe.SetupSecret = b.request.SetupSecret; !step.offline {
			next.recipe.SetupAllow = b.rules()
		}
	}
	return b.ensure(ctx, next)
}

// stop ends a sandbox of the build's, also when the caller has given up.
func (b *builder) stop(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	_, _ = b.server.Stop(ctx, id, client.StopOptions{Grace: new(api.Duration), NoWait: true})
}
