package home

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"godel.dev/godel/internal/base/durable"
)

type settingsFile struct {
	Version  int      `json:"version"`
	Settings []string `json:"settings"`
}

const settingsName, settingsVersion = "settings.json", 1

// Settings are the GODEL_ variables, each as NAME=VALUE, with which the home's stack last served.
func (h Home) Settings() ([]string, error) {
	path := h.Path(settingsName)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		last, _ := h.Stack()
		return last.Settings, nil
	} else if err != nil {
		return nil, err
	}
	var file settingsFile
	if json.Unmarshal(content, &file) != nil || file.Version == 0 {
		return nil, fmt.Errorf("%s is damaged; remove it, and give `godel up` every setting again", path)
	}
	if file.Version > settingsVersion {
		return nil, fmt.Errorf("%s has version %d and this Godel reads version %d; upgrade Godel", path, file.Version, settingsVersion)
	}
	return file.Settings, nil
}

// SaveSettings replaces them. It must come before Announce, which drops those of an older Godel.
func (h Home) SaveSettings(settings []string) error {
	if _, err := os.Stat(h.Path(settingsName)); err == nil || len(settings) == 0 {
		if saved, err := h.Settings(); err == nil && slices.Equal(saved, settings) {
			return nil
		}
	}
	content, err := json.MarshalIndent(settingsFile{settingsVersion, settings}, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(h.Path(settingsName), append(content, '\n'))
}
