package contract

import (
	"fmt"
	"go/constant"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const public = "godel.dev/godel/pkg/"

func TestContractOfTheGoPackages(t *testing.T) {
	var promises []string
	shown := findShown(readUserDocs(t), loadPublicPackages(t))
	for object := range shown.objects {
		promises = append(promises, shown.objectPromises(object.Pkg().Name()+"."+object.Name(), object)...)
	}
	Keep(t, "go", promises)
}

func loadPublicPackages(t *testing.T) (packages []*types.Package) {
	list := exec.Command("go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}", public+"...")
	list.Stderr = os.Stderr
	output, err := list.Output()
	require.NoError(t, err)
	compiled := map[string]string{}
	for line := range strings.Lines(string(output)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		compiled[path] = file
	}
	// With one importer, a type is the same object in each package that uses it.
	loader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	for path := range compiled {
		if strings.Contains(path, "/internal/") {
			continue
		}
		pkg, err := loader.Import(path)
		require.NoError(t, err)
		packages = append(packages, pkg)
	}
	return packages
}

func (s *shown) objectPromises(name string, object types.Object) []string {
	switch object := object.(type) {
	case *types.TypeName:
		return s.typePromises(name, object.Type())
	case *types.Const:
		// Texts are on the wire. Numbers are mostly limits, which may move.
		if object.Val().Kind() == constant.String {
			return []string{name + " " + written(object.Type()) + " = " + object.Val().ExactString()}
		}
	}
	return []string{name + " " + written(object.Type())}
}

func (s *shown) typePromises(name string, kind types.Type) (promises []string) {
	receiver := types.Type(types.NewPointer(kind))
	switch shape := kind.Underlying().(type) {
	case *types.Struct:
		promises = append(fieldPromises(name, shape), name+" struct")
	case *types.Interface:
		// A new method breaks whoever implements it.
		var methods []string
		for method := range shape.Methods() {
			methods = append(methods, method.Name())
		}
		promises, receiver = []string{fmt.Sprint(name, " interface ", methods)}, kind
	default:
		promises = []string{name + " " + written(shape)}
	}
	for method := range types.NewMethodSet(receiver).Methods() {
		if object := method.Obj(); s.hasMethod(object) {
			promises = append(promises, name+"."+object.Name()+" "+written(method.Type()))
		}
	}
	return promises
}

// fieldPromises have the JSON names, and so cover the bodies of the HTTP API too.
func fieldPromises(name string, shape *types.Struct) (promises []string) {
	for index := range shape.NumFields() {
		if field := shape.Field(index); field.Exported() {
			key, _, _ := strings.Cut(reflect.StructTag(shape.Tag(index)).Get("json"), ",")
			promises = append(promises, strings.TrimSpace(name+"."+field.Name()+" "+written(field.Type())+" "+key))
		}
	}
	return promises
}

// written leaves out the names of parameters, which no caller depends on.
func written(kind types.Type) string {
	signature, isFunction := kind.(*types.Signature)
	if !isFunction {
		return types.TypeString(kind, (*types.Package).Name)
	}
	list := func(tuple *types.Tuple) string {
		var kinds []string
		for variable := range tuple.Variables() {
			kinds = append(kinds, written(variable.Type()))
		}
		return strings.Join(kinds, ", ")
	}
	more := map[bool]string{true: "..."}[signature.Variadic()]
	return strings.TrimSuffix(fmt.Sprintf("func(%s%s) (%s)", list(signature.Params()), more, list(signature.Results())), " ()")
}
