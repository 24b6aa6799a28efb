package dockerfile

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"godel.dev/godel/internal/workspace/buildstep"
	"godel.dev/godel/pkg/api"
)

const (
	featureFile = "devcontainer-feature.json"
	featureDir  = "/tmp/.godel-feature"
	// maxFeatures ends a chain of dependencies that would not.
	maxFeatures = 100
)

// installScript gives a feature the names and homes of the two users, which may come as numbers.
const installScript = `while IFS=: read -r name _ id _ _ home _; do
	case ${_REMOTE_USER%%:*} in "$name" | "$id") _REMOTE_USER=$name _REMOTE_USER_HOME=$home ;; esac
	case ${_CONTAINER_USER%%:*} in "$name" | "$id") _CONTAINER_USER=$name _CONTAINER_USER_HOME=$home ;; esac
done </etc/passwd
export _REMOTE_USER_HOME _CONTAINER_USER_HOME
chmod +x install.sh && ./install.sh`

// feature is one of a devcontainer's: a folder with an install.sh, in a registry or beside the devcontainer.json.
type feature struct {
	Ref     string
	Options map[string]string
	at      position
	files   source
	// about is nil until a registry's feature is fetched.
	about *featureAbout
}

// featureAbout is a devcontainer-feature.json.
type featureAbout struct {
	Options map[string]struct {
		Default any `json:"default"`
	} `json:"options"`
	// ContainerEnv is in order, since a value may refer to those before it.
	ContainerEnv  orderedPairs              `json:"containerEnv"`
	DependsOn     map[string]map[string]any `json:"dependsOn"`
	InstallsAfter []string                  `json:"installsAfter"`

	Entrypoint           any `json:"entrypoint"`
	OnCreateCommand      any `json:"onCreateCommand"`
	UpdateContentCommand any `json:"updateContentCommand"`
	PostCreateCommand    any `json:"postCreateCommand"`
	PostStartCommand     any `json:"postStartCommand"`
}

type orderedPairs [][2]string

func (p *orderedPairs) UnmarshalJSON(data []byte) error {
	value, err := hujson.Parse(data)
	if object, isObject := value.Value.(*hujson.Object); isObject {
		for _, member := range object.Members {
			text, _ := member.Value.Value.(hujson.Literal)
			*p = append(*p, [2]string{member.Name.Value.(hujson.Literal).String(), text.String()})
		}
	}
	return err
}

func parseFeature(text string) (*featureAbout, error) {
	about := &featureAbout{}
	plain, err := hujson.Standardize([]byte(text + "\n"))
	if err == nil {
		decoder := json.NewDecoder(bytes.NewReader(plain))
		decoder.UseNumber()
		err = decoder.Decode(about)
	}
	if err != nil {
		return nil, api.Errorf(api.CodeInvalid, "the feature's %s cannot be read: %v", featureFile, err)
	}
	return about, nil
}

// featureID is a reference without its version.
func featureID(ref string) string {
	ref, _, _ = strings.Cut(strings.ToLower(ref), "@")
	if colon := strings.LastIndex(ref, ":"); colon > strings.LastIndex(ref, "/") {
		return ref[:colon]
	}
	return ref
}

func registryFeature(ref string, options map[string]string, at position) (*feature, error) {
	registry, _, _ := strings.Cut(ref, "/")
	if _, isLocal := api.ImagePath(ref); isLocal || strings.Contains(ref, "://") || strings.HasPrefix(ref, ".") || !strings.ContainsAny(registry, ".:") || registry == ref {
		return nil, at.errorf("the feature %.200q is not supported; name one in a registry, such as ghcr.io/devcontainers/features/node:1, or a folder as ./NAME", ref)
	}
	return &feature{Ref: ref, Options: options, at: at, files: source{from: origin{image: strings.ToLower(ref)}}}, nil
}

func (d *devcontainer) readFeatures(fields map[string]field) {
	c := d.plan.container
	for _, f := range d.members(fields["features"]) {
		options := map[string]string{}
		switch value := f.value.(type) {
		case hujson.Literal:
			if value.Kind() == 'f' {
				continue
			} else if value.Kind() != 't' {
				options["version"] = d.string(f)
			}
		default:
			for _, option := range d.members(f) {
				options[option.name] = d.string(option)
			}
		}
		added, err := registryFeature(f.name, options, f.at)
		if strings.HasPrefix(f.name, "./") || strings.HasPrefix(f.name, "../") {
			added = &feature{Ref: f.name, Options: options, at: f.at}
			err = f.at.wrap(d.readLocalFeature(added))
		}
		if d.err = cmp.Or(d.err, err); err == nil {
			c.Features = append(c.Features, added)
		}
	}
	if order, isList := fields["overrideFeatureInstallOrder"].value.(*hujson.Array); isList {
		for _, element := range order.Elements {
			c.FeatureOrder = append(c.FeatureOrder, d.string(field{"overrideFeatureInstallOrder", fields["overrideFeatureInstallOrder"].at, element.Value}))
		}
	}
}

func (d *devcontainer) readLocalFeature(local *feature) error {
	dir := filepath.Join(filepath.Dir(d.file), local.Ref)
	text, err := d.plan.readText(filepath.Join(dir, featureFile))
	if err != nil {
		return err
	}
	local.files.context = &buildContext{tree: buildstep.Tree{Root: realPath(dir)}}
	local.about, err = parseFeature(text)
	return err
}

