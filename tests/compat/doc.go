// Package compat runs programs from Debian's packages under runc and in Godel's jail, and compares.
// `make compat` builds the system that has them, runs all the tests and prints the table in docs/backends.md.
package compat
