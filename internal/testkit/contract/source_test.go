package contract

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// inspect visits each node of a package's source that has the type N.
func inspect[N ast.Node](t *testing.T, dir string, visit func(N)) {
	paths, err := filepath.Glob(filepath.Join("../../..", dir, "*.go"))
	require.NoError(t, err)
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			if wanted, is := node.(N); is {
				visit(wanted)
			}
		}
	}
}

// textOf is a literal string's value, and "" for any other expression.
func textOf(expression ast.Expr) (text string) {
	if literal, is := expression.(*ast.BasicLit); is {
		text, _ = strconv.Unquote(literal.Value)
	}
	return text
}
