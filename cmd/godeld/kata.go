package main

import (
	"godel.dev/godel/internal/daemon/stack"
	kata "godel.dev/godel/services/kata-driver"
)

// wantsPods reports whether the whole stack has a kata driver.
func wantsPods(config kata.Config) bool { return config.GuestImage != "" || config.Kubeconfig != "" }

func kataDriver(config kata.Config) stack.Service { return stack.SuffixedDriver("-kata", config.Open) }
