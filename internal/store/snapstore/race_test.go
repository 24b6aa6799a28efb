//go:build race

package snapstore

const raceDetector = true
