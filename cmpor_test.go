package godel_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	errorVariable = regexp.MustCompile(`(^|\.)(err|fault|\w+Err)$`)
	// withoutEffect matches the functions that only make, read or check for an error.
	withoutEffect = regexp.MustCompile(`(^|\.)(New|Err|Cause|error|\w*Errorf|Invalidf|\w+Error|[vV]alidate\w*|[cC]heck\w*)$`)
)

// cmp.Or(open(), start()) reads as "stop at the first error", but Go evaluates every argument, so
// start runs after open has failed.
func TestCmpOrRunsNothingAfterAFailure(t *testing.T) {
	require.NoError(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if filepath.Ext(path) != ".go" {
			return nil
		}
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, call := range callsAfterAFailure(file) {
			t.Errorf("%s: cmp.Or calls %s even after an earlier error. Return early, or if it must run, give its result a variable.",
				files.Position(call.Pos()), types.ExprString(call.Fun))
		}
		return nil
	}))
}

func TestCallsAfterAFailureAreFound(t *testing.T) {
	for function, want := range map[string]int{
		`func f() error { return cmp.Or(open(), start(), stop()) }`:           2,
		`func f() (int, error) { return 0, cmp.Or(open(), start()) }`:         1,
		`func f() { if err := cmp.Or(open(), start()); err != nil {} }`:       1,
		`func f() { report(cmp.Or(err, start())) }`:                           1,
		`func f() error { return cmp.Or(open(), ctx.Err(), r.Validate()) }`:   0,
		`func f() (string, error) { return cmp.Or(name, randomName()), nil }`: 0,
		`func f() error { sort(func() int { return cmp.Or(a(), b()) }) }`:     0,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p;"+function, 0)
		require.NoError(t, err)
		assert.Len(t, callsAfterAFailure(file), want, function)
	}
}

func callsAfterAFailure(file *ast.File) (found []*ast.CallExpr) {
	ast.PreorderStack(file, nil, func(node ast.Node, parents []ast.Node) bool {
		or, isCall := node.(*ast.CallExpr)
		if !isCall || types.ExprString(or.Fun) != "cmp.Or" || !isOverErrors(or, parents) {
			return true
		}
		for _, argument := range or.Args[1:] {
			if call, isCall := argument.(*ast.CallExpr); isCall && !withoutEffect.MatchString(types.ExprString(call.Fun)) {
				found = append(found, call)
			}
		}
		return true
	})
	return found
}

// isOverErrors goes by names and signatures, which is much quicker than checking the tree's types.
func isOverErrors(or *ast.CallExpr, parents []ast.Node) bool {
	isError := func(expression ast.Expr) bool { return errorVariable.MatchString(types.ExprString(expression)) }
	if slices.ContainsFunc(or.Args, isError) {
		return true
	}
	switch parent := parents[len(parents)-1].(type) {
	case *ast.AssignStmt:
		return isError(parent.Lhs[slices.Index(parent.Rhs, ast.Expr(or))])
	case *ast.ReturnStmt:
		results := innermostFunction(parents).Results.List
		return parent.Results[len(parent.Results)-1] == or && types.ExprString(results[len(results)-1].Type) == "error"
	}
	return false
}

func innermostFunction(parents []ast.Node) *ast.FuncType {
	for _, parent := range slices.Backward(parents) {
		switch function := parent.(type) {
		case *ast.FuncDecl:
			return function.Type
		case *ast.FuncLit:
			return function.Type
		}
	}
	return nil
}
