package compat

import (
	"cmp"
	"fmt"
	"strings"
	"sync"
)

// table collects which program works where.
type table struct {
	mutex sync.Mutex
	cells map[[2]string]string
}

func (r *table) record(p program, where place, works bool) {
	cell := "Fails"
	if works {
		cell = "Works"
		if p.nested && where.name != asContainer {
			cell += " with `--nested`"
		}
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.cells == nil {
		r.cells = map[[2]string]string{}
	}
	r.cells[[2]string{p.name, where.name}] = cell
}

// String is Markdown.
func (r *table) String() string {
	var text strings.Builder
	text.WriteString("| Program | Its work |")
	for _, where := range places {
		fmt.Fprintf(&text, " %s |", where.heading)
	}
	fmt.Fprintf(&text, "\n|%s\n", strings.Repeat("---|", 2+len(places)))
	for _, p := range programs {
		fmt.Fprintf(&text, "| %s | %s |", p.name, p.work)
		for _, where := range places {
			fmt.Fprintf(&text, " %s |", cmp.Or(r.cells[[2]string{p.name, where.name}], "Not run"))
		}
		text.WriteString("\n")
	}
	return text.String()
}
