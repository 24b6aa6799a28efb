//go:build !linux

// Package kubetest runs a Kubernetes of one node, on Linux.
package kubetest
