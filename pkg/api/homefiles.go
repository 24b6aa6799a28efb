package api

import (
	"io/fs"
	"maps"
	"slices"
)

// MaxHomeFiles bounds Spawn.HomeFiles. Their content counts towards MaxRequestSize.
const MaxHomeFiles = 64

// ValidateHomeFiles checks a Spawn's HomeFiles.
func ValidateHomeFiles(files map[string]string) error {
	if len(files) > MaxHomeFiles {
		return Invalidf("home_files", "at most %d files", MaxHomeFiles)
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := validateLine("home_files", name, MaxPathSize); err != nil {
			return err
		}
		if !fs.ValidPath(name) || name == "." || name[0] == '~' {
			return Invalidf("home_files", "%.80q must be a path from the home, such as .config/tool/settings.json", name)
		}
	}
	return nil
}
