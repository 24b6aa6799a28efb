package contract

import (
	"go/constant"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// readUserDocs returns the text of the README, the docs and the examples.
func readUserDocs(t *testing.T) string {
	var text strings.Builder
	for _, root := range []string{"README.md", "docs", "examples"} {
		require.NoError(t, filepath.WalkDir(inRepository(t, root), func(path string, entry fs.DirEntry, err error) error {
			if kind := filepath.Ext(path); err != nil || (kind != ".md" && kind != ".go") || entry.Name() == "developing.md" {
				return err
			}
			content, err := os.ReadFile(path)
			text.Write(content)
			return err
		}))
	}
	return text.String()
}

// shown is the part of pkg/ that the user docs show:
//   - all of a package that they link to;
//   - a name that they write as package.Name;
//   - the types that those refer to, with their fields, methods and constants.
//
// pkg/api also has what only the services need of its types. So a link does not show all of it, and
// its methods count only if the docs call one of that name.
type shown struct {
	docs    string
	objects map[types.Object]bool
}

const sharedWithServices = public + "api"

func findShown(docs string, packages []*types.Package) *shown {
	s := &shown{docs: docs, objects: map[types.Object]bool{}}
	written := map[string]bool{}
	for _, name := range regexp.MustCompile(`\b[a-z]\w*\.[A-Z]\w*`).FindAllString(docs, -1) {
		written[name] = true
	}
	for _, pkg := range packages {
		link := regexp.MustCompile(`\]\((\.\./)*pkg/` + strings.TrimPrefix(pkg.Path(), public) + `(/\w+\.go)?\)`)
		whole := pkg.Path() != sharedWithServices && link.MatchString(docs)
		for _, name := range pkg.Scope().Names() {
			if whole || written[pkg.Name()+"."+name] {
				s.add(pkg.Scope().Lookup(name))
			}
		}
	}
	return s
}

// isPublic is false for what comes from another module, which is that module's promise.
func isPublic(object types.Object) bool {
	return object.Exported() && object.Pkg() != nil && strings.HasPrefix(object.Pkg().Path(), public)
}

func (s *shown) hasMethod(method types.Object) bool {
	return isPublic(method) && (method.Pkg().Path() != sharedWithServices || strings.Contains(s.docs, "."+method.Name()+"("))
}

func (s *shown) add(object types.Object) {
	if !isPublic(object) || s.objects[object] {
		return
	}
	s.objects[object] = true
	s.addTypesIn(object.Type())
	if _, isType := object.(*types.TypeName); !isType {
		return
	}
	s.addTypesIn(object.Type().Underlying())
	for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
		if s.hasMethod(method.Obj()) {
			s.addTypesIn(method.Type())
		}
	}
	scope := object.Pkg().Scope()
	for _, name := range scope.Names() {
		// Numbers of a shown type are mostly limits, not the values that it can have.
		if value, is := scope.Lookup(name).(*types.Const); is && value.Type() == object.Type() && value.Val().Kind() == constant.String {
			s.add(value)
		}
	}
}

func (s *shown) addTypesIn(kind types.Type) {
	switch kind := types.Unalias(kind).(type) {
	case *types.Named:
		s.add(kind.Obj())
		for argument := range kind.TypeArgs().Types() {
			s.addTypesIn(argument)
		}
	case *types.Map:
		s.addTypesIn(kind.Key())
		s.addTypesIn(kind.Elem())
	case interface{ Elem() types.Type }:
		s.addTypesIn(kind.Elem())
	case *types.Struct:
		for field := range kind.Fields() {
			if field.Exported() {
				s.addTypesIn(field.Type())
			}
		}
	case *types.Interface:
		for method := range kind.Methods() {
			s.addTypesIn(method.Type())
		}
	case *types.Signature:
		s.addTypesIn(kind.Params())
		s.addTypesIn(kind.Results())
	case *types.Tuple:
		for variable := range kind.Variables() {
			s.addTypesIn(variable.Type())
		}
	}
}

func TestOnlyWhatTheDocsShowIsPromised(t *testing.T) {
	packages := loadPublicPackages(t)
	promised := func(docs string) map[string]bool {
		names, found := map[string]bool{}, findShown(docs, packages)
		for object := range found.objects {
			for _, line := range found.objectPromises(object.Pkg().Name()+"."+object.Name(), object) {
				names[strings.Fields(line)[0]] = true
			}
		}
		return names
	}
	assert.Empty(t, promised("See [the values](../pkg/api)."))

	named := promised("An `api.Sandbox` is over once `State.Ended()`.")
	for name, want := range map[string]bool{
		"api.Sandbox.ID": true, "api.State": true, "api.Running": true, "api.State.Ended": true,
		"api.Sandbox.Scopes": false, "api.MaxLabels": false, "client.Client": false,
	} {
		assert.Equal(t, want, named[name], name)
	}

	linked := promised("See [the client](../pkg/client).")
	for name, want := range map[string]bool{"client.Client.Spawn": true, "api.Spawn.Repo": true, "events.Bus": false} {
		assert.Equal(t, want, linked[name], name)
	}
}
