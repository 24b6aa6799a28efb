package gateway

import (
	"net/http"

	"godel.dev/godel/pkg/events"
)

func (g *gateway) changeTTL(w http.ResponseWriter, r *http.Request) error {
	answer, err := askAbout(g, r, events.TTLRequest)
	if err != nil {
		return err
	}
	sandbox, _ := events.SandboxOf(answer)
	return g.writeWhole(w, r, http.StatusOK, sandbox)
}
