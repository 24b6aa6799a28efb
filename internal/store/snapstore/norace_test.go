//go:build !race

package snapstore

const raceDetector = false
