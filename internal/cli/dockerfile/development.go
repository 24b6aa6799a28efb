package dockerfile

import (
	"slices"
	"strings"
)

// DevelopmentStage names the stage that most likely has the project's compilers and test tools, or is "" for the last.
// The last of several stages is usually stripped of them.
func (p *Plan) DevelopmentStage() string {
	for _, names := range []string{"dev development devel", "test tests testing", "build builder", "deps dependencies base"} {
		for _, stage := range p.stages[:len(p.stages)-1] {
			if slices.Contains(strings.Fields(names), strings.ToLower(stage.name)) {
				return stage.name
			}
		}
	}
	return ""
}
