package contract

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/types"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestContractPageOfTheAPI(t *testing.T) {
	page, known := new(strings.Builder), readObjects(t)
	page.WriteString("# Routes, events and objects\n\n[api.md](../api.md) and [events.md](../events.md) explain these.\n\n## Routes\n" + Head("Path", "Methods"))
	methods := map[string][]string{}
	for _, route := range routes(t) {
		method, path, _ := strings.Cut(route, " ")
		methods[path] = append(methods[path], method)
	}
	for _, path := range slices.Sorted(maps.Keys(methods)) {
		page.WriteString(Row("`"+path+"`", strings.Join(methods[path], ", ")))
	}
	for _, kind := range []string{"Request", "Fact"} {
		var rows []string
		inspect(t, "pkg/events", func(call *ast.CallExpr) {
			if generic, is := call.Fun.(*ast.IndexExpr); is && types.ExprString(generic.X) == "define" && types.ExprString(call.Args[0]) == "eventwire.Kind"+kind {
				rows = append(rows, Row("`dev.godel."+textOf(call.Args[1])+".v1`", known.describe("events", generic.Index)))
			}
		})
		slices.Sort(rows)
		fmt.Fprintf(page, "\n## %ss\n%s%s", kind, Head("Type", "Data"), strings.Join(rows, ""))
	}
	// These are what the routes take and give.
	inspect(t, "pkg/client", func(name *ast.SelectorExpr) {
		if types.ExprString(name.X) == "api" {
			known.describe("api", name.Sel)
		}
	})
	Page(t, "api", page.String()+"\n## Objects\n"+known.sections())
}

func TestContractPageOfTheConfiguration(t *testing.T) {
	known := readObjects(t)
	Page(t, "configuration", "# The file of `godel apply`\n\nIt is a "+known.describe("api", ast.NewIdent("Config"))+" in YAML or JSON, which [teams.md](../teams.md) explains.\n"+
		"The services' own settings are [flags of `godeld`](godeld.md).\n\n## Objects\n"+known.sections())
}

// objects are the types of pkg/api and pkg/events, by names such as api.Spawn.
type objects struct {
	declared map[string]*ast.TypeSpec
	// mentioned are those that the page links to.
	mentioned map[string]bool
}

func readObjects(t *testing.T) objects {
	known := objects{map[string]*ast.TypeSpec{}, map[string]bool{}}
	for _, pkg := range []string{"api", "events"} {
		inspect(t, "pkg/"+pkg, func(declaration *ast.GenDecl) {
			for _, spec := range declaration.Specs {
				if spec, is := spec.(*ast.TypeSpec); is {
					spec.Doc = cmp.Or(spec.Doc, declaration.Doc)
					known.declared[pkg+"."+spec.Name.Name] = spec
				}
			}
		})
	}
	return known
}

var plainTypes = map[string]string{
	"bool": "boolean", "int": "integer", "int64": "integer", "uint16": "integer", "uint32": "integer", "uint64": "integer", "float64": "number",
	"[]byte": "base64", "time.Time": "time", "json.RawMessage": "any", "struct{}": "nothing",
	"Size": "size", "CPU": "cores", "Duration": "duration", "Money": "dollars", "Date": "date",
}

// describe says what a Go type of that package is in JSON.
func (o objects) describe(pkg string, kind ast.Expr) string {
	name := types.ExprString(kind)
	if plain, is := plainTypes[strings.TrimPrefix(name, "api.")]; is {
		return plain
	}
	switch kind := kind.(type) {
	case *ast.StarExpr:
		return o.describe(pkg, kind.X)
	case *ast.ArrayType:
		return "array of " + o.describe(pkg, kind.Elt)
	case *ast.MapType:
		return "object of " + o.describe(pkg, kind.Value)
	case *ast.SelectorExpr:
		return o.describe(types.ExprString(kind.X), kind.Sel)
	}
	spec := o.declared[pkg+"."+name]
	if spec == nil {
		return name
	}
	if _, isObject := spec.Type.(*ast.StructType); !isObject {
		return o.describe(pkg, spec.Type)
	}
	if !o.mentioned[pkg+"."+name] {
		o.mentioned[pkg+"."+name] = true
		o.rows(pkg, spec)
	}
	return fmt.Sprintf("[%s](#%s)", name, pkg+strings.ToLower(name))
}

func (o objects) rows(pkg string, spec *ast.TypeSpec) (rows string) {
	for _, field := range spec.Type.(*ast.StructType).Fields.List {
		var key string
		if field.Tag != nil {
			key, _, _ = strings.Cut(reflect.StructTag(textOf(field.Tag)).Get("json"), ",")
		}
		switch {
		case key == "" && field.Names == nil:
			rows += Row("…", "the fields of "+o.describe(pkg, field.Type), field.Doc.Text())
		case key != "" && key != "-":
			rows += Row("`"+key+"`", o.describe(pkg, field.Type), strings.ReplaceAll(field.Doc.Text(), "*", `\*`))
		}
	}
	return rows
}

func (o objects) sections() (text string) {
	for _, name := range slices.Sorted(maps.Keys(o.mentioned)) {
		pkg, _, _ := strings.Cut(name, ".")
		if rows := o.rows(pkg, o.declared[name]); rows != "" {
			text += fmt.Sprintf("\n### %s\n\n%s%s%s", name, o.declared[name].Doc.Text(), Head("Field", "Type", "Notes"), rows)
		}
	}
	return text
}