// source is all of the feature's files.
func (f *feature) source() source {
	files := f.files
	files.selection = buildstep.Selection{Patterns: []string{"."}, NoHardLinks: true}
	return files
}

// describeFeature fetches one from its registry.
func (b *builder) describeFeature(ctx context.Context, f *feature) (*featureAbout, error) {
	if f.about != nil {
		return f.about, nil
	}
	defer b.closeSpooled()
	files, err := b.export(ctx, source{from: f.files.from, selection: buildstep.Selection{Patterns: []string{featureFile}}})
	if err != nil {
		return nil, err
	}
	var text strings.Builder
	if err := files(func(header *tar.Header, content func(io.Writer) error) error {
		if header.Size > int64(maxTextSize) || !buildstep.IsLoose(header) {
			return api.Errorf(api.CodeInvalid, "the feature's %s is no file of up to %s", featureFile, maxTextSize)
		}
		return content(&text)
	}); err != nil {
		return nil, err
	}
	return parseFeature(strings.TrimPrefix(text.String(), "\ufeff"))
}

// fetchFeatures returns the plan's and those that they depend on, in the order of their installation.
func (b *builder) fetchFeatures(ctx context.Context) (_ []*feature, err error) {
	var all []*feature
	for _, named := range b.plan.features() {
		all = append(all, new(*named))
	}
	if all == nil {
		return nil, nil
	}
	for index := 0; index < len(all); index++ {
		f := all[index]
		if f.about, err = b.describeFeature(ctx, f); err != nil {
			return nil, f.at.wrap(err)
		}
		for _, ref := range slices.Sorted(maps.Keys(f.about.DependsOn)) {
			if findFeature(all, ref) != nil {
				continue
			}
			needed, err := registryFeature(ref, map[string]string{}, f.at)
			if err != nil {
				return nil, err
			}
			for name, value := range f.about.DependsOn[ref] {
				needed.Options[name] = fmt.Sprint(value)
			}
			if all = append(all, needed); len(all) > maxFeatures {
				return nil, f.at.errorf("the features and all that they depend on are more than %d", maxFeatures)
			}
		}
	}
	return orderFeatures(all, b.plan.container.FeatureOrder), nil
}

func findFeature(all []*feature, ref string) *feature {
	if index := slices.IndexFunc(all, func(f *feature) bool { return featureID(f.Ref) == featureID(ref) }); index >= 0 {
		return all[index]
	}
	return nil
}

// orderFeatures puts each after those that it names. Otherwise those in first come first.
func orderFeatures(all []*feature, first []string) (ordered []*feature) {
	seen := map[*feature]bool{nil: true}
	var add func(f *feature)
	add = func(f *feature) {
		if seen[f] {
			return
		}
		seen[f] = true
		for _, ref := range slices.Concat(slices.Sorted(maps.Keys(f.about.DependsOn)), f.about.InstallsAfter) {
			add(findFeature(all, ref))
		}
		ordered = append(ordered, f)
	}
	for _, ref := range first {
		add(findFeature(all, ref))
	}
	for _, f := range all {
		add(f)
	}
	return ordered
}

// optionVariable is the name under which install.sh gets an option.
func optionVariable(name string) string {
	name = strings.Map(func(letter rune) rune {
		if strings.ContainsRune("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789", letter) {
			return letter
		}
		return '_'
	}, strings.ToUpper(name))
	if rest := strings.TrimLeft(name, "0123456789_"); rest != name {
		return "_" + rest
	}
	return name
}

// installFeatures runs each one's install.sh as root, as a step of its own. The Dockerfile's ARGs end here.
func (b *builder) installFeatures(ctx context.Context, image built, features []*feature) (_ built, err error) {
	s, c := new(*image.scope), b.plan.container
	s.config.Env = maps.Clone(s.config.Env)
	s.vars = variables{values: s.config.Env}
	for _, f := range features {
		s.at = &instruction{position: f.at, text: "the feature " + f.Ref}
		for _, pair := range f.about.ContainerEnv {
			s.config.Env[pair[0]] = s.expand(`"` + strings.ReplaceAll(pair[1], `"`, string(b.plan.escape)+`"`) + `"`)
		}
		if s.err != nil {
			return image, s.err
		}
		env := s.runEnv()
		env["_REMOTE_USER"], env["_CONTAINER_USER"] = cmp.Or(c.remoteUser(s.config), "0"), cmp.Or(c.ContainerUser, s.config.User, "0")
		for name, option := range f.about.Options {
			if option.Default != nil {
				env[optionVariable(name)] = fmt.Sprint(option.Default)
			}
		}
		for name, value := range f.Options {
			env[optionVariable(name)] = value
		}
		install := step{at: s.at, spec: buildstep.Step{Folders: s.folders, Run: &buildstep.Run{Argv: []string{"/bin/sh", "-c", installScript}, Env: env, Workdir: featureDir}}}
		install.addMount(buildstep.Mount{Target: featureDir}, new(f.source()))
		if image.template, err = b.runStep(ctx, image.template, install); err != nil {
			return image, f.at.wrap(err)
		}
		s.folders = nil
		if a := f.about; slices.ContainsFunc([]any{a.Entrypoint, a.OnCreateCommand, a.UpdateContentCommand, a.PostCreateCommand, a.PostStartCommand}, func(set any) bool { return set != nil }) {
			b.say("%s: %s is installed, but its entrypoint and lifecycle commands are ignored", f.at, f.Ref)
		}
	}
	return built{image.template, s}, nil
}
